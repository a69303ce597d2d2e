"""Breaks sentences into subtitle cues that can be read at a glance."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

from stenofarm.transcript.types import Segment
from stenofarm.transcript.writing import display_width, has_clause_mark, starts_word

_LINE_COLUMNS = 42
_MAX_CUE_SECONDS = 7.0
# A brief cue stays up this long, if nothing else is said meanwhile.
_MIN_CUE_SECONDS = 1.0
# What a break is worth, against the share of the text by which it misses the middle.
_CLAUSE_WORTH = 0.25
_PAUSE_WORTH_PER_SECOND = 0.3


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: list[str]


@dataclass(frozen=True)
class _Piece:
    """A word, with the space before it if there is one."""

    text: str
    start: float
    end: float


def make_cues(segments: Iterable[Segment], duration: float) -> Iterator[Cue]:
    cues = (cue for segment in segments for cue in _cues(_pieces(segment)))
    for cue, following in pairwise(chain(cues, [Cue(duration, duration, [])])):
        lingering = min(cue.start + _MIN_CUE_SECONDS, following.start)
        yield Cue(cue.start, max(cue.end, lingering), cue.lines)


def _cues(pieces: Sequence[_Piece]) -> Iterator[Cue]:
    if not pieces:
        return
    start, end = pieces[0].start, pieces[-1].end
    lines = _lines(pieces)
    if len(pieces) == 1 or (lines and end - start <= _MAX_CUE_SECONDS):
        yield Cue(start, end, lines or [_text(pieces)])
    else:
        split = _breaks(pieces)[0]
        yield from _cues(pieces[:split])
        yield from _cues(pieces[split:])


def _lines(pieces: Sequence[_Piece]) -> list[str] | None:
    """Give one line or two, or None if the text needs more."""
    width = display_width(_text(pieces))
    if width <= _LINE_COLUMNS:
        return [_text(pieces)]
    if width <= 2 * _LINE_COLUMNS + 1:
        for split in _breaks(pieces):
            lines = [_text(pieces[:split]), _text(pieces[split:])]
            if all(display_width(line) <= _LINE_COLUMNS for line in lines):
                return lines
    return None


def _breaks(pieces: Sequence[_Piece]) -> list[int]:
    """Give the indices before which the text can break, best first."""
    widths = list(accumulate(display_width(piece.text) for piece in pieces))

    def cost(index: int) -> float:
        before, after = pieces[index - 1], pieces[index]
        return (
            abs(widths[index - 1] / max(widths[-1], 1) - 0.5)
            - _CLAUSE_WORTH * has_clause_mark(before.text)
            - _PAUSE_WORTH_PER_SECOND * (after.start - before.end)
        )

    return sorted(range(1, len(pieces)), key=cost)


def _pieces(segment: Segment) -> list[_Piece]:
    text = segment.text
    if segment.words:
        pieces = []
        cursor = 0
        for word in segment.words:
            found = text.find(word.word, cursor)
            space = "" if found == cursor else " "
            cursor = found + len(word.word) if found >= 0 else cursor
            pieces.append(_Piece(space + word.word, word.start, word.end))
    else:
        # Without word times, the text is taken to be spoken at an even pace.
        starts = [i for i in range(len(text)) if i == 0 or starts_word(text[i - 1], text[i])]
        pace = (segment.end - segment.start) / max(len(text), 1)
        pieces = [
            _Piece(text[first:last], segment.start + first * pace, segment.start + last * pace)
            for first, last in pairwise([*starts, len(text)])
        ]
    return [piece for piece in pieces if piece.text.strip()]


def _text(pieces: Sequence[_Piece]) -> str:
    # A line break or a control character in the text would end the cue early.
    return re.sub(r"[\s\x00-\x1f]+", " ", "".join(piece.text for piece in pieces)).strip()
