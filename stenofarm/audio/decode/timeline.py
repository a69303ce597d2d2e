"""Places a track's frames in time, from timestamps that may be wrong.

It allows for jitter, gaps, clock drift, clock resets and encoder delay.
"""

import math

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

# Bare streams of frames. FFmpeg invents their timestamps, wrongly after a change of rate.
_UNTIMED_FORMATS = frozenset({"aac", "ac3", "dts", "eac3", "loas", "mp3", "wav"})
# Their blocks are all alike, so timestamps reckoned from bytes are right, and show what was lost.
_BLOCK_CODECS = frozenset({"adpcm_ima_wav", "adpcm_ms"})
_WRAPPING_FORMATS = frozenset({"mpeg", "mpegts"})

# Timestamps are rounded, and those of live recorders jitter.
JITTER_SECONDS = 0.06
# A sound card that runs fast delivers more samples than its timestamps have room for.
MAX_SURPLUS_SECONDS = 0.2
# A jump beyond this is a clock reset. So is one beyond the shorter limit, if it lands after the end
# that the container declares.
MAX_GAP_SECONDS = 3600.0
_MAX_UNDECLARED_GAP_SECONDS = 10.0
_ROUNDING_SECONDS = 0.002
# An error that persists is not jitter, but a lost packet or clock drift.
_MIN_DRIFT_SECONDS, _MIN_DRIFT_DURATION = 0.015, 1.0

# Encoder delay (priming) in samples: the least that any encoder adds, so that no audio is dropped.
_ENCODER_DELAYS = {"aac": 1024, "aac_latm": 1024, "mp3": 1105, "mp2": 481, "ac3": 256, "eac3": 256}
# WMA's is one frame, whose length goes by the rate: the highest rate of each, and its samples.
_WMA_FRAMES = {
    "wmav1": ((16000, 512), (32000, 1024), (48000, 2048)),
    "wmav2": ((16000, 512), (22050, 1024), (48000, 2048)),
}
_LAYER_BITS, _LAYER_TWO = 0b110, 0b100


class TrackTimeline:
    """Maps timestamps to seconds in the recording, for one pass over a track.

    The caller adds the duration of whatever it outputs to `position`.
    """

    def __init__(self, container: InputContainer, track: AudioStream, start: float) -> None:
        """`start` is when the file's first stream starts, on the container's clock."""
        self.tick = float(track.time_base or 0)
        self.has_timestamps = self.tick > 0 and (
            container.format.name not in _UNTIMED_FORMATS
            or track.codec_context.name in _BLOCK_CODECS
        )
        # The timestamp of the timeline's zero. A start below zero is encoder delay, except where it
        # is a clock that is about to wrap.
        self._origin = start
        if container.format.name not in _WRAPPING_FORMATS:
            self._origin = max(self._origin, 0.0)
        self._last_timestamp = -math.inf
        self.position = 0.0
        # Whether the clock was reset just before the latest frame.
        self.was_reset = False
        if track.duration and self.tick:
            delay = (track.start_time or 0) * self.tick - self._origin
            seconds = max(delay, 0.0) + track.duration * self.tick
        else:
            seconds = (container.duration or 0) / av.time_base
        self.declared_end = seconds if seconds > 0 else None

    def seconds_until(self, timestamp: float) -> float:
        """Return how far a time on the container's own clock lies after `position`."""
        return timestamp - self._origin - self.position

    def skip_encoder_delay(self, seconds: float, first_pts: int | None) -> float:
        """Move zero on by `seconds` if the track starts at zero, and return how far it moved."""
        if (
            self.has_timestamps
            and abs((first_pts or 0) * self.tick - self._origin) > _ROUNDING_SECONDS
        ):
            return 0.0
        self._origin += seconds
        self.position -= seconds
        return seconds

    def lead_seconds(self, pts: int | None, lost: float = 0.0) -> float:
        """Return how far after `position` the frame stamped `pts` belongs, and detect clock resets.

        Without timestamps, that is the seconds `lost` since the last frame.
        """
        self.was_reset = False
        if not self.has_timestamps or pts is None:
            return min(lost, MAX_GAP_SECONDS)
        timestamp = pts * self.tick
        went_back = timestamp <= self._last_timestamp or self.position <= 0
        self._last_timestamp = timestamp
        lead = timestamp - self._origin - self.position
        if -JITTER_SECONDS <= lead <= _MAX_UNDECLARED_GAP_SECONDS:
            return lead
        past_the_end = self.declared_end and self.position + lead > self.declared_end
        max_gap = _MAX_UNDECLARED_GAP_SECONDS if past_the_end else MAX_GAP_SECONDS
        if lead > max_gap or (went_back and lead < 0):
            # The clock was reset, as where two recordings are concatenated: continue without a gap.
            self._origin += lead
            self.was_reset = True
            return 0.0
        return lead


class DriftCorrector:
    """Decides when audio is far enough from its timestamps, or for long enough, to correct it."""

    def __init__(self) -> None:
        self._drift_duration = self._min_drift = 0.0

    def correction(self, lead: float, frame_seconds: float) -> float:
        """Return the seconds of silence to insert before a frame, or less than 0 to drop it."""
        if -_MIN_DRIFT_SECONDS < lead < _MIN_DRIFT_SECONDS:
            self._drift_duration = 0.0
            return 0.0
        if lead > JITTER_SECONDS or lead < -MAX_SURPLUS_SECONDS:
            self._drift_duration = 0.0
            return lead
        if -frame_seconds < lead < 0:
            self._drift_duration = 0.0
            return 0.0
        if not self._drift_duration or lead * self._min_drift < 0:
            self._drift_duration, self._min_drift = 0.0, lead
        self._drift_duration += frame_seconds
        self._min_drift = min(self._min_drift, lead, key=abs)
        if self._drift_duration < _MIN_DRIFT_DURATION:
            return 0.0
        self._drift_duration = 0.0
        return self._min_drift


def unsignalled_encoder_delay(track: AudioStream, first: "av.Packet[AudioStream]") -> float:
    """Return the seconds of encoder delay that the container does not signal.

    These are samples that an encoder puts before the audio. FFmpeg drops those that are signalled.
    """
    if first.has_sidedata("skip_samples") or first.is_discard or not track.sample_rate:
        return 0.0
    codec = track.codec_context.codec.canonical_name
    # A transport stream calls every layer of MPEG audio MP3.
    if codec == "mp3" and int.from_bytes(bytes(first)[:2]) & _LAYER_BITS == _LAYER_TWO:
        codec = "mp2"
    for highest_rate, samples in _WMA_FRAMES.get(codec, ()):
        if track.sample_rate <= highest_rate:
            return samples / track.sample_rate
    return _ENCODER_DELAYS.get(codec, 0) / track.sample_rate
