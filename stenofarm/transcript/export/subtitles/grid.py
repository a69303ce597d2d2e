"""The times at which a cue may start or end: a video's frames, as a subtitle file writes them."""

from dataclasses import dataclass
from fractions import Fraction

# Times here are whole microseconds, since frames fall between milliseconds.
MILLISECOND = 1000
SECOND = 1000 * MILLISECOND


@dataclass(frozen=True)
class TimeGrid:
    """The multiples of `step`, which is a file's precision, or only those nearest to a frame.

    Cues are timed on it, and not rounded to it afterwards, so that their limits hold in the file.
    """

    step: int
    frames_per_second: Fraction | None = None

    def at_or_before(self, time: int) -> int:
        return self._time(self._index_at_or_before(time))

    def at_or_after(self, time: int) -> int:
        return self._time(self._index_at_or_before(time - 1) + 1)

    def nearest(self, time: int) -> int:
        before, after = self.at_or_before(time), self.at_or_after(time)
        return before if time - before < after - time else after

    def _index_at_or_before(self, time: int) -> int:
        if (rate := self.frames_per_second) is None:
            return time // self.step
        # A frame's time may have been rounded either way, so this starts from a later frame.
        index = (time + self.step) * rate.numerator // (rate.denominator * SECOND)
        while self._time(index) > time:
            index -= 1
        return index

    def _time(self, index: int) -> int:
        if (rate := self.frames_per_second) is None:
            return index * self.step
        time = index * SECOND * rate.denominator // rate.numerator
        return (time + self.step // 2) // self.step * self.step
