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
# The detector misses half the words of a very quiet recording unless it is turned up.
_TARGET_PEAK = 0.5
_MAX_GAIN = 100.0
# After long music the detector is seconds late to notice a voice, unless it starts afresh.
_FORGET_AFTER_BLOCKS = 2


class SpeechDetector:
    """Listens to one stream at a time, from one thread."""

    def __init__(self) -> None:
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
        flags = []
        for start in range(0, len(samples), BLOCK):
            block = samples[start : start + BLOCK]
            peak = float(max(block.max(), -block.min()))
            if peak == 0:
                self.reset()
                flags += [False] * (len(block) // FRAME)
                continue
            gain = np.float32(min(max(_TARGET_PEAK / peak, 1.0), _MAX_GAIN))
            for probability in self._model.listen(block * gain).tolist():
                threshold = _RELEASE_PROBABILITY if self._speaking else _ONSET_PROBABILITY
                self._speaking = probability >= threshold
                flags.append(self._speaking)
            self._quiet_blocks = 0 if any(flags[start // FRAME :]) else self._quiet_blocks + 1
            if self._quiet_blocks == _FORGET_AFTER_BLOCKS:
                self.reset()
        return np.array(flags, np.bool_)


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
