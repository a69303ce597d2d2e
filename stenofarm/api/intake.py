"""POST /v1/jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from starlette.concurrency import run_in_threadpool

from stenofarm import schemas
from stenofarm.api.access import Caller, TheFarm
from stenofarm.api.admission import Admission
from stenofarm.api.form import FILE_FIELD
from stenofarm.api.options import JobRequest, parse_request
from stenofarm.api.receiving import ONE_RECORDING, media_type_of, read_json, submit_form
from stenofarm.api.uploads import submit_upload
from stenofarm.errors import PermanentError

router = APIRouter()

_HOW_TO_SEND = (
    'Send a multipart form with the field `file` (curl -F file=@PATH), or JSON with "audio_url" '
    "and Content-Type: application/json."
)


def _documented_bodies() -> dict[str, Any]:
    options = JobRequest.model_json_schema()
    file = {FILE_FIELD: {"type": "string", "format": "binary"}}
    form = {**options, "properties": {**file, **options["properties"]}}
    content = {"application/json": {"schema": options}, "multipart/form-data": {"schema": form}}
    return {"requestBody": {"required": True, "content": content}}


@router.post("/v1/jobs", status_code=202, openapi_extra=_documented_bodies())
async def submit(
    request: Request,
    response: Response,
    farm: TheFarm,
    caller: Caller,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> schemas.Job:
    admission = Admission(farm, caller, idempotency_key or None)
    media_type = media_type_of(request)
    if media_type == b"multipart/form-data":
        job, _ = await submit_form(admission, request, parse_request)
    elif media_type == b"application/json":
        job = await read_json(request, caller, parse_request, _HOW_TO_SEND)
    else:
        raise PermanentError("unsupported_media_type", _HOW_TO_SEND)
    if isinstance(job, JobRequest):
        job = await run_in_threadpool(_submit_named, admission, job)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


def _submit_named(admission: Admission, request: JobRequest) -> schemas.Job:
    if request.upload_id and request.audio_url:
        raise PermanentError("invalid_option", ONE_RECORDING)
    if request.upload_id:
        return submit_upload(admission, request)
    if request.audio_url is None:
        raise PermanentError("no_recording", f"The request has no recording. {_HOW_TO_SEND}")
    return admission.record(request, admission.resolve(request))
