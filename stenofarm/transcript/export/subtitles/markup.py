"""Writes cues as SubRip, WebVTT, Advanced SubStation Alpha and TTML."""

import html
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from math import ceil

from stenofarm.transcript.export.subtitles.cues import Cue, make_cues
from stenofarm.transcript.export.subtitles.grid import MILLISECOND, SECOND
from stenofarm.transcript.export.subtitles.limits import CueLimits
from stenofarm.transcript.export.text import XML_DECLARATION, clock_time, escape_xml
from stenofarm.transcript.types import Segment

VTT_HEADER = "WEBVTT\n\n"

# SubRip and ASS have no escapes, so what players would take for a tag, an override, a time line or
# a field's end is written with characters that only look the same. They are as narrow.
_LOOKALIKES = str.maketrans("<>{}\\,", "‹›❴❵⧵‚")
_SRT_TAG = re.compile(r"[<>{}\\]")
_SRT_MARKUP = re.compile(r"<(?=[a-zA-Z/])|-->|[{}\\]")
_ASS_MARKUP = re.compile(r"[{}]|\\(?=[Nnh])")
_ASS_FIELD_END = re.compile(",")
# More players know these than know Unicode's newer isolates.
_RIGHT_TO_LEFT, _END_OF_DIRECTION = "\N{RIGHT-TO-LEFT EMBEDDING}", "\N{POP DIRECTIONAL FORMATTING}"

_ASS_STEP = 10 * MILLISECOND
_ASS_HEADER = """[Script Info]
ScriptType: v4.00+
PlayResX: 1920
PlayResY: 1080
WrapStyle: 0
ScaledBorderAndShadow: yes

[V4+ Styles]
Format: Name, Fontname, Fontsize, PrimaryColour, SecondaryColour, OutlineColour, BackColour, \
Bold, Italic, Underline, StrikeOut, ScaleX, ScaleY, Spacing, Angle, BorderStyle, Outline, Shadow, \
Alignment, MarginL, MarginR, MarginV, Encoding
Style: Default,Arial,60,&H00FFFFFF,&H000000FF,&H00000000,&H00000000,\
0,0,0,0,100,100,0,0,1,3,0,2,96,96,54,1

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
"""
_TTML_START = """<tt xmlns="http://www.w3.org/ns/ttml" xml:lang="{language}"
    xmlns:ttp="http://www.w3.org/ns/ttml#parameter" xmlns:tts="http://www.w3.org/ns/ttml#styling"
    ttp:contentProfiles="http://www.w3.org/ns/ttml/profile/imsc1.1/text"
    ttp:timeBase="media"{frame_rate}>
  <head>
    <styling>
      <style xml:id="cue" tts:fontFamily="proportionalSansSerif" tts:fontSize="75%"
          tts:lineHeight="125%" tts:textAlign="center"/>
      <style xml:id="ltr" tts:color="white" tts:backgroundColor="black"/>
      <style xml:id="rtl" style="ltr" tts:direction="rtl" tts:unicodeBidi="embed"/>
    </styling>
    <layout>
      <region xml:id="bottom" tts:origin="5% 5%" tts:extent="90% 90%" tts:displayAlign="after"/>
    </layout>
  </head>
  <body region="bottom" style="cue">
    <div>
"""
_TTML_END = "    </div>\n  </body>\n</tt>\n"


def write_srt(segments: Iterable[Segment], duration: float, limits: CueLimits) -> Iterator[str]:
    for number, cue in enumerate(make_cues(segments, duration, limits), 1):
        times = f"{_timestamp(cue.start)} --> {_timestamp(cue.end)}".replace(".", ",")
        yield f"{number}\n{times}\n{_escape_srt(_cue_text(cue))}\n\n"


def write_vtt(segments: Iterable[Segment], duration: float, limits: CueLimits) -> Iterator[str]:
    yield VTT_HEADER
    for cue in make_cues(segments, duration, limits, has_voice_tags=True):
        voice = _voice_tag(cue.speaker) if cue.speaker else ""
        text = html.escape(_cue_text(cue), quote=False)
        yield f"{_timestamp(cue.start)} --> {_timestamp(cue.end)}\n{voice}{text}\n\n"


def write_ass(segments: Iterable[Segment], duration: float, limits: CueLimits) -> Iterator[str]:
    yield _ASS_HEADER
    for cue in make_cues(segments, duration, limits, step=_ASS_STEP):
        start, end = (_timestamp(time, decimals=2, hour_digits=1) for time in (cue.start, cue.end))
        name = _with_lookalikes(_ASS_FIELD_END, cue.speaker or "")
        text = _with_lookalikes(_ASS_MARKUP, _cue_text(cue)).replace("\n", r"\N")
        yield f"Dialogue: 0,{start},{end},Default,{name},0,0,0,,{text}\n"


def write_ttml(segments: Iterable[Segment], duration: float, limits: CueLimits) -> Iterator[str]:
    """Yield a document of IMSC 1.1's text profile: https://www.w3.org/TR/ttml-imsc1.1/.

    A player shows a cue from the first frame that is not before its time, so a frame's time is
    rounded down to a microsecond, and not to the nearest millisecond.
    """
    rate = limits.frames_per_second
    decimals = 3 if rate is None or (1000 / rate).denominator == 1 else 6
    cues = make_cues(segments, duration, limits, step=SECOND // 10**decimals)
    first = next(cues, None)
    language = first.language if first else ""
    yield XML_DECLARATION
    yield _TTML_START.format(language=escape_xml(language), frame_rate=_ttml_frame_rate(rate))
    for cue in chain([first] if first else [], cues):
        times = f'begin="{_timestamp(cue.start, decimals)}" end="{_timestamp(cue.end, decimals)}"'
        own = "" if cue.language == language else f' xml:lang="{escape_xml(cue.language)}"'
        style = "rtl" if cue.is_right_to_left else "ltr"
        spans = (f'<span style="{style}">{escape_xml(line)}</span>' for line in cue.lines)
        yield f"      <p {times}{own}>{'<br/>'.join(spans)}</p>\n"
    yield _TTML_END


def _ttml_frame_rate(rate: Fraction | None) -> str:
    if rate is None:
        return ""
    numerator, denominator = (rate / ceil(rate)).as_integer_ratio()
    return f' ttp:frameRate="{ceil(rate)}" ttp:frameRateMultiplier="{numerator} {denominator}"'


def _escape_srt(text: str) -> str:
    # A pattern for this would search to the end from each "<" that is not closed.
    if 0 <= (start := text.find("<")) < (stop := text.rfind(">") + 1):
        text = text[:start] + _with_lookalikes(_SRT_TAG, text[start:stop]) + text[stop:]
    return _with_lookalikes(_SRT_MARKUP, text)


def _with_lookalikes(markup: re.Pattern[str], text: str) -> str:
    return markup.sub(lambda found: found[0].translate(_LOOKALIKES), text)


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


def _timestamp(time: int, decimals: int = 3, hour_digits: int = 2) -> str:
    seconds, microseconds = divmod(time, SECOND)
    return f"{clock_time(seconds, hour_digits)}.{f'{microseconds:06}'[:decimals]}"
