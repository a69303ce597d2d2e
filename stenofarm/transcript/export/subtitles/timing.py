"""Decides when each cue is shown: long enough to read, apart from the next, and on a frame."""

from collections import deque
from collections.abc import Iterable, Iterator

from stenofarm.transcript.export.subtitles.grid import MILLISECOND, SECOND, TimeGrid
from stenofarm.transcript.export.subtitles.layout import UntimedCue
from stenofarm.transcript.export.subtitles.limits import MAX_LEAD_MS, CueLimits

# A blank between two cues that is shorter than this is seen as a flicker.
_FLICKER = 250 * MILLISECOND
# A typed word may have no duration. Its cue is shown for this long, even if that delays the next.
# One that is late itself takes only about a frame, so that the delays do not add up.
_SHORTEST, _SHORTEST_IF_LATE = 100 * MILLISECOND, 40 * MILLISECOND


def time_cues(
    cues: Iterable[UntimedCue], duration_ms: int, limits: CueLimits, step: int
) -> Iterator[tuple[UntimedCue, int, int]]:
    """Yield each cue with its start and its end, in microseconds that are multiples of `step`."""
    timer = _CueTimer(duration_ms, limits, TimeGrid(step, limits.frames_per_second))
    for cue, following in _pair_with_next(cues):
        yield cue, *timer.place(cue, following)


class _CueTimer:
    """Times cues in the order of their starts. Its times have the offset added."""

    def __init__(self, duration_ms: int, limits: CueLimits, grid: TimeGrid) -> None:
        self._grid, self._offset = grid, round(limits.offset_seconds * SECOND)
        self._gap, self._longest = round(limits.min_gap * SECOND), limits.max_cue_ms * MILLISECOND
        self._ending = grid.at_or_before(self._shifted(duration_ms))
        # No cue starts before the last one did, and none is extended back to before `_free`.
        self._latest_start = self._free = grid.nearest(max(self._offset, 0))
        # By channel, the end of the last cue and, in the recording's milliseconds, of its words.
        self._ends: dict[int | None, tuple[int, int]] = {}

    def place(self, cue: UntimedCue, following: UntimedCue | None) -> tuple[int, int]:
        grid = self._grid
        start = self._start(cue)
        end = self._end(cue, following, start)
        wanted = min(cue.wanted_duration * MILLISECOND, self._longest)
        earliest = max(end - wanted, self._shifted(cue.start - MAX_LEAD_MS), self._free)
        start = min(start, grid.at_or_after(earliest))
        least = max(min(start, self._shifted(cue.start)) + _SHORTEST, start + _SHORTEST_IF_LATE)
        end = max(end, min(grid.nearest(least), self._ending), grid.at_or_after(start + 1))
        self._latest_start, self._free = start, max(self._free, end + self._gap)
        self._ends[cue.sentence.channel] = end, cue.end
        return start, end

    def _start(self, cue: UntimedCue) -> int:
        """Return the time of a cue's first word, or later if an earlier cue is in the way."""
        start = max(self._grid.nearest(self._shifted(cue.start)), self._latest_start)
        for channel, (end, spoken_until) in sorted(self._ends.items(), key=lambda item: item[1]):
            talks_over = channel != cue.sentence.channel and cue.start < spoken_until
            if not talks_over or start >= end:
                start = max(start, self._grid.at_or_after(end + self._gap))
        return start

    def _end(self, cue: UntimedCue, following: UntimedCue | None, start: int) -> int:
        grid, due = self._grid, self._ending
        end = grid.nearest(self._shifted(cue.wanted_end))
        if following:
            next_start = grid.nearest(self._shifted(following.start))
            due = min(grid.at_or_before(next_start - self._gap), due)
            # A cue that is too brief may need the blank before it.
            if next_start - end < _FLICKER and not _is_too_brief(following):
                end = due
        return min(end, due, grid.at_or_before(start + self._longest))

    def _shifted(self, ms: int) -> int:
        return ms * MILLISECOND + self._offset


def _is_too_brief(cue: UntimedCue) -> bool:
    return cue.end - cue.start < cue.wanted_duration


def _pair_with_next(cues: Iterable[UntimedCue]) -> Iterator[tuple[UntimedCue, UntimedCue | None]]:
    """Pair each cue with the next that it must end before. Overlapping speech is passed over."""
    held: deque[UntimedCue] = deque()

    def following() -> UntimedCue | None:
        first, *later = held
        channel = first.sentence.channel
        return next(
            (each for each in later if each.sentence.channel == channel or each.start >= first.end),
            None,
        )

    for cue in cues:
        held.append(cue)
        while found := following():
            yield held.popleft(), found
    while held:
        found = following()
        yield held.popleft(), found
