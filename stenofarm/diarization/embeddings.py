"""Cuts audio into short pieces of one voice each, and takes a voiceprint of every piece."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from stenofarm.audio.pcm import Mono
from stenofarm.timebase import Span, to_samples

# MERGED FROM pieces:
# What listening stores for clustering. Other releases read it: a new field needs a default.

Floats = NDArray[np.float64]


class Piece(msgspec.Struct, frozen=True):
    """A few seconds at most of one voice. Times and amounts are samples."""

    start: int
    end: int
    # The segmentation network takes pieces that share both of these for one speaker's.
    window: int
    voice: int
    # How much went into the print. 0 if it has none, or if another voice is in it too.
    heard: int
    # 16-bit floats. Empty for a piece so short that it goes by the others of its window and voice.
    voiceprint: bytes


encode_pieces = msgspec.msgpack.Encoder().encode
decode_pieces = msgspec.msgpack.Decoder(list[Piece]).decode


def voiceprints(pieces: Sequence[Piece]) -> Floats:
    """Give a row of length 1 for each."""
    return unit(np.array([np.frombuffer(each.voiceprint, "<f2") for each in pieces], np.float64))


def unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9))


def products(these: Floats, those: Floats) -> Floats:
    """Of each row with each. `@` would wake BLAS's threads, which then spin on other cores."""
    return np.asarray(np.einsum("ad,bd->ab", these, those))


# MERGED FROM listening:

# The segmentation network hears this much at once, and gives so many frames for it.
WINDOW, FRAMES = to_samples(10), 589
PRINT_SAMPLES = to_samples(2)
_FRAME = 270
# Frames are 991 samples wide, and stand for their middle.
_FIRST_FRAME = (991 - _FRAME) // 2
# The network is least sure at a window's edges, so neighbours share them.
_MAX_HOP = to_samples(7.5)
_BRIDGED_FRAMES = to_samples(0.15) // _FRAME
_MIN_FRAMES = to_samples(0.15) // _FRAME
# Prints take most of the time, so a piece may be longer than what is heard of it.
_MAX_PIECE = to_samples(3)
# A piece with less of its voice alone gets no print of its own.
_MIN_ALONE = to_samples(0.6)
# With less than this in a whole window, a voice's print is taken with the other voice in it.
_MIN_HEARD = to_samples(0.3)

# (frame, voice): who speaks. The voices' order means nothing beyond one window.
Activity = NDArray[np.bool_]
_Indices = NDArray[np.int64]


class Networks(Protocol):
    def activity(self, window: Mono) -> Activity: ...

    def voiceprint(self, samples: Mono) -> NDArray[np.float32]:
        """Take at most `PRINT_SAMPLES`."""


@dataclass(frozen=True)
class _Window:
    # In the recording. Of the samples that windows share, each `owns` the nearer half.
    start: int
    owns: Span
    samples: Mono


def listen(networks: Networks, chunks: Iterable[tuple[Span, Mono]]) -> Iterator[Piece]:
    for span, samples in chunks:
        for window in _windows(span, samples):
            activity = networks.activity(window.samples)
            is_alone = np.repeat(activity.sum(axis=1) < 2, _FRAME)
            is_alone = np.pad(is_alone, (_FIRST_FRAME, WINDOW), "edge")[:WINDOW]
            for voice, is_active in enumerate(activity.T):
                runs = list(_runs(is_active, min(span.length, WINDOW)))
                yield from _pieces(networks, window, voice, runs, is_alone)


def _windows(span: Span, samples: Mono) -> Iterator[_Window]:
    last = max(span.length - WINDOW, 0)
    starts = np.linspace(0, last, ceil(last / _MAX_HOP) + 1).astype(int).tolist()
    borders = [0, *((a + b + WINDOW) // 2 for a, b in pairwise(starts)), span.length]
    for start, (low, high) in zip(starts, pairwise(borders), strict=True):
        heard = samples[start : start + WINDOW]
        padded = np.pad(heard, (0, WINDOW - len(heard)))
        yield _Window(span.start + start, Span(low - start, high - start), padded)


def _runs(is_active: NDArray[np.bool_], length: int) -> Iterator[Span]:
    """Give the samples in which a voice speaks without a pause."""
    frames = np.flatnonzero(is_active)
    for run in np.split(frames, np.flatnonzero(np.diff(frames) > _BRIDGED_FRAMES) + 1):
        if len(run) >= _MIN_FRAMES:
            start, end = (_FIRST_FRAME + int(at) * _FRAME for at in (run[0], run[-1] + 1))
            if start < length:
                yield Span(start, min(end, length))


def _pieces(
    networks: Networks, window: _Window, voice: int, runs: list[Span], is_alone: NDArray[np.bool_]
) -> Iterator[Piece]:
    def piece(part: Span, chosen: _Indices | None, is_clear: bool = True) -> Piece:
        voiceprint, heard = b"", 0
        if chosen is not None:
            chosen = _nearest(chosen, part)
            voiceprint = networks.voiceprint(window.samples[chosen]).astype("<f2").tobytes()
            heard = len(chosen) if is_clear else 0
        start, end = window.start + part.start, window.start + part.end
        return Piece(start, end, window.start, voice, heard, voiceprint)

    spoken = [np.arange(run.start, run.end) for run in runs]
    alone = [each[is_alone[each]] for each in spoken]
    parts = [
        (part, clear if len(clear) >= _MIN_ALONE and part.length >= _MIN_ALONE else None)
        for run, clear in zip(runs, alone, strict=True)
        for part in _parts(run, window.owns)
    ]
    if parts and all(clear is None for _, clear in parts):
        # One print, of all that the window has of this voice, then serves for the rest.
        is_clear = sum(map(len, alone)) >= _MIN_HEARD
        yield piece(parts.pop()[0], np.concatenate(alone if is_clear else spoken), is_clear)
    yield from (piece(part, clear) for part, clear in parts)


def _parts(run: Span, owned: Span) -> list[Span]:
    start, end = max(run.start, owned.start), min(run.end, owned.end)
    count = max(ceil((end - start) / _MAX_PIECE), 0)
    return [
        Span(*ends) for ends in pairwise(np.linspace(start, end, count + 1, dtype=int).tolist())
    ]


def _nearest(indices: _Indices, part: Span) -> _Indices:
    """Give a print's worth, from around the middle of the part."""
    middle = int(np.searchsorted(indices, (part.start + part.end) // 2))
    first = max(min(middle - PRINT_SAMPLES // 2, len(indices) - PRINT_SAMPLES), 0)
    return indices[first : first + PRINT_SAMPLES]
