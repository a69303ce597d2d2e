"""Tells speech from everything else, with Silero's detector."""

import numpy as np
from numpy.typing import NDArray

from stenofarm._engine import Silero
from stenofarm.audio.voice_weights import silero_weights
from stenofarm.timebase import Span

FRAME = 512
# Gain is set once for each block, of about two seconds.
BLOCK = 64 * FRAME

Flags = NDArray[np.bool_]

_ONSET_PROBABILITY = 0.5
_RELEASE_PROBABILITY = 0.35
_MIN_SPEECH_FRAMES = 3
# A whisper has no pitch, and seldom reaches the onset. But it keeps the probability off the floor
# for most of a second, which music and noise seldom do.
_WHISPER_FLOOR = 0.1
_WHISPER_MEAN = 0.2
_WHISPER_FRAMES = 25
_SMOOTHING_FRAMES = 7
# The detector misses half the words of a very quiet recording unless it is turned up.
_TARGET_PEAK = 0.5
_MAX_GAIN = 100.0
# After long music the detector is seconds late to notice a voice, unless it starts afresh.
_FORGET_AFTER_BLOCKS = 2


class SpeechDetector:
    """Listens to one stream at a time, from one thread."""

    def __init__(self, *, whispers: bool = True) -> None:
        self._hears_whispers = whispers
        self._model = Silero(silero_weights(), None)
        self.reset()

    def reset(self) -> None:
        self._model.reset()
        self._speaking = False
        self._quiet_blocks = 0

    def listen(self, samples: NDArray[np.float32]) -> Flags:
        """Say which frames are speech. Only a stream's last frame may be incomplete."""
        if missing := -len(samples) % FRAME:
            samples = np.pad(samples, (0, missing))
        flags: list[bool] = []
        probabilities = np.zeros(len(samples) // FRAME, np.float32)
        for start in range(0, len(samples), BLOCK):
            block = samples[start : start + BLOCK]
            peak = float(max(block.max(), -block.min()))
            if peak == 0:
                self.reset()
                flags += [False] * (len(block) // FRAME)
                continue
            gain = np.float32(min(max(_TARGET_PEAK / peak, 1.0), _MAX_GAIN))
            heard = self._model.listen(block * gain)
            probabilities[len(flags) : len(flags) + len(heard)] = heard
            for probability in heard.tolist():
                threshold = _RELEASE_PROBABILITY if self._speaking else _ONSET_PROBABILITY
                self._speaking = probability >= threshold
                flags.append(self._speaking)
            self._quiet_blocks = 0 if any(flags[start // FRAME :]) else self._quiet_blocks + 1
            if self._quiet_blocks == _FORGET_AFTER_BLOCKS:
                self.reset()
        voiced = np.array(flags, np.bool_)
        return _with_whispers(voiced, probabilities) if self._hears_whispers else voiced


def _with_whispers(flags: Flags, probabilities: NDArray[np.float32]) -> Flags:
    if len(flags) < _WHISPER_FRAMES:
        return flags
    smoothed = np.convolve(probabilities, np.ones(_SMOOTHING_FRAMES) / _SMOOTHING_FRAMES, "same")
    for run in runs(smoothed >= _WHISPER_FLOOR):
        frames = slice(run.start, run.end)
        is_sustained = run.length >= _WHISPER_FRAMES and smoothed[frames].mean() >= _WHISPER_MEAN
        if is_sustained and flags[frames].mean() < 0.5:
            flags[frames] = True
    return flags


def runs(flags: Flags) -> list[Span]:
    """Give the stretches of indices at which `flags` is true."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [Span(start, end) for start, end in edges.reshape(-1, 2).tolist()]


def speech_spans(flags: Flags) -> list[Span]:
    """Give the samples of each stretch of speech that is longer than a click."""
    return [
        Span(run.start * FRAME, run.end * FRAME)
        for run in runs(flags)
        if run.length >= _MIN_SPEECH_FRAMES
    ]
