"""Decides, from timestamps that may lie, where on a recording's timeline its sound belongs."""

import math

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

# Bare streams of frames. FFmpeg invents their timestamps, wrongly after a change of rate.
_UNTIMED_FORMATS = frozenset({"aac", "ac3", "dts", "eac3", "loas", "mp3", "wav"})
# Their blocks are all alike, so timestamps reckoned from bytes are right, and show what was lost.
_BLOCK_CODECS = frozenset({"adpcm_ima_wav", "adpcm_ms"})
_WRAPPING_FORMATS = frozenset({"mpeg", "mpegts"})

# Timestamps are rounded, and those of live recorders wobble.
JITTER_SECONDS = 0.06
# A sound card that runs fast delivers more samples than its timestamps have room for.
MAX_SURPLUS_SECONDS = 0.2
# A leap beyond this is the clock being set, and one beyond the shorter limit is too if it lands
# after the end that the container declares.
MAX_HOLE_SECONDS = 3600.0
_MAX_UNDECLARED_HOLE_SECONDS = 10.0
_ROUNDING_SECONDS = 0.002
# An error that lasts is no wobble, but a lost packet or a clock that runs at another pace.
_LASTING_ERROR_SECONDS, _LASTS_FOR_SECONDS = 0.015, 1.0


class Drift:
    """Decides when sound has strayed far enough, or long enough, from its timestamps."""

    def __init__(self) -> None:
        self._strayed_for = self._least = 0.0

    def correction(self, lead: float, frame_seconds: float) -> float:
        """Give the seconds of silence that go before a frame, or less than none to drop it."""
        if -_LASTING_ERROR_SECONDS < lead < _LASTING_ERROR_SECONDS:
            self._strayed_for = 0.0
            return 0.0
        if lead > JITTER_SECONDS or lead < -MAX_SURPLUS_SECONDS:
            self._strayed_for = 0.0
            return lead
        if -frame_seconds < lead < 0:
            self._strayed_for = 0.0
            return 0.0
        if not self._strayed_for or lead * self._least < 0:
            self._strayed_for, self._least = 0.0, lead
        self._strayed_for += frame_seconds
        self._least = min(self._least, lead, key=abs)
        if self._strayed_for < _LASTS_FOR_SECONDS:
            return 0.0
        self._strayed_for = 0.0
        return self._least


class Timeline:
    """Follows one pass over a track, in seconds. Its user adds what it places to `position`."""

    def __init__(self, container: InputContainer, track: AudioStream, start: float) -> None:
        """`start` is when the file's first stream starts, on the container's clock."""
        self.tick = float(track.time_base or 0)
        self.is_timed = self.tick > 0 and (
            container.format.name not in _UNTIMED_FORMATS
            or track.codec_context.name in _BLOCK_CODECS
        )
        # The timestamp of the timeline's zero. A start below zero is a codec's priming, except
        # where it is a clock that is about to wrap.
        self._origin = start
        if container.format.name not in _WRAPPING_FORMATS:
            self._origin = max(self._origin, 0.0)
        self._last_timestamp = -math.inf
        self.position = 0.0
        # Whether the clock was set just before the latest sound.
        self.was_set = False
        if track.duration and self.tick:
            delay = (track.start_time or 0) * self.tick - self._origin
            seconds = max(delay, 0.0) + track.duration * self.tick
        else:
            seconds = (container.duration or 0) / av.time_base
        self.declared_end = seconds if seconds > 0 else None

    def seconds_until(self, timestamp: float) -> float:
        """Give how far a time on the container's own clock lies after `position`."""
        return timestamp - self._origin - self.position

    def skip_start(self, seconds: float, first_pts: int | None) -> float:
        """Move zero to after the track's first `seconds` if it starts there, and give the move."""
        if self.is_timed and abs((first_pts or 0) * self.tick - self._origin) > _ROUNDING_SECONDS:
            return 0.0
        self._origin += seconds
        self.position -= seconds
        return seconds

    def lead(self, pts: int | None, lost: float = 0.0) -> float:
        """Give the seconds between `position` and where the sound stamped `pts` belongs.

        Without timestamps, that is the seconds `lost` since the last sound.
        """
        self.was_set = False
        if not self.is_timed or pts is None:
            return min(lost, MAX_HOLE_SECONDS)
        timestamp = pts * self.tick
        went_back = timestamp <= self._last_timestamp or self.position <= 0
        self._last_timestamp = timestamp
        lead = timestamp - self._origin - self.position
        if -JITTER_SECONDS <= lead <= _MAX_UNDECLARED_HOLE_SECONDS:
            return lead
        past_the_end = self.declared_end and self.position + lead > self.declared_end
        longest_hole = _MAX_UNDECLARED_HOLE_SECONDS if past_the_end else MAX_HOLE_SECONDS
        if lead > longest_hole or (went_back and lead < 0):
            # The clock was set, as where two recordings are joined: play straight on.
            self._origin += lead
            self.was_set = True
            return 0.0
        return lead
