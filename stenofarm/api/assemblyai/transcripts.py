"""Polling, exporting, searching and deleting a transcript."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from stenofarm.api.assemblyai import passages
from stenofarm.api.assemblyai.access import Caller, PatientRoute
from stenofarm.api.assemblyai.search import search
from stenofarm.api.auth import Account, TheFarm, own_job
from stenofarm.api.jobs.read import (
    TranscriptReader,
    export,
    load_job,
    streaming_response,
    write_text_blocks,
)
from stenofarm.api.routes.jobs import delete_job
from stenofarm.errors import FarmError, is_farm_fault
from stenofarm.models import webhooks
from stenofarm.models.assemblyai import error_of, status_of, without_credentials
from stenofarm.models.stitching import job_media
from stenofarm.models.tables import Job
from stenofarm.services.urls import masked
from stenofarm.timebase import to_seconds
from stenofarm.transcript.export.document import in_blocks, write_object
from stenofarm.transcript.export.formats import TextFormat
from stenofarm.transcript.export.subtitles.limits import (
    DEFAULT_LIMITS,
    MAX_LINE_WIDTH,
    MIN_LINE_WIDTH,
    CueLimits,
)
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.types import Segment, TranscriptFormat

router = APIRouter(prefix="/v2/transcript", tags=["AssemblyAI"], route_class=PatientRoute)

# Their schema requires these, and their SDKs for other languages insist.
_FIXED: Fields = {
    "language_model": "assemblyai_default",
    "acoustic_model": "assemblyai_default",
    "auto_highlights": False,
    "redact_pii": False,
    "summarization": False,
    # Their SDK takes only their own names here.
    "speech_model": None,
}
_NO_RESULT = dict.fromkeys(("text", "words", "utterances", "confidence"))
_MAX_PHRASE_LENGTH = 200
_CharsPerCaption = Annotated[int | None, Query(ge=MIN_LINE_WIDTH)]


def audio_url_of(job: Job) -> str:
    """They always have one, and a file that came through our other routes has none."""
    given = (job.dialect_data or {}).get("audio_url") or job.audio_url
    return masked(given) if given else f"/v1/jobs/{job.id}/audio"


@router.get("/{job_id}")
async def get_transcript(request: Request, farm: TheFarm, caller: Caller, job_id: str) -> Response:
    def look() -> tuple[Job, Fields]:
        with farm.database.transaction() as session:
            job = own_job(session, caller.tenant, job_id)
            answered = webhooks.last_status_code(session, job) if job.webhook_url else None
        return job, {**_about(job), "webhook_status_code": answered}

    job, about = await run_in_threadpool(look)
    if status_of(job) != "completed":
        return Response(b"".join(write_object(about | _NO_RESULT)), media_type="application/json")
    return await streaming_response(export(request, job, partial(_result, about)))


@router.delete("/{job_id}")
def delete_transcript(farm: TheFarm, caller: Caller, job_id: str) -> Fields:
    delete_job(farm, caller.tenant, job_id)
    gone = {
        "status": "completed",
        "text": "Deleted by user.",
        "audio_url": "http://deleted_by_user",
    }
    return {**_about(Job(id=job_id)), **_NO_RESULT, **gone}


@router.get("/{job_id}/srt")
async def get_srt(
    request: Request, caller: Caller, job_id: str, chars_per_caption: _CharsPerCaption = None
) -> Response:
    write = partial(_subtitles, "srt", _limits(chars_per_caption))
    return await _exported(request, caller, job_id, write, "srt")


@router.get("/{job_id}/vtt")
async def get_vtt(
    request: Request, caller: Caller, job_id: str, chars_per_caption: _CharsPerCaption = None
) -> Response:
    write = partial(_subtitles, "vtt", _limits(chars_per_caption))
    return await _exported(request, caller, job_id, write, "vtt")


@router.get("/{job_id}/sentences")
async def get_sentences(request: Request, caller: Caller, job_id: str) -> Response:
    write = partial(_divided, "sentences", passages.sentences)
    return await _exported(request, caller, job_id, write)


@router.get("/{job_id}/paragraphs")
async def get_paragraphs(request: Request, caller: Caller, job_id: str) -> Response:
    write = partial(_divided, "paragraphs", passages.paragraphs)
    return await _exported(request, caller, job_id, write)


@router.get("/{job_id}/word-search")
async def search_words(
    request: Request,
    caller: Caller,
    job_id: str,
    words: Annotated[
        tuple[str, ...], Query(description="Words or phrases, separated by commas.")
    ] = (),
) -> Response:
    phrases = [phrase.strip() for each in words for phrase in each.split(",") if phrase.strip()]
    return await _exported(request, caller, job_id, partial(_matches, phrases))


@router.get("/{job_id}/redacted-audio", include_in_schema=False)
def refuse_redacted_audio(_: Caller, job_id: str) -> None:
    raise FarmError("unsupported_option", "This farm does not implement redaction.")


def _about(job: Job) -> Fields:
    asked = without_credentials(job.dialect_data) or {}
    return {
        "language_confidence_threshold": None,
        **asked,
        **_FIXED,
        "id": job.id,
        "status": status_of(job),
        "error": error_of(job),
        "audio_url": audio_url_of(job),
        "audio_duration": _whole_seconds(job),
        "audio_channels": job_media(job).channels,
        "language_code": _language_code(job),
        "language_confidence": job.language_probability,
        "speech_model_used": job.model,
        "webhook_url": masked(job.webhook_url),
        "webhook_auth": bool(asked.get("webhook_auth_header_name")),
    }


def _language_code(job: Job) -> str | None:
    """A language that was given comes back as it was spelt, such as en_us."""
    given = job.options.language and (job.dialect_data or {}).get("language_code")
    return given or job.language


def _whole_seconds(job: Job) -> int | None:
    return None if job.length is None else math.ceil(to_seconds(job.length))


def _result(about: Fields, stored: TranscriptReader) -> Iterator[bytes]:
    """The words come first, since writing them reads what the other fields need."""
    reading, confidence = stored.read(), passages.MeanConfidence()
    segments = confidence.noting(reading.segments)
    utterances = passages.Utterances() if _has_parties(stored.job) else None
    result = {
        "words": utterances.words(segments) if utterances else passages.words(segments),
        "utterances": utterances,
        "confidence": confidence,
        "text": reading.text,
        "metadata": lambda: _metadata(reading.warning_messages()),
    }
    return _json(about | result)


def _metadata(warnings: list[str]) -> Fields | None:
    return {"warnings": [{"message": each} for each in warnings]} if warnings else None


def _has_parties(job: Job) -> bool:
    is_labelled = job.options.diarize and job.speakers_error is None
    return bool(is_labelled or job_media(job).channels)


def _divided(
    name: str, divide: Callable[[Iterable[Segment]], Iterator[Fields]], stored: TranscriptReader
) -> Iterator[bytes]:
    job, confidence = stored.job, passages.MeanConfidence()
    about = {"id": job.id, "audio_duration": _whole_seconds(job), "speech_model_used": job.model}
    parts = divide(confidence.noting(stored.segments()))
    return _json({**about, name: parts, "confidence": confidence})


def _matches(phrases: list[str], stored: TranscriptReader) -> Iterator[bytes]:
    if not phrases or max(map(len, phrases)) > _MAX_PHRASE_LENGTH:
        message = f"words: give one or more, each of up to {_MAX_PHRASE_LENGTH} characters."
        raise FarmError("invalid_parameter", message)
    matches = search(passages.words(stored.segments()), phrases)
    total = sum(match["count"] for match in matches)
    return _json({"id": stored.job.id, "total_count": total, "matches": iter(matches)})


async def _exported(
    request: Request,
    caller: Account,
    job_id: str,
    write: Callable[[TranscriptReader], Iterator[bytes]],
    format: TranscriptFormat = "json",
) -> Response:
    job = await load_job(request.app.state.farm, caller.tenant, job_id)
    if (status := status_of(job)) != "completed":
        advice = error_of(job) or f"Poll GET /v2/transcript/{job.id} until it is completed."
        is_ours = job.status == "failed" and is_farm_fault(job.error_code or "")
        code = "internal_error" if is_ours else "not_completed"
        raise FarmError(code, f"The transcript's status is {status}. {advice}")
    return await streaming_response(export(request, job, write), format)


def _subtitles(format: TextFormat, limits: CueLimits, stored: TranscriptReader) -> Iterator[bytes]:
    """A cue names its channel, and theirs count from 1."""
    segments = (
        each if each.channel is None else each.model_copy(update={"channel": each.channel + 1})
        for each in stored.segments()
    )
    return write_text_blocks(segments, stored.duration, format, limits)


def _limits(chars_per_caption: int | None) -> CueLimits:
    if chars_per_caption is None:
        return DEFAULT_LIMITS
    return CueLimits(max_line_width=min(chars_per_caption, MAX_LINE_WIDTH), max_lines=1)


def _json(fields: Fields) -> Iterator[bytes]:
    return in_blocks(write_object(fields))
