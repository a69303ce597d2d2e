"""Cuts a stream of audio into chunks that a model can take whole."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stenofarm.audio.dsp import windows
from stenofarm.audio.gain import levelled
from stenofarm.audio.pcm import Channels, Mono, Pcm, to_floats, to_pcm
from stenofarm.audio.vad import FRAME, Flags, SileroVad, runs, speech_spans
from stenofarm.timebase import SAMPLE_RATE, Span


def _whole_frames(seconds: float) -> int:
    return int(seconds * SAMPLE_RATE) // FRAME * FRAME


_MAX_CHUNK = _whole_frames(30)
# An earlier cut wastes more of the encoder's window than an overlap does.
_EARLIEST_CUT = _whole_frames(15)
_OVERLAP = _whole_frames(4)
# Shorter pauses go to the model: they cost it nothing, and it hears words that the detector misses.
_SKIPPED_PAUSE = _whole_frames(8)
_MARGIN = _whole_frames(0.5)
# A shorter dip may be the closure of a consonant.
_MIN_PAUSE = _whole_frames(0.1)
# Longer pauses tend to end sentences, so up to this length they are worth a shorter chunk.
_AMPLE_PAUSE = _whole_frames(1)
_PAUSE_WORTH = 15
_LOOKAHEAD = _MAX_CHUNK + _SKIPPED_PAUSE


@dataclass(frozen=True, eq=False)
class Chunk:
    span: Span
    samples: Pcm
    # From 0, or None if the channels are mixed.
    channel: int | None = None


@dataclass(frozen=True)
class _Step:
    """Make a chunk of the first `take` samples, if any, then move on by `advance`."""

    take: int
    advance: int
    skipping: bool = False


class Cutter:
    """Takes one channel's samples with a speech flag for each frame, and gives its chunks."""

    def __init__(self, *, channel: int | None = None, start: int = 0, vad: bool = True) -> None:
        self._channel, self._vad = channel, vad
        self._samples: list[Mono] = [np.zeros(0, np.float32)]
        self._flags: list[Flags] = [np.zeros(0, np.bool_)]
        self._length = 0
        self._skipping = False
        # No chunk that is still to come starts before this.
        self.offset = start

    def add(self, samples: Mono, flags: Flags) -> list[Chunk]:
        self._samples.append(samples)
        self._flags.append(flags)
        self._length += len(samples)
        return list(self._cut(down_to=_LOOKAHEAD))

    def finish(self) -> list[Chunk]:
        return list(self._cut(down_to=0))

    def _cut(self, down_to: int) -> Iterator[Chunk]:
        while self._length > down_to:
            samples, flags = np.concatenate(self._samples), np.concatenate(self._flags)
            speech = speech_spans(flags[: _LOOKAHEAD // FRAME])
            wanted = speech if self._vad else _sounds(samples[:_LOOKAHEAD])
            if not wanted and self._length <= _LOOKAHEAD:
                return
            step = _plan(wanted, speech, min(self._length, _LOOKAHEAD), self._skipping)
            if step.take:
                pcm = to_pcm(levelled(samples[: step.take], flags[: -(-step.take // FRAME)]))
                yield Chunk(Span(self.offset, self.offset + step.take), pcm, self._channel)
            self._samples = [samples[step.advance :]]
            self._flags = [flags[-(-step.advance // FRAME) :]]
            self._length -= step.advance
            self.offset += step.advance
            self._skipping = step.skipping


def cut(blocks: Iterable[tuple[Pcm, Flags]]) -> Iterator[Chunk]:
    """Take samples with a speech flag for each of their frames, and give the chunks in order."""
    cutter = Cutter()
    for samples, flags in blocks:
        yield from cutter.add(to_floats(samples), flags)
    yield from cutter.finish()


def _sounds(samples: Mono) -> list[Span]:
    """Give all but digital silence."""
    frames = runs(np.ptp(windows(samples, FRAME), axis=1) > 0)
    return [Span(run.start * FRAME, run.end * FRAME) for run in frames]


def _plan(wanted: list[Span], speech: list[Span], available: int, skipping: bool) -> _Step:
    """Nothing that is `wanted` is skipped, and cuts keep out of `speech` if they can."""
    if not wanted:
        # Speech may be starting at the very end, and will want its margin.
        return _Step(0, available - 2 * _MARGIN, skipping=True)
    if wanted[0].start >= _SKIPPED_PAUSE or (skipping and wanted[0].start > _MARGIN):
        return _Step(0, wanted[0].start - _MARGIN)

    for pause in _pauses(wanted, available):
        if pause.length >= _SKIPPED_PAUSE:
            end = min(pause.start + _MARGIN, _MAX_CHUNK)
            return _Step(end, end, skipping=True)
    if available <= _MAX_CHUNK:
        return _Step(available, available)

    # What the detector missed may be song, so a cut there needs the overlap too.
    pauses = [p for p in _pauses(speech, available) if p.length < _SKIPPED_PAUSE]
    usable = [p for p in pauses if p.length >= _MIN_PAUSE and _cut_in(p) >= _EARLIEST_CUT]
    if not usable:
        return _Step(_MAX_CHUNK, _MAX_CHUNK - _OVERLAP)
    end = _cut_in(max(usable, key=_merit))
    return _Step(end, end)


def _pauses(spans: list[Span], available: int) -> list[Span]:
    return [
        Span(before.end, after.start)
        for before, after in pairwise([*spans, Span(available, available)])
        if before.end < _MAX_CHUNK
    ]


def _cut_in(pause: Span) -> int:
    """Cut late in the pause, so that the next chunk spends little of its window on it."""
    point = max((pause.start + pause.end) // 2, pause.end - _MARGIN)
    return min(point // FRAME * FRAME, _MAX_CHUNK)


def _merit(pause: Span) -> int:
    return _cut_in(pause) + _PAUSE_WORTH * min(pause.length, _AMPLE_PAUSE)


# MERGED FROM lanes:
# Cuts one channel or several side by side, and gives their chunks in order of start.


class _Lane:
    def __init__(self, channel: int | None, start: int, vad: bool) -> None:
        self._detector = SileroVad()
        self.cutter = Cutter(channel=channel, start=start, vad=vad)

    def add(self, samples: Mono) -> list[Chunk]:
        return self.cutter.add(samples, speech_in(samples, self._detector))


def speech_in(samples: Mono, detector: SileroVad) -> Flags:
    """Run the VAD. It turns quiet sound up by its peak, which an offset from zero would hide."""
    low, high = float(samples.min()), float(samples.max())
    if low > 0 or high < 0 or high > 1:
        samples = (samples - np.float32((low + high) / 2)) / np.float32(max(high, 1))
    return detector.speech_probabilities(samples)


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
