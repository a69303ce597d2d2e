"""Reads the paragraphs of a script that is plain text, a subtitle file or lyrics."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any
from xml.etree import ElementTree

from stenofarm.errors import FarmError
from stenofarm.text.unicode import BIDI_CONTROLS, DIALOGUE_DASH, display_width, spaced_after, to_nfc

# Controls that are not spacing, and the invisible marks that copying leaves behind.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u2060\ufeff]")
# An editor that wraps text ends its lines at these widths. Verse is narrower, and prose with a
# paragraph on each line is wider.
_WRAPPED = range(55, 101)
_CLOSING = re.compile(r"""[.,;:!?。，？！"'”’»」』)）\] ]+""")
_HYPHENATED = re.compile(r"[^\W\d]-")

_TIME = r"[(\[]?\d{1,3}(?::\d\d){1,2}(?:[.,]\d{1,3})?[)\]]?"
# As a transcript may have before each line.
TIMESTAMP = re.compile(rf"{_TIME}:?(?: [-–—])?(?: |$)")
# A speaker's name at the start of a line: "ANNA:", "Dr. Lee (off):", "**Ann (0:05):**", "张三：".
LABEL = re.compile(
    rf"(?:[^\s:：]{{1,16}} ){{0,3}}[^\s:：]{{1,16}}(?: {_TIME})? ?(?::\**(?=\s|$)|：)"
)

_CLOCK = r"(?:\d+:)?\d+:\d+[.,:]\d+"
# SubRip's and WebVTT's, or SubViewer's, which YouTube writes.
_CUE_TIMES = re.compile(rf"{_CLOCK}\s*-->\s*{_CLOCK}|{_CLOCK},{_CLOCK}$")
_CUE_MARKUP = re.compile(
    rf"<rt>[^<>]*</rt>|</?(?:[biucv]|font|lang|ruby)(?:[ .][^<>]*)?>|<{_CLOCK}>|\{{\\[^{{}}]*\}}",
    re.IGNORECASE,
)
_VTT_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)")

_SSA_EVENT = re.compile(r"Dialogue: ?(?:Marked=)?\d+, ?\d+:\d+:\d")
_TTML_ROOT = re.compile(r"<(?:\w+:)?tt[\s>]")
# These have a cue on each line. The keys are pysubs2's names for them.
_LINE_FORMATS = {
    "microdvd": re.compile(r"\{\d+\}\{\d+\}"),
    "mpl2": re.compile(r"\[\d+\]\[\d+\]"),
    "tmp": re.compile(r"\d{1,2}:\d\d:\d\d:(?!\d\d\b)"),
}
_UNREAD_FORMATS = {
    "scenarist_scc": ("SCC", "its text is encoded for broadcast"),
    "<sami>": ("SAMI", "its cues may mix several languages"),
}
_DRAWING = re.compile(r"\\p[1-9]")
# pysubs2 takes time quadratic in the tags that a line leaves open.
_MOST_UNCLOSED = 20

# Transcripts with a time before each line look the same, and Whisper's own give a range.
_LRC_TIME = r"\d{1,3}:\d\d(?::\d{1,3})?(?:[.,]\d{1,3})?"
_LRC_STAMPS = re.compile(rf"(?:\[{_LRC_TIME}(?: ?--?> ?{_LRC_TIME})?\] ?)+")
_LRC_WORD_STAMP = re.compile(rf"[<\[]{_LRC_TIME}[>\]]")
# As many as the API takes in a script.
_MOST_LRC_CHARACTERS = 2_000_000
_LRC_TAG = re.compile(r"\[(?:[a-z]{2,10}|#):.*\]", re.IGNORECASE)


def find_paragraphs(script: str) -> Iterator[str]:
    """Yield each paragraph on one line. Of subtitles, yield each cue's text without its markup."""
    lines = _clean_lines(script)
    if (cues := _read_cues(lines)) is not None:
        for cue in cues:
            yield from _group_lines(_clean_lines(cue), _starts_turn)
        return
    for has_text, block in groupby(lines, bool):
        if has_text:
            yield from _group_lines(block, _starts_paragraph)


def check_readable(script: str) -> None:
    """Raise `FarmError` for subtitles that cannot be read, or that hold no words."""
    cues = _read_cues(script.splitlines())
    if cues is not None and not any(any(map(str.isalnum, cue)) for cue in cues):
        raise FarmError("invalid_option", "script: its cues have no words. Check the file.")


def _clean_lines(text: str) -> list[str]:
    text = to_nfc(_INVISIBLE.sub("", BIDI_CONTROLS.sub("", text)))
    return [" ".join(line.split()) for line in text.splitlines()]


def _group_lines(lines: Iterable[str], starts: Callable[[str, str], bool]) -> Iterator[str]:
    """Join lines, except where `starts` says so of two. A line such as "♪♪" stands alone."""
    held: list[str] = []
    for line in filter(None, lines):
        if held and (_is_wordless(held[-1]) or _is_wordless(line) or starts(held[-1], line)):
            yield _join_lines(held)
            held = []
        held.append(line)
    if held:
        yield _join_lines(held)


def _is_wordless(line: str) -> bool:
    """Return whether a line stands alone. Closing marks that were wrapped onto one do not."""
    return not any(map(str.isalnum, line)) and not _CLOSING.fullmatch(line)


def _starts_turn(_: str, line: str) -> bool:
    return bool(DIALOGUE_DASH.match(line) or (line[0].isupper() and LABEL.match(line)))


def _starts_paragraph(before: str, line: str) -> bool:
    if line[0].islower():
        return False
    # Wrapped prose may also have a time of day at the start of a line.
    if TIMESTAMP.fullmatch(line) or (TIMESTAMP.match(line) and TIMESTAMP.match(before)):
        return True
    is_dialogue = DIALOGUE_DASH.match(line) and not line[1:].lstrip()[:1].islower()
    return display_width(before) not in _WRAPPED or bool(is_dialogue or LABEL.match(line))


def _join_lines(lines: Iterable[str]) -> str:
    pieces = [""]
    for line in lines:
        is_hyphenated = _HYPHENATED.search(pieces[-1][-2:]) and line[0].islower()
        pieces.append(line if is_hyphenated else spaced_after(pieces[-1], line))
    return "".join(pieces).strip()


def _read_cues(lines: list[str]) -> list[str] | None:
    """Return each cue's text, with its line breaks, or None if the `lines` are plain text.

    Raise `FarmError` for a subtitle file that cannot be read.
    """
    first = next(filter(None, lines), "")
    if first.startswith("WEBVTT") or _begins_with_cue(lines):
        return list(_read_subrip_or_webvtt(lines, first.startswith("WEBVTT")))
    if first.lower() == "[script info]" or any(map(_SSA_EVENT.match, lines)):
        # The styles do not matter here, and ASS's events also parse as SSA's.
        return _read_with_pysubs2([line for line in lines if line.startswith("Dialogue:")], "ssa")
    if first.startswith("<") and any(map(_TTML_ROOT.search, lines)):
        return _read_ttml("\n".join(lines).strip())
    for format, times in _LINE_FORMATS.items():
        if times.match(first):
            return _read_with_pysubs2(_join_continuations(lines, times), format)
    for header, (format, cause) in _UNREAD_FORMATS.items():
        if first.lower().startswith(header):
            raise _unreadable_error(format, cause)
    sung = [line for line in lines if line and not _LRC_TAG.fullmatch(line)]
    stamped = sum(_LRC_STAMPS.match(line) is not None for line in sung)
    return (
        _read_lrc(sung)
        if sung and (_LRC_STAMPS.match(sung[0]) or 2 * stamped > len(sung))
        else None
    )


def _unreadable_error(format: str, cause: object) -> FarmError:
    message = f"script: it cannot be read as {format}: {cause}. Save it as SubRip or plain text."
    return FarmError("invalid_option", message)


def _begins_with_cue(lines: list[str]) -> bool:
    opening = next((line for line in lines if line and not line.isdigit()), "")
    return _CUE_TIMES.match(opening) is not None


def _read_subrip_or_webvtt(lines: list[str], is_vtt: bool) -> Iterator[str]:
    """Yield each cue's text.

    pysubs2 would take WebVTT's notes and cue names for text, and drop what looks like a tag.
    """
    held: list[str] = []
    for block in (list(block) for has_text, block in groupby(lines, bool) if has_text):
        timed = [index for index, line in enumerate(block) if _CUE_TIMES.match(line)]
        if is_vtt and _VTT_BLOCK.match(block[0]):
            block = block[timed[0] :] if timed else []
        elif is_vtt and timed[:1] == [1]:
            # The line above the times is the cue's name.
            block = block[1:]
        for line in block:
            if not _CUE_TIMES.match(line):
                bare = _CUE_MARKUP.sub("", line if is_vtt else line.replace("\\N", "\n"))
                held.append((html.unescape(bare) if is_vtt else bare).strip())
                continue
            if not is_vtt and held and held[-1].isdigit():
                held.pop()
            yield "\n".join(held)
            held = []
    yield "\n".join(held)


def _join_continuations(lines: list[str], times: re.Pattern[str]) -> list[str]:
    """Join a line without times to the cue above it, as pysubs2 would drop it."""
    pieces = (f"\n{line}" if times.match(line) else f"|{line}" for line in lines if line)
    return "".join(pieces).splitlines()


def _read_with_pysubs2(lines: list[str], format: str) -> list[str]:
    import pysubs2

    for line in lines:
        if any(
            line.rpartition(end)[2].count(start) > _MOST_UNCLOSED for start, end in ("{}", "<>")
        ):
            raise _unreadable_error(format.upper(), f"tags are not closed in {line[:60]!r}")
    # MicroDVD counts in frames, whose rate may be its first cue. Any rate keeps the order.
    options: dict[str, Any] = {"fps": 25} if format == "microdvd" else {}
    text = "\n".join(line for line in lines if not re.fullmatch(r"\{[01]\}\{[01]\}[\d.]+", line))
    try:
        events = pysubs2.SSAFile.from_string(text, format, **options).events
    except (pysubs2.Pysubs2Error, ValueError, KeyError, OverflowError) as error:
        raise _unreadable_error(format.upper(), str(error)[:100]) from None
    # pysubs2's own `is_drawing` is quadratic in a line's tags, of which a sign may have thousands.
    spoken = (each for each in events if not _DRAWING.search(each.text))
    # Events come in any order, and a line may be drawn in several layers.
    ordered = sorted(spoken, key=attrgetter("start"))
    return [text for _, text in dict.fromkeys((each.start, each.plaintext) for each in ordered)]


def _read_ttml(text: str) -> list[str]:
    """Return each cue's text. pysubs2 would refuse broadcasters' times in frames or ticks."""
    if "<!ENTITY" in text:
        raise _unreadable_error("TTML", "it declares entities")
    try:
        root = ElementTree.fromstring(text.replace("\n", " "))
    except (ElementTree.ParseError, ValueError) as error:
        raise _unreadable_error("TTML", error) from None
    cues = root.findall(".//{*}p")
    if any(cue.find(".//{*}p") is not None for cue in cues):
        raise _unreadable_error("TTML", "one <p> is inside another")
    for line_break in root.iterfind(".//{*}br"):
        line_break.text = "\n"
    for note in root.findall(".//{*}metadata"):
        tail = note.tail
        note.clear()
        note.tail = tail
    return ["".join(cue.itertext()) for cue in cues]


def _read_lrc(lines: list[str]) -> list[str]:
    """Return the lines as sung. One with several times, such as a chorus, comes at each."""
    cues: list[tuple[list[int], str]] = []
    times: list[list[int]] = [[]]
    has_repeats, length = False, 0
    for line in lines:
        if stamps := _LRC_STAMPS.match(line):
            each_stamp = stamps[0].split("]")[:-1]
            times = [list(map(int, re.findall(r"\d+", stamp))) for stamp in each_stamp]
            line = line[stamps.end() :]
        has_repeats = has_repeats or len(times) > 1
        text = _LRC_WORD_STAMP.sub("", line)
        if (length := length + len(times) * (len(text) + 1)) > _MOST_LRC_CHARACTERS:
            raise _unreadable_error("LRC", "its repeated lines make it too long")
        cues += [(time, text) for time in times]
    return [text for _, text in (sorted(cues, key=itemgetter(0)) if has_repeats else cues)]
