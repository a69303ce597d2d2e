"""/v1/uploads: resumable uploads, whose parts go straight to the store."""

from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import AfterValidator, BaseModel, Field

from stenofarm.api.auth import FarmDep, TenantName, requires_scope
from stenofarm.api.jobs.form import sanitise_filename
from stenofarm.api.jobs.uploads import (
    discard_upload,
    find_or_add_upload,
    refresh_upload,
    require_upload,
)
from stenofarm.schemas import responses
from stenofarm.services.sources import check_size

router = APIRouter(prefix="/v1/uploads")


class UploadRequest(BaseModel, extra="forbid"):
    size: int = Field(gt=0, description="In bytes.")
    filename: Annotated[str, AfterValidator(sanitise_filename)] | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)] | None = (
        Field(None, description="It is checked, and asking again with it resumes the upload.")
    )


@router.post("", status_code=201)
@requires_scope("submit")
def begin_upload(
    farm: FarmDep, tenant: TenantName, request: UploadRequest, response: Response
) -> responses.Upload:
    check_size(farm.settings, request.size)
    upload = find_or_add_upload(farm, tenant, **request.model_dump())
    response.headers["Location"] = f"/v1/uploads/{upload.id}"
    return refresh_upload(farm, upload)


# It extends the upload, and its URLs write to the store.
@router.get("/{upload_id}")
@requires_scope("submit")
def get_upload(farm: FarmDep, tenant: TenantName, upload_id: str) -> responses.Upload:
    return refresh_upload(farm, require_upload(farm, tenant, upload_id))


@router.delete("/{upload_id}", status_code=204)
@requires_scope("submit")
def abandon_upload(farm: FarmDep, tenant: TenantName, upload_id: str) -> None:
    discard_upload(farm, require_upload(farm, tenant, upload_id))
