"""Polling, exporting, searching and deleting a transcript."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response

from stenofarm.api.access import Account, TheFarm, own_job
from stenofarm.api.assemblyai import passages
from stenofarm.api.assemblyai.access import Caller, PatientRoute
from stenofarm.api.assemblyai.search import search
from stenofarm.api.jobs import delete_job
from stenofarm.api.problems import is_fault_of_the_farm
from stenofarm.api.reading import Stored, as_text, streamed
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import events
from stenofarm.models.assemblyai import error_of, status_of
from stenofarm.models.stitching import media_of
from stenofarm.models.tables import Job
from stenofarm.timebase import to_seconds
from stenofarm.transcript.document import in_blocks, write_object
from stenofarm.transcript.formats import TextFormat
from stenofarm.transcript.segments import Fields
from stenofarm.transcript.subtitles.limits import (
    DEFAULT_LIMITS,
    MAX_LINE_WIDTH,
    MIN_LINE_WIDTH,
    CueLimits,
)
from stenofarm.transcript.types import Segment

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
    return (job.assemblyai or {}).get("audio_url") or job.audio_url or f"/v1/jobs/{job.id}/audio"


@router.get("/{job_id}")
def get_transcript(farm: TheFarm, caller: Caller, job_id: str) -> Response:
    with farm.database.transaction() as session:
        job = own_job(session, caller.tenant, job_id)
        answered = events.last_status_code(session, job) if job.webhook_url else None
    result = _result(Stored(farm, job)) if status_of(job) == "completed" else _NO_RESULT
    return _json({**_about(job), "webhook_status_code": answered, **result})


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
def get_srt(
    farm: TheFarm, caller: Caller, job_id: str, chars_per_caption: _CharsPerCaption = None
) -> Response:
    return _subtitles(_stored(farm, caller, job_id), "srt", _limits(chars_per_caption))


@router.get("/{job_id}/vtt")
def get_vtt(
    farm: TheFarm, caller: Caller, job_id: str, chars_per_caption: _CharsPerCaption = None
) -> Response:
    return _subtitles(_stored(farm, caller, job_id), "vtt", _limits(chars_per_caption))


@router.get("/{job_id}/sentences")
def get_sentences(farm: TheFarm, caller: Caller, job_id: str) -> Response:
    return _divided(_stored(farm, caller, job_id), "sentences", passages.sentences)


@router.get("/{job_id}/paragraphs")
def get_paragraphs(farm: TheFarm, caller: Caller, job_id: str) -> Response:
    return _divided(_stored(farm, caller, job_id), "paragraphs", passages.paragraphs)


@router.get("/{job_id}/word-search")
def search_words(
    farm: TheFarm,
    caller: Caller,
    job_id: str,
    words: Annotated[
        tuple[str, ...], Query(description="Words or phrases, separated by commas.")
    ] = (),
) -> Fields:
    stored = _stored(farm, caller, job_id)
    phrases = [phrase.strip() for each in words for phrase in each.split(",") if phrase.strip()]
    if not phrases or max(map(len, phrases)) > _MAX_PHRASE_LENGTH:
        message = f"words: give one or more, each of up to {_MAX_PHRASE_LENGTH} characters."
        raise PermanentError("invalid_parameter", message)
    matches = search(passages.words(stored.segments()), phrases)
    return {"id": job_id, "total_count": sum(m["count"] for m in matches), "matches": matches}


@router.get("/{job_id}/redacted-audio", include_in_schema=False)
def refuse_redacted_audio(_: Caller, job_id: str) -> None:
    raise PermanentError("unsupported_option", "This farm does not implement redaction.")


def _about(job: Job) -> Fields:
    asked = dict(job.assemblyai or {})
    has_header = bool(asked.pop("webhook_auth_header_value", None))
    return {
        "language_confidence_threshold": None,
        **asked,
        **_FIXED,
        "id": job.id,
        "status": status_of(job),
        "error": error_of(job),
        "audio_url": audio_url_of(job),
        "audio_duration": _whole_seconds(job),
        "audio_channels": media_of(job).channels,
        "language_code": _language_code(job),
        "language_confidence": job.language_probability,
        "speech_model_used": job.model,
        "webhook_url": job.webhook_url,
        "webhook_auth": has_header,
    }


def _language_code(job: Job) -> str | None:
    """A language that was given comes back as it was spelt, such as en_us."""
    given = (job.options or {}).get("language") and (job.assemblyai or {}).get("language_code")
    return given or job.language


def _whole_seconds(job: Job) -> int | None:
    return None if job.length is None else math.ceil(to_seconds(job.length))


def _result(stored: Stored) -> Fields:
    """The words come first, since writing them reads what the other fields need."""
    reading, confidence = stored.read(), passages.MeanConfidence()
    segments = confidence.noting(reading.segments)
    utterances = passages.Utterances() if _has_parties(stored.job) else None
    return {
        "words": utterances.words(segments) if utterances else passages.words(segments),
        "utterances": utterances,
        "confidence": confidence,
        "text": reading.text,
        "metadata": lambda: _metadata(reading.warning_messages()),
    }


def _metadata(warnings: list[str]) -> Fields | None:
    return {"warnings": [{"message": each} for each in warnings]} if warnings else None


def _has_parties(job: Job) -> bool:
    is_labelled = job.options.get("diarize") and job.speakers_error is None
    return bool(is_labelled or media_of(job).channels)


def _divided(
    stored: Stored, name: str, divide: Callable[[Iterable[Segment]], Iterator[Fields]]
) -> Response:
    job, confidence = stored.job, passages.MeanConfidence()
    about = {"id": job.id, "audio_duration": _whole_seconds(job), "speech_model_used": job.model}
    parts = divide(confidence.noting(stored.segments()))
    return _json({**about, name: parts, "confidence": confidence})


def _stored(farm: Farm, caller: Account, job_id: str) -> Stored:
    with farm.database.transaction() as session:
        job = own_job(session, caller.tenant, job_id)
    if (status := status_of(job)) != "completed":
        advice = error_of(job) or f"Poll GET /v2/transcript/{job.id} until it is completed."
        is_ours = job.status == "failed" and is_fault_of_the_farm(job.error_code or "")
        code = "internal_error" if is_ours else "not_completed"
        raise PermanentError(code, f"The transcript's status is {status}. {advice}")
    return Stored(farm, job)


def _subtitles(stored: Stored, format: TextFormat, limits: CueLimits) -> Response:
    """A cue names its channel, and theirs count from 1."""
    segments = (
        each if each.channel is None else each.model_copy(update={"channel": each.channel + 1})
        for each in stored.segments()
    )
    return streamed(as_text(segments, stored.duration, format, limits), format)


def _limits(chars_per_caption: int | None) -> CueLimits:
    if chars_per_caption is None:
        return DEFAULT_LIMITS
    return CueLimits(max_line_width=min(chars_per_caption, MAX_LINE_WIDTH), max_lines=1)


def _json(fields: Fields) -> Response:
    return streamed(in_blocks(write_object(fields)))
