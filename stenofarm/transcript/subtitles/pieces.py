"""Cuts a segment's text into the smallest pieces that a line may hold, and times them."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from stenofarm.text.unicode import BIDI_CONTROLS, DIALOGUE_DASH, one_line, starts_word
from stenofarm.transcript.subtitles.limits import to_ms
from stenofarm.transcript.types import Segment

# Small kana, and the vowels of Thai and Lao that are written after or before their consonant.
_NEVER_FIRST = frozenset("ぁぃぅぇぉっゃゅょゎゕゖァィゥェォッャュョヮヵヶะาำๅฯະາຳ")
_NEVER_LAST = frozenset("เแโใไເແໂໃໄ¿¡$£€¥￥")
_OPENING = ("Ps", "Pi")
# Marks that some languages set off with a space, as French does.
_LONE_CLOSER = re.compile(r"[.,;:!?…%»”)\]—–-]+(?: |$)")
_LONE_OPENERS = frozenset("«“„([¿¡")
_SPACE = re.compile(" ")


@dataclass(slots=True)
class Piece:
    """A word or, in a script without spaces, a character. Either comes with its punctuation."""

    text: str
    # Its place in the text that it was cut from, and whether a space comes before it.
    offset: int
    spaced: bool
    start: int
    end: int
    # It has the dash of a line of dialogue.
    starts_line: bool = False


@dataclass(slots=True)
class _Anchor:
    """Characters that are taken to be spoken at an even pace."""

    first: int
    last: int
    start: int
    end: int

    def time_at(self, offset: int) -> int:
        spoken = min(max(offset, self.first), self.last) - self.first
        return self.start + (self.end - self.start) * spoken // (self.last - self.first)


def cut_pieces(segment: Segment, text: str) -> list[Piece]:
    """`text` is the segment's on one line. It decides the words, so that all formats agree."""
    anchors = list(_anchors(segment, text))
    anchors = anchors or [_Anchor(0, len(text), to_ms(segment.start), to_ms(segment.end))]
    pieces, at, final = [], 0, len(anchors) - 1
    for first, following in pairwise([0, *_starts(text), len(text)]):
        piece = text[first:following].rstrip()
        last = first + len(piece)
        while at < final and anchors[at].last <= first:
            at += 1
        start = anchors[at].time_at(first)
        while at < final and anchors[at + 1].first < last:
            at += 1
        spaced = text[first - 1 : first] == " "
        pieces.append(Piece(piece, first, spaced, start, anchors[at].time_at(last)))
    pieces[0].starts_line = DIALOGUE_DASH.match(text) is not None
    return pieces


def _anchors(segment: Segment, text: str) -> Iterator[_Anchor]:
    cursor = 0
    for word in segment.words:
        spelled = one_line(BIDI_CONTROLS.sub("", word.word))
        if spelled and (found := text.find(spelled, cursor)) >= 0:
            cursor = found + len(spelled)
            yield _Anchor(found, cursor, to_ms(word.start), to_ms(word.end))


def _starts(text: str) -> Iterator[int]:
    if text.isascii():
        return (space.end() for space in _SPACE.finditer(text) if _parts(text, space.start()))
    return (at for at in range(1, len(text)) if _starts_piece(text, at))


def _parts(text: str, space: int) -> bool:
    if space == 1 and DIALOGUE_DASH.match(text):
        return False
    is_after_opener = text[space - 1] in _LONE_OPENERS and text[space - 2 : space - 1] in ("", " ")
    return not is_after_opener and not _LONE_CLOSER.match(text, space + 1)


def _starts_piece(text: str, at: int) -> bool:
    before, character = text[at - 1], text[at]
    if before == " ":
        return _parts(text, at - 1)
    if character == " " or character in _NEVER_FIRST or _opens(text, at - 1):
        return False
    if _opens(text, at):
        return starts_word(before, text[at + 1 : at + 2].strip() or character)
    return starts_word(before, character)


def _opens(text: str, at: int) -> bool:
    if not at and DIALOGUE_DASH.match(text):
        return True
    if text[at] == '"':
        return text.count('"', 0, at) % 2 == 0
    return text[at] in _NEVER_LAST or unicodedata.category(text[at]) in _OPENING
