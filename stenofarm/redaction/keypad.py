"""Detects keypad tones, with which callers key in card and account numbers.

A key sounds two of eight frequencies (DTMF: https://www.itu.int/rec/T-REC-Q.23). Each frame's power
at those is measured as the Goertzel algorithm would, but by one matrix product for all frames.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stenofarm.audio.dsp import EPSILON, Flags, Series, row_dots
from stenofarm.audio.pcm import Mono
from stenofarm.audio.vad import true_runs
from stenofarm.timebase import SAMPLE_RATE, Span, SpanUnion, to_samples, union

_ROWS_AND_COLUMNS = (697, 770, 852, 941, 1209, 1336, 1477, 1633)
# A keypad may be 1.5% out of tune.
_DETUNINGS = (0.988, 1.0, 1.012)
_BAND = 600, 1800
_WINDOW, _HOP = to_samples(0.03), to_samples(0.005)
# The most that the two frequencies' powers may differ by: 10 dB.
_MAX_TWIST = 10


class _Test(NamedTuple):
    """A key's least share of the power in the band and of all power, and for how many frames."""

    band_share: float
    total_share: float
    frames: int


# Three frames in a row fit in the shortest tone, of 40 ms. Two harmonics of a voice pass this test
# every few minutes, so a tone counts only if another is near.
_TONE = _Test(0.8, 0.25, 3)
# A tone that is purer than a voice, or steady for longer, counts alone.
_PURE_TONE, _LONG_TONE = _Test(0.8, 0.85, 3), _Test(0.8, 0.25, 10)
# A tone under speech only extends a group of tones that counts already.
_FAINT_TONE = _Test(0.35, 0.05, 10)
_MAX_FRAMES = 10
# What lies between near tones is masked too, as speech may have hidden a key there.
_NEAR = to_samples(1.5)
# For a tone's decay and echo, and the spread of a lossy codec.
_MARGIN = to_samples(0.12)


_KEY_FREQUENCIES = np.outer(_DETUNINGS, _ROWS_AND_COLUMNS).ravel()
_FREQUENCIES = np.concatenate([_KEY_FREQUENCIES, np.arange(*_BAND, SAMPLE_RATE / _WINDOW)])
# By (sample of a window, frequency).
_PHASES = 2 * np.pi / SAMPLE_RATE * np.arange(_WINDOW)[:, None] * _FREQUENCIES
_PHASORS = np.exp(1j * _PHASES).astype(np.complex64)


class KeypadDetector:
    """Finds the keypad tones on one channel, given its samples in order from `start`."""

    def __init__(self, start: int = 0) -> None:
        self._samples: Mono = np.zeros(0, np.float32)
        self._start = start
        # Where the frames start that pass each test.
        self._passed = {
            test: SpanUnion(bridge=_WINDOW) for test in (_TONE, _PURE_TONE, _LONG_TONE, _FAINT_TONE)
        }

    def add(self, samples: Mono) -> None:
        samples = np.concatenate([self._samples, samples], dtype=np.float32)
        # The last frames wait for the next block, as a tone may lie across the two.
        if (count := (len(samples) - _WINDOW) // _HOP + 2 - _MAX_FRAMES) > 0:
            keys, band_shares, total_shares = _measure_frames(samples - samples.mean())
            for test, spans in self._passed.items():
                passes = (band_shares > test.band_share) & (total_shares > test.total_share)
                for run in true_runs(_is_held(np.where(passes, keys, -1), test.frames)[:count]):
                    spans.add(self._start + run.start * _HOP, self._start + run.end * _HOP)
            samples, self._start = samples[count * _HOP :], self._start + count * _HOP
        self._samples = samples.copy()

    def finish(self) -> Iterator[Span]:
        """Yield what to mask, in order. A margin may reach beyond the recording."""
        self.add(np.zeros(_WINDOW + _MAX_FRAMES * _HOP, np.float32))
        tones = self._passed[_TONE]
        in_pairs = (one for one, other in pairwise(tones) if other.start - one.end <= _NEAR)
        counted = chain(in_pairs, self._passed[_PURE_TONE], self._passed[_LONG_TONE])
        starts = sorted(tone.start for tone in counted)
        for group in union(chain(tones, self._passed[_FAINT_TONE]), bridge=_NEAR):
            if bisect_left(starts, group.start) < bisect_left(starts, group.end):
                end = group.end + _WINDOW + _MAX_FRAMES * _HOP
                yield Span(group.start - _MARGIN, end + _MARGIN)


def _measure_frames(samples: Mono) -> tuple[NDArray[np.intp], Series, Series]:
    """Return each frame's likeliest key, or -1, and its shares of the band's power and of all."""
    hops = samples[: len(samples) // _HOP * _HOP].reshape(-1, _HOP)
    energies = _tone_energies(hops)
    keyed, band = np.split(energies, [len(_KEY_FREQUENCIES)], axis=1)
    powers = keyed.reshape(-1, len(_DETUNINGS), 2, 4).max(axis=1)
    row, column = powers.max(axis=2).T
    is_balanced = np.maximum(row, column) < _MAX_TWIST * np.minimum(row, column)
    totals = sliding_window_view(row_dots(hops, hops), _WINDOW // _HOP).sum(axis=1)
    return (
        np.where(is_balanced, powers.argmax(axis=2) @ (4, 1), -1),
        (row + column) / (band.sum(axis=1) + EPSILON),
        (row + column) / (totals + EPSILON),
    )


def _tone_energies(hops: Series) -> Series:
    """Return each frame's energy at each frequency, from the DFTs of the hops that it spans."""
    # `@` would wake BLAS's threads, which then spin on the cores that transcription needs.
    parts = np.einsum("hs,sf->hf", hops, _PHASORS[:_HOP].view(np.float32)).view(np.complex64)
    count = len(hops) - _WINDOW // _HOP + 1
    sums = np.zeros((count, len(_FREQUENCIES)), np.complex64)
    for offset, shift in enumerate(_PHASORS[::_HOP]):
        sums += parts[offset : offset + count] * shift
    return np.asarray((sums.real**2 + sums.imag**2) * (2 / _WINDOW), np.float32)


def _is_held(keys: NDArray[np.intp], frames: int) -> Flags:
    """Flag the frames from which one key is held for so many."""
    windows = sliding_window_view(keys, frames)
    return np.asarray((windows[:, 0] >= 0) & (windows == windows[:, :1]).all(axis=1))
