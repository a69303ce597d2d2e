"""Subtitle layout: splits text into cues, and cues into lines, at the least cost to the reader.

Both are optimal fits by dynamic programming, as in Knuth and Plass, "Breaking Paragraphs into
Lines" (1981). The cost of each possible break comes from `break_costs`.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from stenofarm.text.unicode import display_width
from stenofarm.transcript.export.subtitles.breaks import AT_SENTENCE, IN_PHRASE, TextUnit
from stenofarm.transcript.export.subtitles.limits import (
    LONG_PAUSE_MS,
    MAX_LEAD_MS,
    MAX_LINGER_MS,
    MIN_CUE_MS,
    CueLimits,
)
from stenofarm.transcript.types import Segment

# These are costs of a cue, on the scale of `break_costs`.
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

# The eye crosses a line's end more easily than a cue's.
_LINE_BREAK_SHARE = 0.6
# For a line that is wider or narrower than its cue's mean by all of that mean.
_UNEVEN = 5.0

Layout = tuple[float, list[int]]


@dataclass(frozen=True)
class Sentence:
    """A segment as its cues show it."""

    segment: Segment
    text: str
    speaker: str | None
    is_right_to_left: bool
    start: int
    end: int

    @property
    def channel(self) -> int | None:
        return self.segment.channel

    @property
    def language(self) -> str:
        return self.segment.language


@dataclass(frozen=True)
class Label:
    """A name or a dash, for which the first cue of a run leaves room, or else all its cues do."""

    text: str
    is_on_all: bool

    def before(self, unit: int) -> str:
        """Return the label of a cue that starts with this unit."""
        return self.text if self.is_on_all or not unit else ""


@dataclass(frozen=True)
class UntimedCue:
    """A cue with the times of its words, before its display times are chosen."""

    start: int
    end: int
    # The first is empty if the label needs all of it.
    lines: list[str]
    # How long it takes to read.
    reading_ms: int
    # The first of its run, all of which have one speaker, channel, language and direction.
    sentence: Sentence

    @property
    def wanted_duration(self) -> int:
        return max(self.reading_ms, MIN_CUE_MS)

    @property
    def wanted_end(self) -> int:
        return max(self.end, min(self.start + self.wanted_duration, self.end + MAX_LINGER_MS))


class CueSplitter:
    """Splits a run of one speaker's sentences into cues.

    `free` is the time from the cue before them to the one after.
    """

    def __init__(
        self,
        units: Sequence[TextUnit],
        costs: Sequence[float],
        free: tuple[int, int],
        limits: CueLimits,
        label: Label,
    ) -> None:
        self._units, self._limits, self._label = units, limits, label
        self._costs = [*costs, AT_SENTENCE]
        starts = [*(piece.start for piece in units), max(free[1], units[-1].end)]
        gap = limits.min_gap_ms
        self._due = [start - gap for start in starts]
        self._lead = min(max(units[0].start - free[0], 0), MAX_LEAD_MS)
        self._characters = [0, *accumulate(len(piece.text) + piece.spaced for piece in units)]
        self._line_breaker = LineBreaker(units, costs, limits, label)
        self._ms_per_character, self._max_cue_ms = limits.ms_per_character, limits.max_cue_ms

    def cues(self, sentence: Sentence) -> Iterator[UntimedCue]:
        strict = self._limits.max_chars_per_second is not None
        bounds = (strict and self._best_bounds(in_reading_time=True)) or self._best_bounds()
        for first, last in pairwise(bounds):
            lines = self._line_breaker.lines(first, self._line_breaker.lay_out(first, last)[1])
            start, end = self._units[first].start, self._units[last - 1].end
            yield UntimedCue(start, end, lines, self._reading_ms(first, last), sentence)

    def _best_bounds(self, in_reading_time: bool = False) -> list[int]:
        """Return the bounds of the cues. With `in_reading_time`, there may be none that fit."""
        count = len(self._units)
        # From each piece on: the least cost, and where its first cue then ends.
        least, ends = [*[math.inf] * count, 0.0], [count] * count
        for first in reversed(range(count)):
            if in_reading_time and self._costs[first] >= IN_PHRASE:
                continue
            choices = [
                (cost + least[last], last)
                for cost, last in self._candidate_cues(first, in_reading_time)
            ]
            # A layout only adds cost, so few need to be tried.
            for cost, last in sorted(choices):
                if cost >= least[first]:
                    break
                cost += self._line_breaker.lay_out(first, last)[0]
                if cost < least[first]:
                    least[first], ends[first] = cost, last
        if least[0] == math.inf:
            return []
        bounds = [0]
        while bounds[-1] < count:
            bounds.append(ends[bounds[-1]])
        return bounds

    def _candidate_cues(self, first: int, in_reading_time: bool) -> Iterator[tuple[float, int]]:
        """Yield the cost and the end of each cue that can start here, without its line breaks."""
        units, costs, limits = self._units, self._costs, self._limits
        start, line = units[first].start, limits.max_line_width
        pauses, joins = 0.0, 0
        for last in range(first + 1, self._line_breaker.furthest_end(first) + 1):
            end = units[last - 1].end
            if last > first + 1:
                pause = units[last - 1].start - units[last - 2].end
                if pause >= LONG_PAUSE_MS or end - start > self._max_cue_ms:
                    return
                if pause > _BREATH_MS:
                    pauses += _PER_SECOND_OF_PAUSE * (pause - _BREATH_MS) / 1000
                joins += costs[last - 1] == AT_SENTENCE
            shown = min(self._due[last], end + MAX_LINGER_MS, start + self._max_cue_ms) - start
            width = self._line_breaker.width(first, last)
            cost = _CUE + costs[last] + pauses + _FULL_CUE * (width / line / limits.max_lines) ** 2
            if (lacking := self._reading_ms(first, last) - shown) > 0:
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

    def _reading_ms(self, first: int, last: int) -> int:
        characters = self._characters[last] - self._characters[first] - self._units[first].spaced
        return math.ceil((characters + len(self._label.before(first))) * self._ms_per_character)


class LineBreaker:
    """Breaks a cue into lines. Its units run from `first` up to, but not including, `last`.

    It leaves room for `label` before a cue's first line or, if there is none, alone above it.
    """

    def __init__(
        self, units: Sequence[TextUnit], costs: Sequence[float], limits: CueLimits, label: Label
    ) -> None:
        self._units, self._costs = units, costs
        self._width, self._max_lines = limits.max_line_width, limits.max_lines
        self._indents = [display_width(label.before(at)) for at in range(len(units))]
        # The columns at which each unit would start and end, if all were on one line.
        self._left: list[int] = []
        self._right = [0]
        for unit in units:
            self._left.append(self._right[-1] + unit.spaced)
            # A word that is wider than a line gets one to itself.
            self._right.append(self._left[-1] + min(display_width(unit.text), self._width))
        self._line_starts = [at for at, unit in enumerate(units) if unit.starts_line]
        self._line_starts.append(len(units))

    def width(self, first: int, last: int) -> int:
        return self._right[last] - self._left[first]

    def furthest_end(self, first: int) -> int:
        """Return the furthest `last` that fits in a cue."""
        return max(self._greedy_line_ends(first, len(self._units))[-1], first + 1)

    def lay_out(self, first: int, last: int) -> Layout:
        """Return the cost and the line ends of the best layout with the fewest lines."""
        furthest = self._greedy_line_ends(first, last)
        count = len(furthest)
        if count == 1 or furthest[-1] < last:
            return 0.0, [last]
        mean = (self.width(first, last) + self._indents[first]) / count
        layouts: dict[int, Layout] = {first: (0.0, [])}
        for line in range(count):
            indent = 0 if line else self._indents[first]
            room_below = (count - line - 1) * (self._width + 1)
            longer: dict[int, Layout] = {}
            for end in range(furthest[line], first - 1, -1):
                if end < last and self.width(end, last) >= room_below:
                    break
                ending = _LINE_BREAK_SHARE * self._costs[end] if end < last else 0
                for start, (so_far, ends) in layouts.items():
                    width = indent + (self.width(start, end) if start < end else 0)
                    is_label_alone = not line and end == furthest[0] == first
                    if is_label_alone or (
                        start < end <= self._next_forced_break(start) and width <= self._width
                    ):
                        cost = so_far + ending + _UNEVEN * (width / (mean or 1) - 1) ** 2
                        if end not in longer or cost < longer[end][0]:
                            longer[end] = cost, [*ends, end]
            layouts = longer
        return layouts[last]

    def lines(self, first: int, ends: Sequence[int]) -> list[str]:
        return [self._text(start, end) for start, end in pairwise([first, *ends])]

    def _greedy_line_ends(self, first: int, last: int) -> list[int]:
        """Return the ends of lines that each take all that they can."""
        ends: list[int] = []
        while first < last and len(ends) < self._max_lines:
            edge = self._left[first] + self._width - (0 if ends else self._indents[first])
            stop = min(last, self._next_forced_break(first))
            first = max(bisect_right(self._right, edge, first, stop + 1) - 1, first)
            ends.append(first)
        return ends

    def _next_forced_break(self, first: int) -> int:
        """Return the next unit that must start a line."""
        return self._line_starts[bisect_right(self._line_starts, first)]

    def _text(self, first: int, last: int) -> str:
        return "".join([" " * each.spaced + each.text for each in self._units[first:last]]).strip()
