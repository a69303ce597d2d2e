"""Writes a transcript as JSON, plain text, SubRip or WebVTT."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from stenofarm.transcript.cues import Cue, make_cues
from stenofarm.transcript.types import Segment, Transcript, TranscriptFormat

TextFormat = Literal["txt", "srt", "vtt"]

MEDIA_TYPES: dict[TranscriptFormat, str] = {
    "json": "application/json",
    "txt": "text/plain; charset=utf-8",
    "srt": "application/x-subrip; charset=utf-8",
    "vtt": "text/vtt; charset=utf-8",
}

# SubRip has no escapes, so what players would take for a tag, an override or a time line is
# written with characters that only look the same.
_SRT_LOOKALIKES = str.maketrans("<>{}\\", "＜＞｛｝＼")
_SRT_MARKUP = re.compile(r"<[^<>]*>|<(?=[a-zA-Z/])|-->|[{}\\]")


def render(transcript: Transcript, format: TranscriptFormat) -> str:
    if format == "json":
        return transcript.model_dump_json()
    return "".join(write_text(transcript.segments, transcript.duration, format))


def write_text(segments: Iterable[Segment], duration: float, format: TextFormat) -> Iterator[str]:
    """Give a line or a cue at a time."""
    return _WRITERS[format](segments, duration)


def _txt(segments: Iterable[Segment], _duration: float) -> Iterator[str]:
    return (f"{segment.text}\n" for segment in segments)


def _srt(segments: Iterable[Segment], duration: float) -> Iterator[str]:
    def defuse(text: str) -> str:
        return _SRT_MARKUP.sub(lambda markup: markup[0].translate(_SRT_LOOKALIKES), text)

    for number, cue in enumerate(make_cues(segments, duration), 1):
        yield f"{number}\n{_cue(cue, ',', defuse)}"


def _vtt(segments: Iterable[Segment], duration: float) -> Iterator[str]:
    def escape(text: str) -> str:
        return html.escape(text, quote=False)

    yield "WEBVTT\n\n"
    for cue in make_cues(segments, duration):
        yield _cue(cue, ".", escape)


def _cue(cue: Cue, decimal_mark: str, escape: Callable[[str], str]) -> str:
    text = escape("\n".join(cue.lines))
    return f"{_clock(cue.start, decimal_mark)} --> {_clock(cue.end, decimal_mark)}\n{text}\n\n"


def _clock(time: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{milliseconds:03}"


_WRITERS: dict[TextFormat, Callable[[Iterable[Segment], float], Iterator[str]]] = {
    "txt": _txt,
    "srt": _srt,
    "vtt": _vtt,
}
