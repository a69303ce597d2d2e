"""Decodes one track to 16 kHz mono, with every sample where a player would put it."""

from collections.abc import Iterator

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.audio.stream import AudioStream
from av.container import InputContainer

from stenofarm.audio.pcm import Pcm
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples

# Bare streams of frames. FFmpeg invents their timestamps, wrongly after a change of rate.
_UNTIMED_FORMATS = frozenset({"aac", "ac3", "dts", "eac3", "loas", "mp3", "wav"})

# Timestamps are rounded, and those of live recorders wobble.
_JITTER_SECONDS = 0.06
# A sound card that runs fast delivers more samples than its timestamps have room for.
_MAX_SURPLUS_SECONDS = 0.2
# A leap beyond this is the clock being set, and one beyond the shorter limit is too if it lands
# after the end that the container declares.
_MAX_HOLE_SECONDS = 3600.0
_MAX_UNDECLARED_HOLE_SECONDS = 10.0
# Less than this cannot have held a word. A tag between two frames looks like such damage.
_MIN_DAMAGE_SECONDS = 0.1
_MAX_READ_FAILURES_IN_A_ROW = 100


class TrackDecoder:
    """Iterates once over a track's samples. What is missing becomes silence, and is `damaged`."""

    def __init__(self, container: InputContainer, track: AudioStream) -> None:
        self._container = container
        self._track = track
        self._timed = container.format.name not in _UNTIMED_FORMATS
        self._resampler = _Resampler()
        # The timestamp of the timeline's zero. A start below zero is a codec's priming.
        self._origin = max(container.start_time or 0, 0) / av.time_base
        self._declared_end = self._find_declared_end()
        self._last_timestamp = -np.inf
        self._position = 0.0
        self._holes: list[Span] = []
        self.has_audio = False
        self.length = 0

    @property
    def estimated_length(self) -> int | None:
        return to_samples(self._declared_end) if self._declared_end else None

    @property
    def damaged(self) -> list[Span]:
        return [hole for hole in self._holes if hole.length >= to_samples(_MIN_DAMAGE_SECONDS)]

    def __iter__(self) -> Iterator[Pcm]:
        # Seconds that failed to decode since the last good frame, or None if nothing failed.
        lost: float | None = None
        for frame in self._frames():
            if not isinstance(frame, AudioFrame):
                lost = (lost or 0.0) + frame
                continue
            lead = self._lead(frame, lost or 0.0)
            if lead < -_MAX_SURPLUS_SECONDS:
                continue
            intact = self.has_audio and lost is None
            if lead > (_JITTER_SECONDS if intact else 0.0):
                # Sound that starts after the picture is late, not damaged.
                is_damage = self.has_audio or lost is not None
                self.has_audio = True
                yield from self._silence(lead, is_damage=is_damage)
            lost = None
            self.has_audio = True
            self._position += frame.samples / frame.sample_rate
            yield from self._counted(self._resampler.convert(frame))
        yield from self._counted(self._resampler.flush())
        if lost is not None and self.has_audio:
            if self._timed and self._declared_end:
                lost = self._declared_end - self._position
            if _MIN_DAMAGE_SECONDS <= lost <= _MAX_HOLE_SECONDS:
                yield from self._silence(lost, is_damage=True)

    def _frames(self) -> Iterator[AudioFrame | float]:
        """Give each frame, or in place of a packet that cannot be decoded, its seconds."""
        failures = 0
        while failures < _MAX_READ_FAILURES_IN_A_ROW:
            try:
                for packet in self._container.demux(self._track):
                    failures = 0
                    try:
                        yield from (frame for frame in packet.decode() if frame.samples)
                    except av.FFmpegError:
                        yield float((packet.duration or 0) * (self._track.time_base or 0))
                return
            except av.FFmpegError:
                # Most demuxers find their footing again when asked for the next packet.
                failures += 1
                yield 0.0

    def _lead(self, frame: AudioFrame, lost: float) -> float:
        """Give the seconds between the end of what is decoded and where `frame` belongs."""
        if not self._timed or frame.pts is None or self._track.time_base is None:
            return min(lost, _MAX_UNDECLARED_HOLE_SECONDS)
        time_base = self._track.time_base
        timestamp = frame.pts * time_base.numerator / time_base.denominator
        went_back = timestamp <= self._last_timestamp or not self.has_audio
        self._last_timestamp = timestamp
        lead = timestamp - self._origin - self._position
        past_the_end = self._declared_end and self._position + lead > self._declared_end
        longest_hole = _MAX_UNDECLARED_HOLE_SECONDS if past_the_end else _MAX_HOLE_SECONDS
        if lead > longest_hole or (went_back and lead < -_JITTER_SECONDS):
            # The clock was set, as where two recordings are joined: play straight on.
            self._origin += lead
            return 0.0
        return lead

    def _silence(self, seconds: float, *, is_damage: bool) -> Iterator[Pcm]:
        yield from self._counted(self._resampler.flush())
        self._position += seconds
        start, end = self.length, to_samples(self._position)
        if is_damage and end > start:
            if self._holes and start - self._holes[-1].end < to_samples(_JITTER_SECONDS):
                start = self._holes.pop().start
            self._holes.append(Span(start, end))
        while self.length < end:
            yield from self._counted([np.zeros(min(end - self.length, SAMPLE_RATE), np.int16)])

    def _counted(self, blocks: list[Pcm]) -> Iterator[Pcm]:
        for block in blocks:
            self.length += len(block)
            yield block

    def _find_declared_end(self) -> float | None:
        track = self._track
        if track.duration and track.time_base:
            start = float((track.start_time or 0) * track.time_base) - self._origin
            seconds = max(start, 0.0) + float(track.duration * track.time_base)
        else:
            seconds = (self._container.duration or 0) / av.time_base
        return seconds if seconds > 0 else None


class _Resampler:
    """FFmpeg's resampler, started afresh whenever the rate, layout or format changes."""

    def __init__(self) -> None:
        self._source: tuple[int, str, str] | None = None
        self._resampler = av.AudioResampler()

    def convert(self, frame: AudioFrame) -> list[Pcm]:
        blocks = []
        source = (frame.sample_rate, frame.layout.name, frame.format.name)
        if source != self._source:
            blocks = self.flush()
            self._source = source
            self._resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE, frame_size=SAMPLE_RATE)
        frame.pts = None
        return blocks + self._resample(frame)

    def flush(self) -> list[Pcm]:
        if self._source is None:
            return []
        self._source = None
        return self._resample(None)

    def _resample(self, frame: AudioFrame | None) -> list[Pcm]:
        return [
            np.asarray(block.to_ndarray()[0], np.int16) for block in self._resampler.resample(frame)
        ]
