"""Lays a run of pieces out in lines."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from stenofarm.text.unicode import display_width
from stenofarm.transcript.subtitles.limits import CueLimits
from stenofarm.transcript.subtitles.pieces import Piece

# The eye crosses a line's end more easily than a cue's.
_LINE_BREAK_SHARE = 0.6
# For a line that is wider or narrower than its cue's mean by all of that mean.
_UNEVEN = 5.0

Layout = tuple[float, list[int]]


class Typesetter:
    """Runs of pieces are given as `first` and `last`, the latter not included.

    `label` comes before each cue's first line, or alone above it if there is no room.
    """

    def __init__(
        self, pieces: Sequence[Piece], costs: Sequence[float], limits: CueLimits, label: str
    ) -> None:
        self._pieces, self._costs, self._label = pieces, costs, label
        self._width, self._max_lines = limits.max_line_width, limits.max_lines
        self._indent = display_width(label)
        # The columns at which each piece would start and end, if all were on one line.
        self._left: list[int] = []
        self._right = [0]
        for piece in pieces:
            self._left.append(self._right[-1] + piece.spaced)
            # A word that is wider than a line gets one to itself.
            self._right.append(self._left[-1] + min(display_width(piece.text), self._width))
        self._line_starts = [at for at, piece in enumerate(pieces) if piece.starts_line]
        self._line_starts.append(len(pieces))

    def width(self, first: int, last: int) -> int:
        return self._right[last] - self._left[first]

    def reach(self, first: int) -> int:
        """Give the furthest `last` that fits in a cue."""
        return max(self._full_lines(first, len(self._pieces))[-1], first + 1)

    def lay_out(self, first: int, last: int) -> Layout:
        """Give the cost and the line ends of the best layout with the fewest lines."""
        furthest = self._full_lines(first, last)
        count = len(furthest)
        if count == 1 or furthest[-1] < last:
            return 0.0, [last]
        mean = (self.width(first, last) + self._indent) / count
        layouts: dict[int, Layout] = {first: (0.0, [])}
        for line in range(count):
            indent = 0 if line else self._indent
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
                        start < end <= self._limit(start) and width <= self._width
                    ):
                        cost = so_far + ending + _UNEVEN * (width / (mean or 1) - 1) ** 2
                        if end not in longer or cost < longer[end][0]:
                            longer[end] = cost, [*ends, end]
            layouts = longer
        return layouts[last]

    def lines(self, first: int, ends: Sequence[int]) -> list[str]:
        lines = [self._text(start, end) for start, end in pairwise([first, *ends])]
        return [(self._label + lines[0]).rstrip(), *lines[1:]]

    def _full_lines(self, first: int, last: int) -> list[int]:
        """Give the ends of lines that each take all that they can."""
        ends: list[int] = []
        while first < last and len(ends) < self._max_lines:
            edge = self._left[first] + self._width - (0 if ends else self._indent)
            stop = min(last, self._limit(first))
            first = max(bisect_right(self._right, edge, first, stop + 1) - 1, first)
            ends.append(first)
        return ends

    def _limit(self, first: int) -> int:
        """Give the next piece that must start a line."""
        return self._line_starts[bisect_right(self._line_starts, first)]

    def _text(self, first: int, last: int) -> str:
        return "".join([" " * each.spaced + each.text for each in self._pieces[first:last]]).strip()
