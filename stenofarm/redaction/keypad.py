"""Detects keypad tones (DTMF, ITU-T Q.23), in which callers key in card and account numbers."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stenofarm.audio.dsp import EPSILON, row_dots
from stenofarm.audio.pcm import Mono
from stenofarm.audio.vad import true_runs
from stenofarm.timebase import SAMPLE_RATE, Span

_FREQUENCIES = np.array([697, 770, 852, 941, 1209, 1336, 1477, 1633])
_WINDOW, _HOP = 320, 80
_PHASES = (
    2
    * np.pi
    * np.outer(np.arange(_WINDOW), np.outer([0.985, 1, 1.015], _FREQUENCIES))
    / SAMPLE_RATE
)
_BASIS = np.hstack([np.cos(_PHASES), np.sin(_PHASES)]).astype(np.float32)


def find_tones(samples: Mono) -> list[Span]:
    """Return where keys are pressed."""
    if len(samples) < _WINDOW:
        return []
    frames = np.ascontiguousarray(sliding_window_view(samples, _WINDOW)[::_HOP])
    power = ((frames @ _BASIS) ** 2).reshape(-1, 2, 3, 2, 4).sum(axis=1).max(axis=1) * 2 / _WINDOW
    low, high = power.max(axis=2).T
    is_tone = (low + high > 0.75 * row_dots(frames, frames) + EPSILON) & (
        np.maximum(low, high) < 10 * np.minimum(low, high)
    )
    return [
        Span(run.start * _HOP, run.end * _HOP + _WINDOW)
        for run in true_runs(is_tone)
        if run.length >= 4
    ]
