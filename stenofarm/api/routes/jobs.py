"""/v1/jobs: submit, list, follow, cancel, retry and delete jobs, and get their audio."""

import mimetypes
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams

from stenofarm.api.auth import (
    Bearer,
    Caller,
    FarmDep,
    MayUseModel,
    TenantName,
    authenticate,
    authenticate_ticket,
    bearer_key,
    require_job,
    requires_scope,
)
from stenofarm.api.errors import error_response
from stenofarm.api.jobs.form import MAX_FILENAME_LENGTH
from stenofarm.api.jobs.receive import (
    ONE_RECORDING_MESSAGE,
    openapi_body,
    openapi_form,
    read_json,
    request_media_type,
    submit_form,
)
from stenofarm.api.jobs.submit import JobSubmitter, erase_audio, erase_job, model_refused
from stenofarm.api.jobs.uploads import submit_upload
from stenofarm.api.jobs.wait import long_poll
from stenofarm.api.request_limits import ANY_KEY
from stenofarm.errors import FarmError
from stenofarm.models import fleet, jobs, listing, pipeline, quotas, tables
from stenofarm.models.tables import Job
from stenofarm.models.views import job_view
from stenofarm.schemas import responses
from stenofarm.schemas.controls import parse_time
from stenofarm.schemas.request import JobRequest, parse_request
from stenofarm.services import credentials, objects

router = APIRouter(prefix="/v1/jobs")

_HOW_TO_SEND = (
    'Send a multipart form with the field `file` (curl -F file=@PATH), or JSON with "audio_url" '
    "and Content-Type: application/json."
)
MAX_WAIT_SECONDS = 3600
MAX_PAGE = 1000
# A page ends early once its jobs' options come to this.
PAGE_OPTIONS_BYTES = 2 * 2**20
_MASKED_MEDIA_TYPES = {"flac": "audio/flac", "mp3": "audio/mpeg", "wav": "audio/wav"}
_ONE_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")
MAX_METADATA_FILTERS = 20
_METADATA_FILTER = {
    "name": f"metadata{ANY_KEY}",
    "in": "query",
    "description": "Write a key of the metadata in place of `KEY`, as in `metadata.show=news`. "
    "It matches a string, a number or a boolean. Several keys must all match.",
    "schema": {"type": "string"},
}
_DATE_OR_TIME = "An ISO 8601 time, or a date, which stands for its 00:00 in UTC."


def _documented_bodies() -> dict[str, Any]:
    schema = JobRequest.model_json_schema()
    as_json = {"schema": schema, "example": {"audio_url": "https://example.com/recording.mp3"}}
    return openapi_body({"application/json": as_json, **openapi_form(schema)})


@router.post("", status_code=202, openapi_extra=_documented_bodies())
@requires_scope("submit")
async def submit(
    request: Request,
    response: Response,
    farm: FarmDep,
    caller: Caller,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> responses.Job:
    submitter = JobSubmitter(farm, caller, idempotency_key or None)
    media_type = request_media_type(request)
    if media_type == b"multipart/form-data":
        job, _ = await submit_form(submitter, request, parse_request)
    elif media_type == b"application/json":
        job = await read_json(request, caller, parse_request, _HOW_TO_SEND)
    else:
        raise FarmError("unsupported_media_type", _HOW_TO_SEND)
    if isinstance(job, JobRequest):
        job = await run_in_threadpool(_submit_reference, submitter, job)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


def _submit_reference(submitter: JobSubmitter, request: JobRequest) -> responses.Job:
    if request.upload_id and request.audio_url:
        raise FarmError("invalid_option", ONE_RECORDING_MESSAGE)
    if request.upload_id:
        return submit_upload(submitter, request)
    if request.audio_url is None:
        raise FarmError("no_recording", f"The request has no recording. {_HOW_TO_SEND}")
    return submitter.submit_url(request)


def _filter_text(text: str) -> str:
    """Refuse an empty filter: from an unset variable, it would list what a script then deletes."""
    if not text:
        raise ValueError("it is empty. Give what to look for, or leave it out")
    if "\0" in text:
        raise ValueError("remove the NUL character from it")
    return text


_Name = Annotated[str, Field(max_length=MAX_FILENAME_LENGTH), AfterValidator(_filter_text)]
_Time = Annotated[datetime, BeforeValidator(parse_time), WithJsonSchema({"type": "string"})]


@router.get("", openapi_extra={"parameters": [_METADATA_FILTER]})
def list_jobs(
    request: Request,
    farm: FarmDep,
    tenant: TenantName,
    status: responses.JobStatus | None = None,
    cursor: Annotated[str | None, Query(pattern=tables.ID_PATTERN)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
    idempotency_key: Annotated[str | None, Query(max_length=255, pattern=r"^[^\x00]*$")] = None,
    filename: Annotated[
        _Name | None, Query(description="A part of the file's or the URL's name, in any case.")
    ] = None,
    created_after: Annotated[_Time | None, Query(description=_DATE_OR_TIME)] = None,
    created_before: Annotated[_Time | None, Query(description=_DATE_OR_TIME)] = None,
    batch_id: Annotated[str | None, Query(pattern=tables.ID_PATTERN)] = None,
) -> responses.JobPage:
    """List the jobs that pass every filter, newest first."""
    wanted = listing.JobFilter(
        tenant,
        listing.has_status(status) if status else None,
        idempotency_key=_as_header(idempotency_key),
        created_after=created_after,
        created_before=created_before,
        filename=filename,
        metadata=_metadata_filters(request.query_params),
        batch_id=batch_id,
    )
    with farm.database.transaction() as session:
        found = listing.list_page(session, wanted, limit + 1, before=cursor)
        shown = listing.load_options(session, found[:limit], PAGE_OPTIONS_BYTES)
        workers = fleet.model_workers(session)
    return responses.JobPage(
        jobs=[job_view(job, workers) for job in shown],
        next_cursor=shown[-1].id if len(found) > len(shown) else None,
    )


def _metadata_filters(query: QueryParams) -> dict[str, str]:
    filters = {}
    for name, text in query.items():
        if (key := name.removeprefix("metadata.")) != name:
            try:
                filters[_filter_text(key)] = _filter_text(text)
            except ValueError as error:
                raise FarmError("invalid_parameter", f"{name[:100]}: {error}.") from None
    if len(filters) > MAX_METADATA_FILTERS:
        raise FarmError("invalid_parameter", f"metadata: give at most {MAX_METADATA_FILTERS} keys.")
    return filters


def _as_header(text: str | None) -> str | None:
    """Encode an idempotency key as it is stored: headers are decoded as Latin-1."""
    return text and text.encode().decode("latin-1")


@router.get("/{job_id}")
async def get_job(
    request: Request,
    _: Caller,
    job_id: str,
    wait: Annotated[float, Query(ge=0, description="Seconds to wait for the job to end.")] = 0,
) -> responses.Job:
    return await long_poll(request, job_id, min(wait, MAX_WAIT_SECONDS))


@router.post("/{job_id}/cancel")
@requires_scope("submit")
def cancel_job(farm: FarmDep, caller: Caller, job_id: str) -> responses.Job:
    with farm.database.transaction() as session:
        job = require_job(session, caller.tenant, job_id, lock=True)
        before = job.status
        jobs.cancel(session, job)
        if job.status != before:
            caller.audit(session, "job.cancelled", job.id)
    if job.status != "cancelled":
        state = (
            "is about to complete" if job.status == "processing" else f"has already {job.status}"
        )
        message = f"The job {state}. To erase it, send DELETE /v1/jobs/{job.id}."
        raise FarmError("job_ended", message)
    return job_view(job)


@router.post("/{job_id}/retry", status_code=202)
@requires_scope("submit")
def retry_job(farm: FarmDep, caller: Caller, may_use: MayUseModel, job_id: str) -> responses.Job:
    """Take up a job that failed, was cancelled, or lacks its speakers or its transcript."""
    with farm.database.transaction() as session:
        before = require_job(session, caller.tenant, job_id)
    stored = set(farm.storage.keys_under(objects.job_prefix(job_id)))
    with farm.database.transaction() as session:
        job = require_job(session, caller.tenant, job_id, lock=True)
        # The listing is out of date for a job that has run meanwhile.
        if job.status not in responses.ACTIVE and job.ended_at == before.ended_at:
            if not pipeline.has_work_left(job, stored):
                message = "The job has completed, so nothing is left to redo."
                raise FarmError("job_ended", message)
            if job.status != "completed" and not may_use(job.model):
                raise model_refused(job.model)
            must_fetch = job.audio_key is None and job.audio_erased_at is None
            if must_fetch and job.source_credentials_key not in (None, *stored):
                raise credentials.erased_error("audio_url")
            quotas.check_queued_jobs(session, caller.tenant, caller.limits.queued_jobs)
            pipeline.retry_job(session, job, stored)
            caller.audit(session, "job.retried", job.id)
        return job_view(job, fleet.model_workers(session))


@router.delete("/{job_id}", status_code=204)
def delete_job(farm: FarmDep, caller: Caller, job_id: str) -> None:
    erase_job(farm, caller, job_id)


@router.head("/{job_id}/audio", include_in_schema=False)
@router.get("/{job_id}/audio", response_class=StreamingResponse)
def get_audio(
    request: Request,
    farm: FarmDep,
    bearer: Bearer,
    job_id: str,
    ticket: Annotated[str, Query(description="From POST /v1/tickets, in place of a key.")] = "",
    range: Annotated[str, Header()] = "",
) -> Response:
    if ticket:
        caller = authenticate_ticket(request, ticket, job_id)
    else:
        caller = authenticate(request, bearer_key(bearer))
    with farm.database.transaction() as session:
        job = require_job(session, caller.tenant, job_id)
    if job.audio_state == "erased":
        raise jobs.audio_erased_error(job, "Only the text is kept.")
    if job.audio_state == "pending" and job.options.redact:
        message = f"The job is {job.status}. With redact, only a completed job's audio is served."
        raise FarmError("not_ready", message)
    if job.audio_key is None or job.audio_bytes is None:
        raise FarmError("not_ready", f"The job is {job.status}, with no recording fetched.")
    size, part = job.audio_bytes, _parse_range(range, job.audio_bytes)
    headers = {"Accept-Ranges": "bytes", "X-Content-Type-Options": "nosniff"}
    if part is not None:
        if not part:
            message = f"The recording has {size} bytes. Ask for a range within them."
            error = FarmError("bad_range", message)
            return error_response(request, error, {"Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    headers["Content-Length"] = str(len(part) if part else size)
    blocks: Iterable[bytes] = ()
    if request.method != "HEAD":
        blocks = farm.storage.read(job.audio_key, part)
        with farm.database.transaction() as session:
            if part:
                caller.audit_poll(session, "audio.downloaded", job.id, "range")
            else:
                caller.audit(session, "audio.downloaded", job.id)
    return StreamingResponse(blocks, 206 if part else 200, headers, _media_type(job))


@router.delete("/{job_id}/audio", status_code=204)
def delete_audio(farm: FarmDep, caller: Caller, job_id: str) -> None:
    """Erase an ended job's recording, and keep its transcript."""
    erase_audio(farm, caller, job_id)


def _parse_range(header: str, size: int) -> range | None:
    """Parse a single byte range. HTTP lets a server ignore any other, and send everything."""
    match = _ONE_RANGE.fullmatch(header)
    if match is None or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    return range(int(first), min(int(last) + 1, size) if last else size)


def _media_type(job: Job) -> str:
    """Guess an audio or video type from the name, and never one that a browser would run."""
    if job.audio_state == "masked":
        return _MASKED_MEDIA_TYPES[job.options.redact_audio_format]
    name = job.filename or urlsplit(job.audio_url or "").path
    guess = mimetypes.guess_type(f"recording{PurePosixPath(name).suffix}")[0] or ""
    return guess if guess.startswith(("audio/", "video/")) else "application/octet-stream"
