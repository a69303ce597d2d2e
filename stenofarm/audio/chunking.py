"""Chunking: cuts a stream of audio at pauses, into chunks that fit a model's 30 s window."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stenofarm.audio.dsp import Flags, split_frames
from stenofarm.audio.gain import apply_gain
from stenofarm.audio.pcm import Channels, Mono, Pcm, to_pcm
from stenofarm.audio.vad import FRAME, SileroVad, detect_speech, speech_spans, true_runs
from stenofarm.timebase import SAMPLE_RATE, Span


def _whole_frames(seconds: float) -> int:
    return int(seconds * SAMPLE_RATE) // FRAME * FRAME


_MAX_CHUNK = _whole_frames(30)
# An earlier cut wastes more of the encoder's window than an overlap does.
_EARLIEST_CUT = _whole_frames(15)
_OVERLAP = _whole_frames(4)
# Shorter pauses go to the model: they cost it nothing, and it finds words that the VAD misses.
_MIN_SKIPPED_PAUSE = _whole_frames(8)
_MARGIN = _whole_frames(0.5)
# A shorter dip may be the closure of a consonant.
_MIN_PAUSE = _whole_frames(0.1)
# Longer pauses tend to end sentences, so up to this length they are worth a shorter chunk.
_SENTENCE_PAUSE = _whole_frames(1)
_PAUSE_WEIGHT = 15
_LOOKAHEAD = _MAX_CHUNK + _MIN_SKIPPED_PAUSE


@dataclass(frozen=True, eq=False)
class Chunk:
    """At most 30 s of one channel, and where it lies in the recording."""

    span: Span
    samples: Pcm
    # From 0, or None if the channels are mixed.
    channel: int | None = None


def chunk_channels(
    blocks: Iterable[Channels], *, start: int, numbered: bool, vad: bool
) -> Iterator[Chunk]:
    """Run VAD and chunking on each channel, and yield all the chunks in order of start.

    `start` is the first block's position. Chunks carry their channel if `numbered`. A chunk is held
    only until every channel has passed its start, which takes well under a minute of audio.
    """
    chunkers: list[ChannelChunker] = []
    detectors: list[SileroVad] = []
    pending: list[tuple[int, int, Chunk]] = []
    position = start

    def enqueue(chunks: list[Chunk]) -> None:
        for chunk in chunks:
            heapq.heappush(pending, (chunk.span.start, chunk.channel or 0, chunk))

    for block in blocks:
        while len(chunkers) < len(block):
            channel = len(chunkers) if numbered else None
            chunkers.append(ChannelChunker(channel=channel, start=position, vad=vad))
            detectors.append(SileroVad())
        for chunker, detector, samples in zip(chunkers, detectors, block, strict=True):
            enqueue(chunker.add(samples, detect_speech(samples, detector)))
        position += block.shape[1]
        next_possible = min((chunker.offset, index) for index, chunker in enumerate(chunkers))
        while pending and pending[0][:2] < next_possible:
            yield heapq.heappop(pending)[2]
    for chunker in chunkers:
        enqueue(chunker.finish())
    while pending:
        yield heapq.heappop(pending)[2]


class ChannelChunker:
    """Buffers one channel's samples and VAD flags, and returns chunks as they are decided.

    With `vad` false, the flags still place the cuts, but only digital silence is skipped.
    """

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
        return list(self._drain(down_to=_LOOKAHEAD))

    def finish(self) -> list[Chunk]:
        return list(self._drain(down_to=0))

    def _drain(self, down_to: int) -> Iterator[Chunk]:
        """Yield chunks until at most `down_to` samples are buffered, or only a last pause."""
        while self._length > down_to:
            samples, flags = np.concatenate(self._samples), np.concatenate(self._flags)
            speech = speech_spans(flags[: _LOOKAHEAD // FRAME])
            kept = speech if self._vad else _nonsilent_spans(samples[:_LOOKAHEAD])
            if not kept and self._length <= _LOOKAHEAD:
                return
            step = _plan_step(kept, speech, min(self._length, _LOOKAHEAD), self._skipping)
            if step.take:
                pcm = to_pcm(apply_gain(samples[: step.take], flags[: -(-step.take // FRAME)]))
                yield Chunk(Span(self.offset, self.offset + step.take), pcm, self._channel)
            self._samples = [samples[step.advance :]]
            self._flags = [flags[-(-step.advance // FRAME) :]]
            self._length -= step.advance
            self.offset += step.advance
            self._skipping = step.skipping


@dataclass(frozen=True)
class _Step:
    """Make a chunk of the first `take` samples, if any, then move on by `advance`.

    `skipping` is set if that ends inside a pause that is being skipped.
    """

    take: int
    advance: int
    skipping: bool = False


def _nonsilent_spans(samples: Mono) -> list[Span]:
    """Return everything but digital silence."""
    frames = true_runs(np.ptp(split_frames(samples, FRAME), axis=1) > 0)
    return [Span(run.start * FRAME, run.end * FRAME) for run in frames]


def _plan_step(kept: list[Span], speech: list[Span], available: int, skipping: bool) -> _Step:
    """Decide where the next chunk ends, or how much to skip before it.

    Nothing in `kept` is skipped. Cuts avoid `speech`, and where they cannot, the chunks overlap.
    """
    if not kept:
        # Speech may be starting at the very end, and will want its margin.
        return _Step(0, available - 2 * _MARGIN, skipping=True)
    if kept[0].start >= _MIN_SKIPPED_PAUSE or (skipping and kept[0].start > _MARGIN):
        return _Step(0, kept[0].start - _MARGIN)

    for pause in _pauses(kept, available):
        if pause.length >= _MIN_SKIPPED_PAUSE:
            end = min(pause.start + _MARGIN, _MAX_CHUNK)
            return _Step(end, end, skipping=True)
    if available <= _MAX_CHUNK:
        return _Step(available, available)

    # What the VAD missed may be song, so a cut there needs the overlap too.
    pauses = [p for p in _pauses(speech, available) if p.length < _MIN_SKIPPED_PAUSE]
    usable = [p for p in pauses if p.length >= _MIN_PAUSE and _cut_point(p) >= _EARLIEST_CUT]
    if not usable:
        return _Step(_MAX_CHUNK, _MAX_CHUNK - _OVERLAP)
    end = _cut_point(max(usable, key=_cut_score))
    return _Step(end, end)


def _pauses(spans: list[Span], available: int) -> list[Span]:
    """Return the pause after each span that ends within a chunk's reach."""
    return [
        Span(before.end, after.start)
        for before, after in pairwise([*spans, Span(available, available)])
        if before.end < _MAX_CHUNK
    ]


def _cut_point(pause: Span) -> int:
    """Return a point late in the pause, so that the next chunk wastes little on it."""
    point = max((pause.start + pause.end) // 2, pause.end - _MARGIN)
    return min(point // FRAME * FRAME, _MAX_CHUNK)


def _cut_score(pause: Span) -> int:
    """Score a pause as a place to cut: later and longer is better."""
    return _cut_point(pause) + _PAUSE_WEIGHT * min(pause.length, _SENTENCE_PAUSE)
