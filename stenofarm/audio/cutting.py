"""Cuts a stream of audio into chunks that a model can take whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stenofarm.audio.pcm import Pcm
from stenofarm.audio.voice import FRAME, Flags, speech_spans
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


@dataclass(frozen=True)
class _Step:
    """Make a chunk of the first `take` samples, if any, then move on by `advance`."""

    take: int
    advance: int
    skipping: bool = False


def cut(blocks: Iterable[tuple[Pcm, Flags]]) -> Iterator[Chunk]:
    """Take samples with a speech flag for each of their frames, and give the chunks in order."""
    source = iter(blocks)
    samples: Pcm = np.zeros(0, np.int16)
    flags: Flags = np.zeros(0, np.bool_)
    offset = 0
    skipping = False
    while True:
        samples, flags = _topped_up(samples, flags, source)
        speech = speech_spans(flags[: _LOOKAHEAD // FRAME])
        if not speech and len(samples) <= _LOOKAHEAD:
            return
        step = _plan(speech, min(len(samples), _LOOKAHEAD), skipping)
        if step.take:
            yield Chunk(Span(offset, offset + step.take), samples[: step.take].copy())
        samples, flags = samples[step.advance :], flags[-(-step.advance // FRAME) :]
        offset += step.advance
        skipping = step.skipping


def _topped_up(
    samples: Pcm, flags: Flags, source: Iterator[tuple[Pcm, Flags]]
) -> tuple[Pcm, Flags]:
    """Add blocks until there is more than the lookahead, or none is left."""
    blocks, length = [(samples, flags)], len(samples)
    while length <= _LOOKAHEAD and (block := next(source, None)) is not None:
        blocks.append(block)
        length += len(block[0])
    all_samples, all_flags = zip(*blocks, strict=True)
    return np.concatenate(all_samples), np.concatenate(all_flags)


def _plan(speech: list[Span], available: int, skipping: bool) -> _Step:
    if not speech:
        # Speech may be starting at the very end, and will want its margin.
        return _Step(0, available - 2 * _MARGIN, skipping=True)
    if speech[0].start >= _SKIPPED_PAUSE or (skipping and speech[0].start > _MARGIN):
        return _Step(0, speech[0].start - _MARGIN)

    pauses = [
        Span(before.end, after.start)
        for before, after in pairwise([*speech, Span(available, available)])
        if before.end < _MAX_CHUNK
    ]
    for pause in pauses:
        if pause.length >= _SKIPPED_PAUSE:
            end = min(pause.start + _MARGIN, _MAX_CHUNK)
            return _Step(end, end, skipping=True)
    if available <= _MAX_CHUNK:
        return _Step(available, available)

    usable = [p for p in pauses if p.length >= _MIN_PAUSE and _cut_in(p) >= _EARLIEST_CUT]
    if not usable:
        return _Step(_MAX_CHUNK, _MAX_CHUNK - _OVERLAP)
    end = _cut_in(max(usable, key=_merit))
    return _Step(end, end)


def _cut_in(pause: Span) -> int:
    """Cut late in the pause, so that the next chunk spends little of its window on it."""
    point = max((pause.start + pause.end) // 2, pause.end - _MARGIN)
    return min(point // FRAME * FRAME, _MAX_CHUNK)


def _merit(pause: Span) -> int:
    return _cut_in(pause) + _PAUSE_WORTH * min(pause.length, _AMPLE_PAUSE)
