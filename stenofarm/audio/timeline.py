"""Decides, from timestamps that may lie, where on a recording's timeline its sound belongs."""

import math

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

# Bare streams of frames. FFmpeg invents their timestamps, wrongly after a change of rate.
_UNTIMED_FORMATS = frozenset({"aac", "ac3", "dts", "eac3", "loas", "mp3", "wav"})

# Timestamps are rounded, and those of live recorders wobble.
JITTER_SECONDS = 0.06
# A sound card that runs fast delivers more samples than its timestamps have room for.
MAX_SURPLUS_SECONDS = 0.2
# A leap beyond this is the clock being set, and one beyond the shorter limit is too if it lands
# after the end that the container declares.
MAX_HOLE_SECONDS = 3600.0
_MAX_UNDECLARED_HOLE_SECONDS = 10.0


class Timeline:
    """Follows one pass over a track, in seconds. Its user adds what it places to `position`."""

    def __init__(self, container: InputContainer, track: AudioStream) -> None:
        self.tick = float(track.time_base or 0)
        self.is_timed = container.format.name not in _UNTIMED_FORMATS and self.tick > 0
        # The timestamp of the timeline's zero. A start below zero is a codec's priming.
        self._origin = max(container.start_time or 0, 0) / av.time_base
        self._last_timestamp = -math.inf
        self.position = 0.0
        if track.duration and self.tick:
            start = (track.start_time or 0) * self.tick - self._origin
            seconds = max(start, 0.0) + track.duration * self.tick
        else:
            seconds = (container.duration or 0) / av.time_base
        self.declared_end = seconds if seconds > 0 else None

    def lead(self, pts: int | None, lost: float = 0.0) -> float:
        """Give the seconds between `position` and where the sound stamped `pts` belongs.

        Without timestamps, that is the seconds `lost` since the last sound.
        """
        if not self.is_timed or pts is None:
            return min(lost, _MAX_UNDECLARED_HOLE_SECONDS) if lost else 0.0
        timestamp = pts * self.tick
        went_back = timestamp <= self._last_timestamp or not self.position
        self._last_timestamp = timestamp
        lead = timestamp - self._origin - self.position
        if -JITTER_SECONDS <= lead <= _MAX_UNDECLARED_HOLE_SECONDS:
            return lead
        past_the_end = self.declared_end and self.position + lead > self.declared_end
        longest_hole = _MAX_UNDECLARED_HOLE_SECONDS if past_the_end else MAX_HOLE_SECONDS
        if lead > longest_hole or (went_back and lead < 0):
            # The clock was set, as where two recordings are joined: play straight on.
            self._origin += lead
            return 0.0
        return lead
