"""Finds a script's paragraphs, in plain text or in subtitles."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby

from stenofarm.transcript.writing import display_width, spaced_after

# Controls that are not spacing, and the invisible marks that copying leaves behind.
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u2060\ufeff]")
# An editor that wraps text ends its lines at these widths. Verse is narrower, and prose with a
# paragraph on each line is wider.
_WRAPPED = range(55, 101)
_HYPHENATED = re.compile(r"[^\W\d]-")

_CLOCK = r"(?:\d+:)?\d+:\d+[.,:]\d+"
_CUE_TIMES = re.compile(rf"{_CLOCK}\s*-->\s*{_CLOCK}")
_CUE_MARKUP = re.compile(
    rf"<rt>[^<>]*</rt>|</?(?:[biucv]|font|lang|ruby)(?:[ .][^<>]*)?>|<{_CLOCK}>|\{{\\[^{{}}]*\}}",
    re.IGNORECASE,
)
_VTT_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)")

# A speaker's name at the start of a line: "ANNA:", "Dr. Lee (off):", "张三：".
LABEL = re.compile(r"(?:[^\s:：]{1,16} ){0,3}[^\s:：]{1,16} ?(?::(?=\s|$)|：)")


def find_paragraphs(script: str) -> Iterator[str]:
    """Give each on one line. Of SubRip or WebVTT, give each cue's text without its markup."""
    text = unicodedata.normalize("NFC", _UNSEEN.sub("", script))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    blocks = [list(block) for has_text, block in groupby(lines, bool) if has_text]
    if blocks and (blocks[0][0].startswith("WEBVTT") or _begins_with_cue(lines)):
        return filter(None, _cues(blocks))
    return (paragraph for block in blocks for paragraph in _unwrapped(block))


def _unwrapped(lines: list[str]) -> Iterator[str]:
    first = 0
    for index in range(1, len(lines)):
        line = lines[index]
        runs_on = line[0].islower() or display_width(lines[index - 1]) in _WRAPPED
        if not runs_on or (LABEL.match(line) and not line[0].islower()):
            yield _joined(lines[first:index])
            first = index
    yield _joined(lines[first:])


def _joined(lines: Iterable[str]) -> str:
    pieces = [""]
    for line in filter(None, lines):
        is_hyphenated = _HYPHENATED.search(pieces[-1][-2:]) and line[0].islower()
        pieces.append(line if is_hyphenated else spaced_after(pieces[-1], line))
    return "".join(pieces).strip()


def _begins_with_cue(lines: list[str]) -> bool:
    opening = next((line for line in lines if line and not line.isdigit()), "")
    return _CUE_TIMES.match(opening) is not None


def _cues(blocks: list[list[str]]) -> Iterator[str]:
    is_vtt = blocks[0][0].startswith("WEBVTT")
    held: list[str] = []
    for block in blocks:
        timed = [index for index, line in enumerate(block) if _CUE_TIMES.match(line)]
        if is_vtt and _VTT_BLOCK.match(block[0]):
            block = block[timed[0] :] if timed else []
        elif is_vtt and timed[:1] == [1]:
            # The line above the times is the cue's name.
            block = block[1:]
        for line in block:
            if not _CUE_TIMES.match(line):
                bare = _CUE_MARKUP.sub("", line)
                held.append((html.unescape(bare) if is_vtt else bare).strip())
                continue
            if not is_vtt and held and held[-1].isdigit():
                held.pop()
            yield _joined(held)
            held = []
    yield _joined(held)
