"""Kaldi's log mel filterbank, which the voiceprint network was trained on."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stenofarm.audio.pcm import Mono
from stenofarm.timebase import SAMPLE_RATE

FRAME, HOP, BANDS = 400, 160, 80
_FFT_SIZE = 512
_LOWEST_HERTZ = 20
_PRE_EMPHASIS = 0.97
_POVEY_WINDOW = (np.hanning(FRAME) ** 0.85).astype(np.float32)


def log_mel(samples: Mono) -> NDArray[np.float32]:
    """Give a row of bands for each whole frame."""
    frames = sliding_window_view(samples, FRAME)[::HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= _PRE_EMPHASIS * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    power = np.abs(np.fft.rfft(frames * _POVEY_WINDOW, _FFT_SIZE)).astype(np.float32) ** 2
    # `@` would wake BLAS's threads, which then spin on the cores that transcription needs.
    energies = np.einsum("tf,bf->tb", power, _triangles())
    return np.asarray(np.log(np.maximum(energies, np.finfo(np.float32).eps)))


@cache
def _triangles() -> NDArray[np.float32]:
    bins = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    edges, step = np.linspace(np.log1p(_LOWEST_HERTZ / 700), bins[-1], BANDS + 2, retstep=True)
    return np.asarray(np.maximum(1 - np.abs(bins - edges[1:-1, None]) / step, 0), np.float32)
