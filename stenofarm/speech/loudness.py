"""Finds the quiet moments of a chunk, which place a boundary better than attention does."""

import numpy as np

from stenofarm.audio.voice import runs
from stenofarm.speech.backend import Floats
from stenofarm.timebase import Span, to_samples

_STEP = to_samples(0.01)
# Favours high frequencies, so that a soft "s" or "f" does not pass for silence.
_PRE_EMPHASIS = 0.97
_ENERGY_FLOOR = 1e-10
_RANGE_PERCENTILES = (5, 95)
_QUIET_SHARE_OF_RANGE = 0.4
_MIN_SILENCE_STEPS = 10
_CUT_STEPS = 20
_SYLLABLE_STEPS = 7
# In bels.
_SYLLABLE_DIP = 0.5


def silences(samples: Floats) -> list[Span]:
    """Give the stretches of a tenth of a second or more that are quiet for this chunk."""
    energy = _log_energy(samples)
    if not len(energy):
        return []
    low, high = np.percentile(energy, _RANGE_PERCENTILES)
    return [
        Span(run.start * _STEP, run.end * _STEP)
        for run in runs(energy < low + _QUIET_SHARE_OF_RANGE * (high - low))
        if run.length >= _MIN_SILENCE_STEPS
    ]


def quietest_point(samples: Floats) -> int:
    """Give the middle of the quietest fifth of a second."""
    sums = np.convolve(_log_energy(samples), np.ones(_CUT_STEPS), "valid")
    return (int(sums.argmin()) + _CUT_STEPS // 2) * _STEP


def count_syllables(samples: Floats) -> int:
    """Count the peaks of loudness that have a dip between them.

    After de Jong and Wempe (https://doi.org/10.3758/BRM.41.2.385), but without their test of pitch.
    """
    window = np.hanning(_SYLLABLE_STEPS + 2)[1:-1]
    if len(energy := _log_energy(samples)) < _SYLLABLE_STEPS:
        return 1
    count, is_rising, extreme = 0, True, -np.inf
    for level in np.convolve(energy, window / window.sum(), "valid").tolist():
        if (level > extreme) == is_rising:
            extreme = level
        elif abs(level - extreme) >= _SYLLABLE_DIP:
            count, is_rising, extreme = count + is_rising, not is_rising, level
    return max(count + is_rising, 1)


def _log_energy(samples: Floats) -> Floats:
    emphasised = samples[1:] - np.float32(_PRE_EMPHASIS) * samples[:-1]
    steps = emphasised[: len(emphasised) // _STEP * _STEP].reshape(-1, _STEP)
    energy: Floats = np.log10(np.mean(steps * steps, axis=1) + np.float32(_ENERGY_FLOOR))
    return energy
