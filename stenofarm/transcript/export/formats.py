"""Writes segments in any format of `format_table`, a piece at a time."""

from collections.abc import Iterable, Iterator
from typing import Literal

from stenofarm.text.unicode import one_line
from stenofarm.transcript.export.document import in_blocks, write_object
from stenofarm.transcript.export.docx import write_docx
from stenofarm.transcript.export.paragraphs import Paragraph, make_paragraphs
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.export.subtitles.markup import write_ass, write_srt, write_ttml, write_vtt
from stenofarm.transcript.export.tables import write_rttm, write_segment_csv, write_word_csv
from stenofarm.transcript.export.text import speaker_name, speaker_prefix
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.types import Segment, TranscriptFormat

TextFormat = Literal[
    "txt", "srt", "vtt", "paragraphs_txt", "csv", "words_csv", "ttml", "ass", "rttm"
]

_SUBTITLE_WRITERS = {"srt": write_srt, "vtt": write_vtt, "ttml": write_ttml, "ass": write_ass}
_PODCAST_VERSION = "1.0.0"


def write_format(
    segments: Iterable[Segment],
    duration: float,
    format: TranscriptFormat,
    limits: CueLimits = DEFAULT_LIMITS,
    *,
    name: str | None = None,
) -> Iterator[bytes]:
    """Stream segments in any format but `json`, in blocks.

    `name` is the recording's file name, for the formats that have a title or a file's id.
    """
    match format:
        case "json":
            raise ValueError("A transcript's JSON holds more than its segments.")
        case "docx":
            pieces = write_docx(make_paragraphs(segments), name)
        case "paragraphs":
            pieces = write_object({"paragraphs": map(_paragraph_fields, make_paragraphs(segments))})
        case "podcast":
            podcast = {"version": _PODCAST_VERSION, "segments": map(_podcast_fields, segments)}
            pieces = write_object(podcast)
        case _:
            pieces = map(str.encode, write_text(segments, duration, format, limits, name=name))
    return in_blocks(pieces)


def write_text(
    segments: Iterable[Segment],
    duration: float,
    format: TextFormat,
    limits: CueLimits = DEFAULT_LIMITS,
    *,
    name: str | None = None,
) -> Iterator[str]:
    """Yield a text format, a line or a cue at a time."""
    match format:
        case "txt":
            return (_line(speaker_name(each), each.text) for each in segments)
        case "paragraphs_txt":
            numbered = enumerate(make_paragraphs(segments))
            return ("\n" * bool(n) + _line(each.speaker_name, each.text) for n, each in numbered)
        case "csv":
            return write_segment_csv(segments)
        case "words_csv":
            return write_word_csv(segments)
        case "rttm":
            return write_rttm(segments, name)
    return _SUBTITLE_WRITERS[format](segments, duration, limits)


def _line(speaker: str | None, text: str) -> str:
    return f"{speaker_prefix(speaker)}{one_line(text)}\n"


def _paragraph_fields(paragraph: Paragraph) -> Fields:
    shared = paragraph.segments[0].model_dump(
        include={"language", "channel", "speaker", "speaker_named"}
    )
    return {"start": paragraph.start, "end": paragraph.end, **shared, "text": paragraph.text}


def _podcast_fields(segment: Segment) -> Fields:
    """Return a segment as the Podcasting 2.0 namespace has it. Players show the speaker."""
    fields = {"startTime": segment.start, "endTime": segment.end, "body": segment.text}
    return {"speaker": speaker, **fields} if (speaker := speaker_name(segment)) else fields
