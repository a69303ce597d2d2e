"""POST /v1/jobs."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool

from stenofarm import objects, schemas
from stenofarm.api.access import Caller, TheFarm
from stenofarm.api.admission import Admission, Audio
from stenofarm.api.form import FILE_FIELD, MAX_FIELDS_BYTES, FormReader
from stenofarm.api.options import JobRequest, parse_request
from stenofarm.api.uploads import submit_upload
from stenofarm.errors import PermanentError
from stenofarm.models import uploads
from stenofarm.models.ids import new_id
from stenofarm.sources import check_size
from stenofarm.storage import Upload

router = APIRouter()

# It stands in for a model that has not been named yet, and may know any language.
_ANY_MODEL = "any/model"
_MAX_PATH_BYTES = 255
_ONE_RECORDING = "Give a file or an audio_url, not both. An upload_id stands in for either."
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
    for name in request.query_params:
        raise PermanentError("unknown_option", f"Give {name!r} in the body, not in the URL.")
    admission = Admission(farm, caller, idempotency_key or None)
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() == b"multipart/form-data":
        job = await _submit_form(admission, request, parameters.get(b"boundary", b""))
    elif media_type.lower() == b"application/json":
        job = await run_in_threadpool(_submit_named, admission, await _read_json(request))
    else:
        raise PermanentError("unsupported_media_type", _HOW_TO_SEND)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


async def _read_json(request: Request) -> dict[str, Any]:
    body = bytearray()
    async for block in request.stream():
        body += block
        if len(body) > MAX_FIELDS_BYTES:
            message = f"The JSON is over {MAX_FIELDS_BYTES} bytes. {_HOW_TO_SEND}"
            raise PermanentError("too_large", message)
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        message = f"The body is not JSON: {error}. {_HOW_TO_SEND}"
        raise PermanentError("malformed_request", message) from None
    if not isinstance(fields, dict):
        raise PermanentError("malformed_request", f"The JSON is not an object. {_HOW_TO_SEND}")
    return fields


def _submit_named(admission: Admission, fields: dict[str, Any]) -> schemas.Job:
    request = parse_request(fields)
    if request.upload_id and request.audio_url:
        raise PermanentError("invalid_option", _ONE_RECORDING)
    if request.upload_id:
        return submit_upload(admission, request)
    if request.audio_url is None:
        raise PermanentError("no_recording", f"The request has no recording. {_HOW_TO_SEND}")
    return admission.record(request, admission.resolve(request))


async def _submit_form(admission: Admission, http: Request, boundary: bytes) -> schemas.Job:
    farm = admission.farm
    check_size(farm.settings, int(http.headers.get("content-length", 0)) - MAX_FIELDS_BYTES)
    job_id = new_id("job")
    upload = Upload(farm.storage, objects.audio_key(job_id))

    def write(data: bytes) -> None:
        check_size(farm.settings, upload.size + len(data))
        upload.write(data)

    def begin_file(fields_so_far: dict[str, str]) -> Callable[[bytes], None]:
        # So that a mistake costs no upload. The model may still follow, and with it the languages.
        request = parse_request(fields_so_far)
        so_far = request.model_copy(update={"model": request.model or _ANY_MODEL})
        admission.resolve(so_far, is_whole=False)
        admission.check_room()
        with farm.database.transaction() as session:
            uploads.erase_later(session, job_id, farm.settings.upload_expiry_seconds)
        return write

    def discard() -> None:
        """If this fails, or we die first, the dispatcher sweeps the audio away in time."""
        with suppress(Exception):
            upload.discard()

    form = FormReader(boundary, begin_file)
    try:
        async for block in http.stream():
            await run_in_threadpool(form.feed, block)
        form.finish()
        if not form.has_file:
            return await run_in_threadpool(_submit_named, admission, form.fields)
        request = parse_request(form.fields)
        _require_one_recording(request, form, upload)
        resolved = await run_in_threadpool(admission.resolve, request)
        await run_in_threadpool(upload.finish)
    except Exception:
        await run_in_threadpool(discard)
        raise
    audio = Audio(job_id, form.filename, upload.size, upload.sha256, upload.sha256)
    try:
        job = await run_in_threadpool(admission.record, request, resolved, audio)
    except PermanentError:
        # After any other error the audio stays: the commit may still have happened.
        await run_in_threadpool(discard)
        raise
    if job.id != job_id:
        await run_in_threadpool(discard)
    return job


def _require_one_recording(request: JobRequest, form: FormReader, upload: Upload) -> None:
    if request.audio_url or request.upload_id:
        raise PermanentError("invalid_option", _ONE_RECORDING)
    if not form.sent_as_file and 0 < upload.size <= _MAX_PATH_BYTES:
        message = "`file` holds a short text, not a file. With curl, write -F file=@PATH."
        raise PermanentError("no_recording", message)
    if upload.size == 0:
        message = f"{form.filename or 'The file'} is empty (0 bytes). Check it, and send it again."
        raise PermanentError("empty_file", message)
