"""Decodes one track to 16 kHz mono, with every sample where a player would put it."""

from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer

from stenofarm.audio.container import read_packets
from stenofarm.audio.pcm import Pcm
from stenofarm.audio.resampling import Resampler
from stenofarm.audio.timeline import (
    JITTER_SECONDS,
    MAX_HOLE_SECONDS,
    MAX_SURPLUS_SECONDS,
    Timeline,
)
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples

# Less than this cannot have held a word. A tag between two frames looks like such damage.
_MIN_DAMAGE_SECONDS = 0.1
_NOTHING: Pcm = np.zeros(0, np.int16)


class TrackDecoder:
    """Iterates once over a track's samples. What is missing becomes silence, and is `damaged`.

    Sound for which the timestamps have no room is counted in `dropped`, and gives an empty piece.
    """

    def __init__(self, container: InputContainer, track: AudioStream) -> None:
        self._container = container
        self._track = track
        self._timeline = Timeline(container, track)
        self._resampler = Resampler()
        self._holes: list[Span] = []
        self.length = 0
        self.dropped = 0

    @property
    def estimated_length(self) -> int | None:
        declared_end = self._timeline.declared_end
        return to_samples(declared_end) if declared_end else None

    @property
    def damaged(self) -> list[Span]:
        return [hole for hole in self._holes if hole.length >= to_samples(_MIN_DAMAGE_SECONDS)]

    def __iter__(self) -> Iterator[Pcm]:
        timeline, resampler = self._timeline, self._resampler
        has_audio = False
        # Seconds that failed to decode since the last good frame, or None if nothing failed.
        lost: float | None = None
        for packet in read_packets(self._container, self._track):
            if packet is None:
                lost = lost or 0.0
                continue
            try:
                frames = self._track.decode(packet)
            except av.FFmpegError:
                lost = (lost or 0.0) + (packet.duration or 0) * timeline.tick
                continue
            for frame in frames:
                if not (seconds := frame.samples / frame.sample_rate):
                    continue
                lead = timeline.lead(frame.pts, lost or 0.0)
                if lead < -MAX_SURPLUS_SECONDS:
                    self.dropped += to_samples(seconds)
                    yield _NOTHING
                    continue
                if lead > (JITTER_SECONDS if has_audio and lost is None else 0.0):
                    # Sound that starts after the picture is late, not damaged.
                    yield from self._silence(lead, is_damage=has_audio or lost is not None)
                has_audio, lost = True, None
                timeline.position += seconds
                if not resampler.add(frame):
                    yield from self._counted(resampler.flush())
                    resampler.add(frame)
                if resampler.has_batch():
                    yield from self._counted(resampler.take_batches())
        yield from self._counted(resampler.flush())
        if lost is not None and has_audio:
            if timeline.is_timed and timeline.declared_end:
                lost = timeline.declared_end - timeline.position
            if _MIN_DAMAGE_SECONDS <= lost <= MAX_HOLE_SECONDS:
                yield from self._silence(lost, is_damage=True)

    def _silence(self, seconds: float, *, is_damage: bool) -> Iterator[Pcm]:
        yield from self._counted(self._resampler.flush())
        self._timeline.position += seconds
        start, end = self.length, to_samples(self._timeline.position)
        if is_damage and end > start:
            if self._holes and start - self._holes[-1].end < to_samples(JITTER_SECONDS):
                start = self._holes.pop().start
            self._holes.append(Span(start, end))
        while self.length < end:
            yield from self._counted([np.zeros(min(end - self.length, SAMPLE_RATE), np.int16)])

    def _counted(self, blocks: Iterable[Pcm]) -> Iterator[Pcm]:
        for block in blocks:
            self.length += len(block)
            yield block
