"""Cuts one channel or several side by side, and gives their chunks in order of start."""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np

from stenofarm.audio.cutting import Chunk, Cutter
from stenofarm.audio.pcm import Channels, Mono
from stenofarm.audio.voice import Flags, SpeechDetector


class _Lane:
    def __init__(self, channel: int | None, start: int, vad: bool) -> None:
        self._detector = SpeechDetector()
        self.cutter = Cutter(channel=channel, start=start, vad=vad)

    def add(self, samples: Mono) -> list[Chunk]:
        return self.cutter.add(samples, speech_in(samples, self._detector))


def speech_in(samples: Mono, detector: SpeechDetector) -> Flags:
    """Run the VAD. It turns quiet sound up by its peak, which an offset from zero would hide."""
    low, high = float(samples.min()), float(samples.max())
    if low > 0 or high < 0 or high > 1:
        samples = (samples - np.float32((low + high) / 2)) / np.float32(max(high, 1))
    return detector.listen(samples)


def cut_lanes(
    blocks: Iterable[Channels], *, start: int, numbered: bool, vad: bool
) -> Iterator[Chunk]:
    """A chunk waits only until every lane has passed its start, which is well under a minute."""
    lanes: list[_Lane] = []
    waiting: list[tuple[int, int, Chunk]] = []
    position = start

    def hold(chunks: list[Chunk]) -> None:
        for chunk in chunks:
            heapq.heappush(waiting, (chunk.span.start, chunk.channel or 0, chunk))

    for block in blocks:
        while len(lanes) < len(block):
            lanes.append(_Lane(len(lanes) if numbered else None, position, vad))
        for lane, samples in zip(lanes, block, strict=True):
            hold(lane.add(samples))
        position += block.shape[1]
        next_possible = min((lane.cutter.offset, index) for index, lane in enumerate(lanes))
        while waiting and waiting[0][:2] < next_possible:
            yield heapq.heappop(waiting)[2]
    for lane in lanes:
        hold(lane.cutter.finish())
    while waiting:
        yield heapq.heappop(waiting)[2]
