"""Writes a transcript as JSON, plain text, SubRip or WebVTT."""

import html
import re
from collections.abc import Callable

from stenofarm.transcript.cues import Cue, make_cues
from stenofarm.transcript.types import Transcript, TranscriptFormat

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
    return _WRITERS[format](transcript)


def _txt(transcript: Transcript) -> str:
    return "".join(f"{segment.text}\n" for segment in transcript.segments)


def _srt(transcript: Transcript) -> str:
    def defuse(text: str) -> str:
        return _SRT_MARKUP.sub(lambda markup: markup[0].translate(_SRT_LOOKALIKES), text)

    return "".join(
        f"{number}\n{_cue(cue, ',', defuse)}" for number, cue in enumerate(make_cues(transcript), 1)
    )


def _vtt(transcript: Transcript) -> str:
    def escape(text: str) -> str:
        return html.escape(text, quote=False)

    return "WEBVTT\n\n" + "".join(_cue(cue, ".", escape) for cue in make_cues(transcript))


def _cue(cue: Cue, decimal_mark: str, escape: Callable[[str], str]) -> str:
    text = escape("\n".join(cue.lines))
    return f"{_clock(cue.start, decimal_mark)} --> {_clock(cue.end, decimal_mark)}\n{text}\n\n"


def _clock(time: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{milliseconds:03}"


_WRITERS: dict[TranscriptFormat, Callable[[Transcript], str]] = {
    "json": Transcript.model_dump_json,
    "txt": _txt,
    "srt": _srt,
    "vtt": _vtt,
}
