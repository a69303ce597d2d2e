"""Resumable uploads, which go straight to the store."""

import re
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import AfterValidator, BaseModel, Field

from stenofarm import objects, schemas
from stenofarm.api.access import Tenant, TheFarm
from stenofarm.api.admission import Admission, Audio, upload_expired, upload_used
from stenofarm.api.form import kept_filename
from stenofarm.api.options import JobRequest
from stenofarm.api.parts import URL_SECONDS, Parts, part_bytes
from stenofarm.disk import require_room
from stenofarm.errors import LimitError, PermanentError
from stenofarm.farm import Farm
from stenofarm.models import ids, jobs, limits, uploads
from stenofarm.models.database import Session
from stenofarm.models.tables import PartedUpload
from stenofarm.sources import check_size

router = APIRouter(prefix="/v1/uploads")

MAX_UNFINISHED = 1000


class UploadRequest(BaseModel, extra="forbid"):
    size: int = Field(gt=0, description="In bytes.")
    filename: Annotated[str, AfterValidator(kept_filename)] | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)] | None = (
        Field(None, description="It is checked, and asking again with it resumes the upload.")
    )


@router.post("", status_code=201)
def begin_upload(
    farm: TheFarm, tenant: Tenant, request: UploadRequest, response: Response
) -> schemas.Upload:
    check_size(farm.settings, request.size)
    upload = _find_or_add(farm, tenant, request)
    response.headers["Location"] = f"/v1/uploads/{upload.id}"
    return _view(farm, upload)


@router.get("/{upload_id}")
def get_upload(farm: TheFarm, tenant: Tenant, upload_id: str) -> schemas.Upload:
    return _view(farm, own_upload(farm, tenant, upload_id))


@router.delete("/{upload_id}", status_code=204)
def abandon_upload(farm: TheFarm, tenant: Tenant, upload_id: str) -> None:
    _abandon(farm, own_upload(farm, tenant, upload_id))


def submit_upload(admission: Admission, request: JobRequest) -> schemas.Job:
    farm = admission.farm
    upload = own_upload(farm, admission.tenant, request.upload_id or "")
    identity = upload.sha256 or upload.id
    audio = Audio(upload.job_id, upload.filename, upload.size, identity, None, upload.sha256)
    if first := admission.earlier(request, audio):
        return first
    resolved = admission.resolve(request)
    admission.check_room()
    if absent := Parts(farm.storage, upload).join():
        raise PermanentError(
            "upload_incomplete",
            f"{absent} part(s) of the upload are missing. GET /v1/uploads/{upload.id} lists them.",
        )
    return admission.record(request, resolved, audio)


def _find_or_add(farm: Farm, tenant: str, request: UploadRequest) -> PartedUpload:
    with farm.database.transaction() as session:
        uploads.lock_beginnings(session, tenant)
        begun = request.sha256 and uploads.resumable(session, tenant, request.sha256, request.size)
        if begun:
            begun.filename = request.filename
            return begun
        check_unfinished(session, tenant)
        upload = add_upload(farm, session, tenant, ids.new_id("job"), **request.model_dump())
        # Parts go straight to the store, so room is set aside for as long as their URLs last.
        with_urls = max(farm.settings.upload_expiry_seconds - URL_SECONDS, 0)
        require_room(farm.settings, uploads.expected_bytes(session, with_urls) + request.size)
        return upload


def check_unfinished(session: Session, tenant: str) -> None:
    if uploads.count_unfinished(session, tenant) >= MAX_UNFINISHED:
        message = f"This tenant has {MAX_UNFINISHED} unfinished uploads. Finish or delete some."
        raise LimitError("queue_full", message, limits.QUEUE_RETRY_SECONDS)


def add_upload(
    farm: Farm, session: Session, tenant: str, job_id: str, size: int, **columns: object
) -> PartedUpload:
    most = limits.most_stored(session, tenant, farm.settings)
    limits.check_stored(session, tenant, most, size)
    upload = PartedUpload(
        id=ids.new_id("upl"),
        tenant=tenant,
        job_id=job_id,
        size=size,
        part_bytes=part_bytes(size),
        multipart_id=None,
        **columns,
    )
    session.add(upload)
    uploads.erase_later(session, job_id, farm.settings.upload_expiry_seconds)
    return upload


def own_upload(farm: Farm, tenant: str, upload_id: str) -> PartedUpload:
    """Another tenant's upload looks the same as one that does not exist."""
    with farm.database.transaction() as session:
        if re.fullmatch(ids.PATTERN, upload_id) and (
            own := uploads.find(session, tenant, upload_id)
        ):
            return own
    message = f"There is no upload {upload_id!r}. It may have expired: upload the file again."
    raise PermanentError("not_found", message)


def _view(farm: Farm, upload: PartedUpload) -> schemas.Upload:
    with farm.database.transaction() as session:
        expiry = uploads.put_off_erasing(
            session, upload.job_id, farm.settings.upload_expiry_seconds
        )
        if expiry is None:
            is_used = jobs.find(session, upload.job_id) is not None
            raise upload_used(upload.job_id) if is_used else upload_expired()
    if upload.multipart_id is None:
        name = Parts(farm.storage, upload).begin()
        with farm.database.transaction() as session:
            upload.multipart_id = uploads.name_in_store(session, upload, name)
    missing = Parts(farm.storage, upload).missing() if upload.multipart_id else None
    if missing is None:
        _abandon(farm, upload)
        raise upload_expired()
    if missing:
        require_room(farm.settings, sum(part.size for part in missing))
    return schemas.Upload(id=upload.id, size=upload.size, expires_at=expiry, missing=missing)


def _abandon(farm: Farm, upload: PartedUpload) -> None:
    with farm.database.transaction() as session:
        if not uploads.abandon(session, upload.job_id):
            raise upload_used(upload.job_id)
    # The dispatcher repeats this, so the parts are erased even if the store is away now.
    with suppress(Exception):
        farm.storage.erase_under(objects.job_prefix(upload.job_id))
