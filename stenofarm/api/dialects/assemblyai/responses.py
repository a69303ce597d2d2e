"""A job and its transcript as AssemblyAI's response bodies."""

import math
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from fastapi import Request

from stenofarm.api.dialects.assemblyai import (
    DIALECT,
    LINK_FIELD,
    has_redacted_audio,
    request_data,
    transcript_error,
    transcript_status,
)
from stenofarm.api.dialects.assemblyai.passages import (
    MeanConfidence,
    Utterances,
    relabelled,
    search,
    words,
)
from stenofarm.api.dialects.assemblyai.redaction import LabelRenamer, entity_labels, their_policies
from stenofarm.api.jobs.read import TranscriptReader
from stenofarm.errors import FarmError
from stenofarm.models.stitching import job_media
from stenofarm.models.tables import Job
from stenofarm.options import without_hints
from stenofarm.services.urls import masked
from stenofarm.timebase import to_seconds
from stenofarm.transcript.export.document import in_blocks, write_object
from stenofarm.transcript.export.formats import TextFormat, write_format
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, MAX_LINE_WIDTH, CueLimits
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.types import Segment

# Their schema requires these, and their SDKs for other languages insist.
_CONSTANT_FIELDS: Fields = {
    "language_model": "assemblyai_default",
    "acoustic_model": "assemblyai_default",
    "auto_highlights": False,
    "summarization": False,
    # Their SDK takes only their own names here.
    "speech_model": None,
}
NO_RESULT = dict.fromkeys(("text", "words", "utterances", "confidence"))
_MAX_PHRASE_LENGTH = 200


def job_fields(job: Job) -> Fields:
    """Return the fields of a transcript object that need only the job's row."""
    data = DIALECT.without_secrets(request_data(job))
    policies = their_policies(job.options.policies)
    rules = without_hints(job.stored_options).get("replacements")
    return {
        "language_confidence_threshold": None,
        # Their SDK needs these with `redact_pii`, also of a job that came by another route.
        **({"redact_pii_policies": policies} if policies else {}),
        **{name: value for name, value in data.items() if name != LINK_FIELD},
        **({"custom_spelling": rules} if rules else {}),
        **_CONSTANT_FIELDS,
        "id": job.id,
        "status": transcript_status(job),
        "error": transcript_error(job),
        "audio_url": _audio_url(job),
        "audio_duration": _whole_seconds(job),
        "audio_channels": job_media(job).channels,
        "language_code": _language_code(job),
        "language_confidence": job.language_probability,
        "speech_model_used": job.main_model,
        "redact_pii": bool(job.options.redact),
        "redact_pii_audio": has_redacted_audio(job),
        "webhook_url": masked(job.webhook_url),
        "webhook_auth": bool(data.get("webhook_auth_header_name")),
    }


def list_item(request: Request, job: Job) -> Fields:
    return {
        "id": job.id,
        "resource_url": f"{request.base_url}v2/transcript/{job.id}",
        "status": transcript_status(job),
        "created": _without_zone(job.created_at),
        "completed": job.ended_at and _without_zone(job.ended_at),
        "audio_url": _audio_url(job),
        "error": transcript_error(job),
    }


def write_transcript(fields: Fields, reader: TranscriptReader) -> Iterator[bytes]:
    """Stream a completed transcript. The words come first: the other fields need that pass."""
    parsed, confidence, renamer = reader.parse(), MeanConfidence(), _renamer(reader.job)
    segments = confidence.track(relabelled(renamer.segments(parsed.segments)))
    utterances = Utterances() if _has_speakers(reader.job) else None
    result = {
        "words": utterances.words(segments) if utterances else words(segments),
        "utterances": utterances,
        "confidence": confidence,
        "text": lambda: renamer.text(parsed.text()),
        "metadata": lambda: _metadata(parsed.warning_messages()),
    }
    return _json(fields | result)


def write_passages(
    name: str, divide: Callable[[Iterable[Segment]], Iterator[Fields]], reader: TranscriptReader
) -> Iterator[bytes]:
    job, confidence = reader.job, MeanConfidence()
    fields = {
        "id": job.id,
        "audio_duration": _whole_seconds(job),
        "speech_model_used": job.main_model,
    }
    parts = divide(confidence.track(_segments(reader)))
    return _json({**fields, name: parts, "confidence": confidence})


def write_matches(phrases: list[str], reader: TranscriptReader) -> Iterator[bytes]:
    if not phrases or max(map(len, phrases)) > _MAX_PHRASE_LENGTH:
        message = f"words: give one or more, each of up to {_MAX_PHRASE_LENGTH} characters."
        raise FarmError("invalid_parameter", message)
    matches = search(words(_segments(reader)), phrases)
    total = sum(match["count"] for match in matches)
    return _json({"id": reader.job.id, "total_count": total, "matches": iter(matches)})


def write_subtitles(
    format: TextFormat, limits: CueLimits, reader: TranscriptReader
) -> Iterator[bytes]:
    return write_format(_segments(reader), reader.duration, format, limits)


def cue_limits(chars_per_caption: int | None) -> CueLimits:
    if chars_per_caption is None:
        return DEFAULT_LIMITS
    return CueLimits(max_line_width=min(chars_per_caption, MAX_LINE_WIDTH), max_lines=1)


def _segments(reader: TranscriptReader) -> Iterator[Segment]:
    return relabelled(_renamer(reader.job).segments(reader.segments()))


def _renamer(job: Job) -> LabelRenamer:
    return LabelRenamer(entity_labels(request_data(job)))


def _audio_url(job: Job) -> str:
    """Return the URL that their schema requires. A file sent to another route gets ours."""
    given = request_data(job).get("audio_url") or job.audio_url
    return masked(given) if given else f"/v1/jobs/{job.id}/audio"


def _language_code(job: Job) -> str | None:
    """Return the language as the request spelt it, such as en_us, or else as detected."""
    given = job.options.language and request_data(job).get("language_code")
    return given or job.language


def _whole_seconds(job: Job) -> int | None:
    return None if job.length is None else math.ceil(to_seconds(job.length))


def _metadata(warnings: list[str]) -> Fields | None:
    return {"warnings": [{"message": each} for each in warnings]} if warnings else None


def _has_speakers(job: Job) -> bool:
    is_labelled = job.options.diarize and job.speakers_error is None
    return bool(is_labelled or job_media(job).channels)


def _json(fields: Fields) -> Iterator[bytes]:
    return in_blocks(write_object(fields))


def _without_zone(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds")
