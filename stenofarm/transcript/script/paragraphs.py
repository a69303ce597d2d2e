"""Finds a script's paragraphs, in plain text or in subtitles."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from stenofarm.errors import FarmError
from stenofarm.text.unicode import (
    BIDI_CONTROLS,
    DIALOGUE_DASH,
    composed,
    display_width,
    spaced_after,
)
from stenofarm.transcript.script.cue_files import read_cues

# Controls that are not spacing, and the invisible marks that copying leaves behind.
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u2060\ufeff]")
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


def find_paragraphs(script: str) -> Iterator[str]:
    """Give each on one line. Of subtitles, give each cue's text without its markup."""
    lines = _clean_lines(script)
    if (cues := read_cues(lines)) is not None:
        for cue in cues:
            yield from _split(_clean_lines(cue), _starts_turn)
        return
    for has_text, block in groupby(lines, bool):
        if has_text:
            yield from _split(block, _starts_paragraph)


def check_readable(script: str) -> None:
    """Raise `FarmError` for subtitles that cannot be read, or that hold no words."""
    cues = read_cues(script.splitlines())
    if cues is not None and not any(any(map(str.isalnum, cue)) for cue in cues):
        raise FarmError("invalid_option", "script: its cues have no words. Check the file.")


def _clean_lines(text: str) -> list[str]:
    text = composed(_UNSEEN.sub("", BIDI_CONTROLS.sub("", text)))
    return [" ".join(line.split()) for line in text.splitlines()]


def _split(lines: Iterable[str], starts: Callable[[str, str], bool]) -> Iterator[str]:
    """Join lines, except where `starts` says so of two. A line such as "♪♪" stands alone."""
    held: list[str] = []
    for line in filter(None, lines):
        if held and (_is_wordless(held[-1]) or _is_wordless(line) or starts(held[-1], line)):
            yield _joined(held)
            held = []
        held.append(line)
    if held:
        yield _joined(held)


def _is_wordless(line: str) -> bool:
    """Closing marks that were wrapped onto a line of their own still belong to their sentence."""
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


def _joined(lines: Iterable[str]) -> str:
    pieces = [""]
    for line in lines:
        is_hyphenated = _HYPHENATED.search(pieces[-1][-2:]) and line[0].islower()
        pieces.append(line if is_hyphenated else spaced_after(pieces[-1], line))
    return "".join(pieces).strip()
