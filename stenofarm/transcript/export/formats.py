"""Writes segments as plain text, SubRip or WebVTT."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from stenofarm.text.unicode import one_line
from stenofarm.transcript.export.document import in_blocks
from stenofarm.transcript.export.subtitles.cues import Cue, make_cues, speaker_name, speaker_prefix
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.types import Segment, TranscriptFormat

TextFormat = Literal["txt", "srt", "vtt"]

VTT_HEADER = "WEBVTT\n\n"
MEDIA_TYPES: dict[TranscriptFormat, str] = {
    "json": "application/json",
    "txt": "text/plain; charset=utf-8",
    "srt": "application/x-subrip; charset=utf-8",
    "vtt": "text/vtt; charset=utf-8",
}

# SubRip has no escapes, so what players would take for a tag, an override or a time line is
# written with characters that only look the same. They are as narrow, so lines still fit.
_SRT_LOOKALIKES = str.maketrans("<>{}\\", "‹›❴❵⧵")
_SRT_MARKUP = re.compile(r"<(?=[a-zA-Z/])|-->|[{}\\]")
# More players know these than know Unicode's newer isolates.
_RIGHT_TO_LEFT, _END_OF_DIRECTION = "\N{RIGHT-TO-LEFT EMBEDDING}", "\N{POP DIRECTIONAL FORMATTING}"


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
    return in_blocks(map(str.encode, write_text(segments, duration, format, limits)))


def write_text(
    segments: Iterable[Segment],
    duration: float,
    format: TextFormat,
    limits: CueLimits = DEFAULT_LIMITS,
) -> Iterator[str]:
    """Yield a text format, a line or a cue at a time."""
    if format == "txt":
        return (f"{speaker_prefix(speaker_name(each))}{one_line(each.text)}\n" for each in segments)
    if format == "srt":
        return _write_srt(make_cues(segments, duration, limits, labelled=True))
    return _write_vtt(make_cues(segments, duration, limits))


def _write_srt(cues: Iterable[Cue]) -> Iterator[str]:
    for number, cue in enumerate(cues, 1):
        yield f"{number}\n{_time_range(cue, ',')}\n{_escape_srt(_cue_text(cue))}\n\n"


def _escape_srt(text: str) -> str:
    # A pattern for this would search to the end from each "<" that is not closed.
    if 0 <= (start := text.find("<")) < (stop := text.rfind(">") + 1):
        text = text[:start] + text[start:stop].translate(_SRT_LOOKALIKES) + text[stop:]
    return _SRT_MARKUP.sub(lambda found: found[0].translate(_SRT_LOOKALIKES), text)


def _write_vtt(cues: Iterable[Cue]) -> Iterator[str]:
    yield VTT_HEADER
    for cue in cues:
        voice = _voice_tag(cue.speaker) if cue.speaker else ""
        yield f"{_time_range(cue, '.')}\n{voice}{html.escape(_cue_text(cue), quote=False)}\n\n"


def _voice_tag(speaker: str) -> str:
    """Return a `<v>` tag. After a name that ends in dashes, "-->" would end the cue."""
    return f"<v {html.escape(speaker, quote=False)}>".replace("-->", "-- >")


def _cue_text(cue: Cue) -> str:
    """Join a cue's lines, marking their direction if it is right to left.

    Most players take a line to run left to right, and put its closing mark at the wrong end.
    """
    if cue.is_right_to_left:
        return "\n".join(f"{_RIGHT_TO_LEFT}{line}{_END_OF_DIRECTION}" for line in cue.lines)
    return "\n".join(cue.lines)


def _time_range(cue: Cue, decimal_mark: str) -> str:
    return f"{_timestamp(cue.start, decimal_mark)} --> {_timestamp(cue.end, decimal_mark)}"


def _timestamp(time: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{milliseconds:03}"
