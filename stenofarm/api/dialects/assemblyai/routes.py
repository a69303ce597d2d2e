"""AssemblyAI's routes: upload, submit, list, poll, export, search, redacted audio and delete."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from datetime import date
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from stenofarm.api.aio import run_query
from stenofarm.api.auth import (
    Account,
    FarmDep,
    authenticator,
    load_job,
    require_job,
    requires_scope,
)
from stenofarm.api.dialects.assemblyai import (
    DIALECT,
    LINK_FIELD,
    Status,
    has_redacted_audio,
    issue_audio_link,
    status_condition,
    transcript_error,
    transcript_status,
)
from stenofarm.api.dialects.assemblyai.options import request_schema, translate
from stenofarm.api.dialects.assemblyai.passages import paragraphs, sentences
from stenofarm.api.dialects.assemblyai.responses import (
    NO_RESULT,
    cue_limits,
    job_fields,
    list_item,
    write_matches,
    write_passages,
    write_subtitles,
    write_transcript,
)
from stenofarm.api.fair_queue import get_permit
from stenofarm.api.jobs.read import TranscriptReader, export, streaming_response
from stenofarm.api.jobs.receive import RAW_BODY, openapi_body, read_json
from stenofarm.api.jobs.submit import JobSubmitter, erase_job
from stenofarm.api.jobs.uploads import receive_upload, submit_reusable_upload
from stenofarm.api.jobs.wait import should_stop_waiting
from stenofarm.errors import FarmError, is_farm_fault
from stenofarm.farm import Farm
from stenofarm.models import listing, tables, webhooks
from stenofarm.models.database import Session
from stenofarm.models.tables import Job
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services.outages import unavailable_service
from stenofarm.transcript.export.document import write_object
from stenofarm.transcript.export.subtitles.limits import MIN_LINE_WIDTH
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.types import TranscriptFormat

# Their SDK waits 30 s for a response.
RETRY_BUDGET_SECONDS = 20
PAUSE_SECONDS = 1
MAX_PAGE = 200
_HOW_TO_SEND = 'Send {"audio_url": URL}. POST /v2/upload gives the URL for a file.'

Caller = Annotated[Account, Depends(authenticator(DIALECT))]
_Id = Annotated[str | None, Query(pattern=tables.ID_PATTERN)]
_CharsPerCaption = Annotated[int | None, Query(ge=MIN_LINE_WIDTH)]


class RetryingRoute(APIRoute):
    """Retries a GET through a short outage or a rate limit: one error ends their SDK's polling."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_with_retries(request: Request) -> Response:
            deadline = time.monotonic() + RETRY_BUDGET_SECONDS
            while True:
                try:
                    return await handle(request)
                except Exception as error:
                    is_retryable = isinstance(error, FarmError) and error.retryable
                    if not (is_retryable or unavailable_service(error)):
                        raise
                    if time.monotonic() > deadline or await should_stop_waiting(request):
                        raise
                get_permit(request).release()
                await asyncio.sleep(PAUSE_SECONDS)
                await get_permit(request).acquire()

        return handle_with_retries if self.methods == {"GET"} else handle


router = APIRouter(prefix="/v2", tags=["AssemblyAI"], route_class=RetryingRoute)

_JSON_BODY = {
    "schema": request_schema(),
    "example": {"audio_url": "https://example.com/recording.mp3"},
}


@router.post("/upload", openapi_extra=openapi_body(RAW_BODY))
@requires_scope("submit")
async def upload(http: Request, farm: FarmDep, caller: Caller) -> dict[str, str]:
    return {"upload_url": f"{http.base_url}v2/upload/{await receive_upload(http, farm, caller)}"}


@router.post("/transcript", openapi_extra=openapi_body({"application/json": _JSON_BODY}))
@requires_scope("submit")
async def submit(http: Request, farm: FarmDep, caller: Caller) -> Response:
    request, data = await read_json(http, caller, translate, _HOW_TO_SEND)
    if data.get("redact_pii_audio") and request.webhook_url:
        data[LINK_FIELD] = {"base_url": str(http.base_url), "key_id": caller.key_id}
    submitter = JobSubmitter(farm, caller, dialect=DIALECT, dialect_data=data)
    if request.upload_id:
        job = await run_in_threadpool(submit_reusable_upload, submitter, request)
    elif request.audio_url:
        job = await run_in_threadpool(submitter.submit_url, request)
    else:
        raise FarmError("no_recording", f"The request has no recording. {_HOW_TO_SEND}")
    return await _transcript_response(http, farm, await load_job(farm, caller.tenant, job.id))


@router.get("/transcript")
def list_transcripts(
    request: Request,
    farm: FarmDep,
    caller: Caller,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 10,
    status: Status | None = None,
    created_on: date | None = None,
    before_id: _Id = None,
    after_id: _Id = None,
    throttled_only: Annotated[bool, Query(description="No job is ever throttled.")] = False,
) -> Fields:
    wanted = listing.JobFilter(
        caller.tenant, status_condition(status) if status else None, created_on
    )
    with farm.database.transaction() as session:
        page = (
            [] if throttled_only else listing.list_page(session, wanted, limit, before_id, after_id)
        )
        has_older = page and listing.list_page(session, wanted, 1, before=page[-1].id)
        has_newer = page and listing.list_page(session, wanted, 1, after=page[0].id)
    url = request.url.remove_query_params(["before_id", "after_id"])
    return {
        "page_details": {
            "limit": limit,
            "result_count": len(page),
            "current_url": str(request.url),
            "prev_url": str(url.include_query_params(before_id=page[-1].id)) if has_older else None,
            "next_url": str(url.include_query_params(after_id=page[0].id)) if has_newer else None,
        },
        "transcripts": [list_item(request, job) for job in page],
    }


@router.get("/transcript/{job_id}")
async def get_transcript(request: Request, farm: FarmDep, caller: Caller, job_id: str) -> Response:
    def load(session: Session) -> Job:
        job = require_job(session, caller.tenant, job_id)
        # Otherwise `export` records that the transcript was read.
        if transcript_status(job) != "completed":
            caller.audit_poll(session, "job.read", job.id)
        return job

    return await _transcript_response(request, farm, await run_query(farm, load))


async def _transcript_response(request: Request, farm: Farm, job: Job) -> Response:
    code = await run_query(farm, webhooks.last_status_code, job) if job.webhook_url else None
    fields = {**job_fields(job), "webhook_status_code": code}
    if transcript_status(job) != "completed":
        return Response(b"".join(write_object(fields | NO_RESULT)), media_type="application/json")
    return await streaming_response(export(request, job, partial(write_transcript, fields)))


@router.delete("/transcript/{job_id}")
def delete_transcript(farm: FarmDep, caller: Caller, job_id: str) -> Fields:
    erase_job(farm, caller, job_id)
    gone = {
        "status": "completed",
        "text": "Deleted by user.",
        "audio_url": "http://deleted_by_user",
    }
    return {**job_fields(Job(id=job_id, stored_options={})), **NO_RESULT, **gone}


@router.get("/transcript/{job_id}/srt")
async def get_srt(
    request: Request, caller: Caller, job_id: str, chars_per_caption: _CharsPerCaption = None
) -> Response:
    write = partial(write_subtitles, "srt", cue_limits(chars_per_caption))
    return await _export_completed(request, caller, job_id, write, "srt")


@router.get("/transcript/{job_id}/vtt")
async def get_vtt(
    request: Request, caller: Caller, job_id: str, chars_per_caption: _CharsPerCaption = None
) -> Response:
    write = partial(write_subtitles, "vtt", cue_limits(chars_per_caption))
    return await _export_completed(request, caller, job_id, write, "vtt")


@router.get("/transcript/{job_id}/sentences")
async def get_sentences(request: Request, caller: Caller, job_id: str) -> Response:
    write = partial(write_passages, "sentences", sentences)
    return await _export_completed(request, caller, job_id, write)


@router.get("/transcript/{job_id}/paragraphs")
async def get_paragraphs(request: Request, caller: Caller, job_id: str) -> Response:
    write = partial(write_passages, "paragraphs", paragraphs)
    return await _export_completed(request, caller, job_id, write)


@router.get("/transcript/{job_id}/word-search")
async def search_words(
    request: Request,
    caller: Caller,
    job_id: str,
    words: Annotated[
        tuple[str, ...], Query(description="Words or phrases, separated by commas.")
    ] = (),
) -> Response:
    phrases = [phrase.strip() for each in words for phrase in each.split(",") if phrase.strip()]
    return await _export_completed(request, caller, job_id, partial(write_matches, phrases))


@router.get("/transcript/{job_id}/redacted-audio", responses={202: {"description": "Not yet."}})
def get_redacted_audio(
    request: Request, response: Response, farm: FarmDep, caller: Caller, job_id: str
) -> Fields:
    with farm.database.transaction() as session:
        job = require_job(session, caller.tenant, job_id)
        if not has_redacted_audio(job):
            message = "Redacted audio was not asked for. Set redact_pii and redact_pii_audio."
            raise FarmError("invalid_option", message)
        if job.status in ACTIVE:
            response.status_code = HTTPStatus.ACCEPTED
            return {"status": job.status}
        _require_completed(job)
        if job.audio_erased_at:
            raise FarmError("audio_erased", "The redacted audio has been erased.")
        return issue_audio_link(session, job.id, str(request.base_url), caller.key_id)


async def _export_completed(
    request: Request,
    caller: Account,
    job_id: str,
    write: Callable[[TranscriptReader], Iterator[bytes]],
    format: TranscriptFormat = "json",
) -> Response:
    job = await load_job(request.app.state.farm, caller.tenant, job_id)
    _require_completed(job)
    return await streaming_response(export(request, job, write), format)


def _require_completed(job: Job) -> None:
    if (status := transcript_status(job)) != "completed":
        advice = transcript_error(job) or f"Poll GET /v2/transcript/{job.id} until it is completed."
        is_ours = job.status == "failed" and is_farm_fault(job.error_code or "")
        code = "internal_error" if is_ours else "not_completed"
        raise FarmError(code, f"The transcript's status is {status}. {advice}")
