"""Writes a transcript as JSON, plain text, SubRip or WebVTT."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from stenofarm.text.unicode import one_line
from stenofarm.transcript.cues import Cue, make_cues
from stenofarm.transcript.parties import label_of, party_of
from stenofarm.transcript.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.types import Segment, Transcript, TranscriptFormat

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


def render(
    transcript: Transcript, format: TranscriptFormat, limits: CueLimits = DEFAULT_LIMITS
) -> str:
    if format == "json":
        return transcript.model_dump_json()
    return "".join(write_text(transcript.segments, transcript.duration, format, limits))


def write_text(
    segments: Iterable[Segment],
    duration: float,
    format: TextFormat,
    limits: CueLimits = DEFAULT_LIMITS,
) -> Iterator[str]:
    """Give a line or a cue at a time."""
    if format == "txt":
        return (f"{label_of(party_of(each))}{one_line(each.text)}\n" for each in segments)
    if format == "srt":
        return _srt(make_cues(segments, duration, limits, labelled=True))
    return _vtt(make_cues(segments, duration, limits))


def _srt(cues: Iterable[Cue]) -> Iterator[str]:
    for number, cue in enumerate(cues, 1):
        yield f"{number}\n{_times(cue, ',')}\n{_without_markup(_text(cue))}\n\n"


def _without_markup(text: str) -> str:
    # A pattern for this would search to the end from each "<" that is not closed.
    if 0 <= (start := text.find("<")) < (stop := text.rfind(">") + 1):
        text = text[:start] + text[start:stop].translate(_SRT_LOOKALIKES) + text[stop:]
    return _SRT_MARKUP.sub(lambda found: found[0].translate(_SRT_LOOKALIKES), text)


def _vtt(cues: Iterable[Cue]) -> Iterator[str]:
    yield VTT_HEADER
    for cue in cues:
        voice = f"<v {html.escape(cue.party, quote=False)}>" if cue.party else ""
        yield f"{_times(cue, '.')}\n{voice}{html.escape(_text(cue), quote=False)}\n\n"


def _text(cue: Cue) -> str:
    """Most players take a line to run left to right, and put its closing mark at the wrong end."""
    if cue.is_right_to_left:
        return "\n".join(f"{_RIGHT_TO_LEFT}{line}{_END_OF_DIRECTION}" for line in cue.lines)
    return "\n".join(cue.lines)


def _times(cue: Cue, decimal_mark: str) -> str:
    return f"{_clock(cue.start, decimal_mark)} --> {_clock(cue.end, decimal_mark)}"


def _clock(time: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{milliseconds:03}"
