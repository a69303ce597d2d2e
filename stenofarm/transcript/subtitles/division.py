"""Divides a passage among cues, in the way that costs the reader least."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from stenofarm.transcript.subtitles.breaks import AT_SENTENCE, IN_PHRASE
from stenofarm.transcript.subtitles.limits import (
    LONG_PAUSE_MS,
    MAX_LEAD_MS,
    MAX_LINGER_MS,
    MIN_CUE_MS,
    CueLimits,
)
from stenofarm.transcript.subtitles.lines import Typesetter
from stenofarm.transcript.subtitles.pieces import Piece

# These are on the scale of `breaks`.
_CUE = 2.0
# Grows with the square of how full a cue is, which evens neighbours out.
_FULL_CUE = 2.0
_SENTENCES_JOINED = 5.0
_PARTS_OF_SENTENCES_JOINED = 14.0
# For a part of a sentence that fills next to nothing. It falls to 0 at this share of a line.
_ORPHAN, _ORPHAN_SHARE = 14.0, 0.4
_PER_SECOND_TOO_BRIEF = 20.0
_PER_SECOND_TOO_FAST = 12.0
# For each second by which a pause inside a cue is longer than a breath.
_PER_SECOND_OF_PAUSE, _BREATH_MS = 8.0, 400


@dataclass(frozen=True)
class Draft:
    """A cue with the times of its words."""

    start: int
    end: int
    lines: list[str]
    party: str | None
    # How long it takes to read.
    reading: int
    is_right_to_left: bool

    @property
    def time_wanted(self) -> int:
        return max(self.reading, MIN_CUE_MS)

    @property
    def end_wanted(self) -> int:
        return max(self.end, min(self.start + self.time_wanted, self.end + MAX_LINGER_MS))


class Passage:
    """One party's sentences. `free` is from the cue before them to the one after."""

    def __init__(
        self,
        pieces: Sequence[Piece],
        costs: Sequence[float],
        free: tuple[int, int],
        limits: CueLimits,
        label: str,
    ) -> None:
        self._pieces, self._limits, self._label = pieces, limits, label
        self._costs = [*costs, AT_SENTENCE]
        self._due = [*(piece.start for piece in pieces), max(free[1], pieces[-1].end)]
        self._lead = min(max(pieces[0].start - free[0], 0), MAX_LEAD_MS)
        self._characters = [0, *accumulate(len(piece.text) + piece.spaced for piece in pieces)]
        self._typesetter = Typesetter(pieces, costs, limits, label)
        self._ms_per_character, self._max_cue_ms = limits.ms_per_character, limits.max_cue_ms

    def drafts(self, party: str | None, is_right_to_left: bool) -> Iterator[Draft]:
        strict = self._limits.max_chars_per_second is not None
        bounds = (strict and self._divide(in_reading_time=True)) or self._divide()
        for first, last in pairwise(bounds):
            lines = self._typesetter.lines(first, self._typesetter.lay_out(first, last)[1])
            start, end = self._pieces[first].start, self._pieces[last - 1].end
            yield Draft(start, end, lines, party, self._reading(first, last), is_right_to_left)

    def _divide(self, in_reading_time: bool = False) -> list[int]:
        """Give the bounds of the cues. There may be none that leave time to read each."""
        count = len(self._pieces)
        # From each piece on: the least cost, and where its first cue then ends.
        least, ends = [*[math.inf] * count, 0.0], [count] * count
        for first in reversed(range(count)):
            if in_reading_time and self._costs[first] >= IN_PHRASE:
                continue
            choices = [
                (cost + least[last], last) for cost, last in self._cues(first, in_reading_time)
            ]
            # A layout only adds cost, so few need to be tried.
            for cost, last in sorted(choices):
                if cost >= least[first]:
                    break
                cost += self._typesetter.lay_out(first, last)[0]
                if cost < least[first]:
                    least[first], ends[first] = cost, last
        if least[0] == math.inf:
            return []
        bounds = [0]
        while bounds[-1] < count:
            bounds.append(ends[bounds[-1]])
        return bounds

    def _cues(self, first: int, in_reading_time: bool) -> Iterator[tuple[float, int]]:
        """Give the cost and the end of each cue that can start here, its lines aside."""
        pieces, costs, limits = self._pieces, self._costs, self._limits
        start, line = pieces[first].start, limits.max_line_width
        pauses, joins = 0.0, 0
        for last in range(first + 1, self._typesetter.reach(first) + 1):
            end = pieces[last - 1].end
            if last > first + 1:
                pause = pieces[last - 1].start - pieces[last - 2].end
                if pause >= LONG_PAUSE_MS or end - start > self._max_cue_ms:
                    return
                if pause > _BREATH_MS:
                    pauses += _PER_SECOND_OF_PAUSE * (pause - _BREATH_MS) / 1000
                joins += costs[last - 1] == AT_SENTENCE
            shown = min(self._due[last], end + MAX_LINGER_MS, start + self._max_cue_ms) - start
            width = self._typesetter.width(first, last)
            cost = _CUE + costs[last] + pauses + _FULL_CUE * (width / line / limits.max_lines) ** 2
            if (lacking := self._reading(first, last) - shown) > 0:
                lead = 0 if first else min(self._lead, self._max_cue_ms - shown)
                if in_reading_time and lacking > lead:
                    continue
                cost += _PER_SECOND_TOO_FAST * lacking / 1000
            if shown < MIN_CUE_MS:
                cost += _PER_SECOND_TOO_BRIEF * (MIN_CUE_MS - shown) / 1000
            if costs[first] == costs[last] == AT_SENTENCE:
                cost += _SENTENCES_JOINED * joins
            else:
                cost += _PARTS_OF_SENTENCES_JOINED * joins
                cost += _ORPHAN * max(1 - width / line / _ORPHAN_SHARE, 0)
            yield cost, last

    def _reading(self, first: int, last: int) -> int:
        characters = self._characters[last] - self._characters[first] - self._pieces[first].spaced
        return math.ceil((characters + len(self._label)) * self._ms_per_character)
