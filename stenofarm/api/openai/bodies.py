"""A completed job, in each of OpenAI's formats."""

import zlib
from collections.abc import Iterable, Iterator

from stenofarm.api.jobs.read import TranscriptReader
from stenofarm.api.openai.options import Asked
from stenofarm.api.openai.speakers import diarized_segments
from stenofarm.catalog.languages import LANGUAGES
from stenofarm.models.views import job_warnings
from stenofarm.text.unicode import spaced_after
from stenofarm.transcript.export.document import in_blocks, write_object
from stenofarm.transcript.stitching.segments import DECIMALS, Fields
from stenofarm.transcript.types import Segment, Token, TranscriptFormat

_MEL_FRAMES_PER_SECOND = 100


def format_of(asked: Asked) -> TranscriptFormat:
    match asked.response_format:
        case "srt" | "vtt":
            return asked.response_format
        case "text":
            return "txt"
    return "json"


def body(stored: TranscriptReader, asked: Asked) -> Iterator[bytes]:
    format = format_of(asked)
    if format == "txt":
        return iter([f"{stored.read().text()}\n".encode()])
    if format != "json":
        return stored.as_text(format)
    if asked.is_diarized:
        fields = _diarized(stored)
    elif asked.response_format == "verbose_json":
        fields = _verbose(stored, asked)
    else:
        fields = plain(stored, asked)
    usage = {"type": "duration", "seconds": stored.duration}
    return in_blocks(write_object({**fields, **warnings(stored), "usage": usage}))


def warnings(stored: TranscriptReader) -> Fields:
    """They have no field for these, and their SDK keeps one that it does not know."""
    notices = job_warnings(stored.job)
    return {"warnings": notices} if notices else {}


def plain(stored: TranscriptReader, asked: Asked) -> Fields:
    reading = stored.read()
    spoken = dict.fromkeys(segment.language for segment in reading.segments)
    fields = {"text": reading.text(), "languages": [{"code": code} for code in spoken]}
    return fields | {"logprobs": logprobs(stored.segments())} if asked.include else fields


def logprobs(segments: Iterable[Segment]) -> Iterator[Fields]:
    for token in (token for segment in segments for token in _tokens(segment)):
        yield {"token": token.token, "bytes": list(token.token.encode()), "logprob": token.logprob}


def _diarized(stored: TranscriptReader) -> Fields:
    reading = stored.read()
    return {
        "task": "transcribe",
        "duration": stored.duration,
        "segments": diarized_segments(reading.segments),
        "text": reading.text,
    }


def _verbose(stored: TranscriptReader, asked: Asked) -> Fields:
    task = stored.job.options.task
    written_in = "en" if task == "translate" else stored.job.language
    fields = {
        "task": task,
        "language": LANGUAGES.get(written_in or "", "unknown").replace("-", " "),
        "duration": stored.duration,
    }
    reading = stored.read()
    if "segment" in asked.timestamp_granularities:
        fields["segments"] = _segments(reading.segments)
    if "word" in asked.timestamp_granularities:
        # With both, a second reading saves holding all the words.
        fields["words"] = lambda: _words(
            stored.segments() if "segments" in fields else reading.segments
        )
    return fields | {"text": reading.text}


def _words(segments: Iterable[Segment]) -> Iterator[Fields]:
    for word in (word for segment in segments for word in segment.words):
        yield {"word": word.word, "start": word.start, "end": word.end}


def _segments(segments: Iterable[Segment]) -> Iterator[Fields]:
    before = ""
    for number, segment in enumerate(segments):
        encoded = segment.text.encode()
        yield {
            "id": number,
            "seek": round(segment.start * _MEL_FRAMES_PER_SECOND),
            "start": segment.start,
            "end": segment.end,
            # Their users join these as they are.
            "text": spaced_after(before or segment.text, segment.text),
            "tokens": [token.id for token in _tokens(segment)],
            "temperature": 0.0,
            "avg_logprob": segment.avg_logprob,
            "compression_ratio": round(len(encoded) / len(zlib.compress(encoded)), DECIMALS),
            "no_speech_prob": segment.no_speech_prob,
        }
        before = segment.text


def _tokens(segment: Segment) -> Iterator[Token]:
    return (token for word in segment.words for token in word.tokens or ())
