"""Tells a channel's own voice from what remains of an echo after it has been subtracted."""

from itertools import pairwise

import numpy as np

from stenofarm.audio.echoes import Spectra
from stenofarm.audio.envelopes import Series, narrowed, widened
from stenofarm.audio.voice import Flags, runs

# All of these are ratios of energies. What usually remains is measured at the echo's peaks: a
# room leaves much, and a wire little.
_ECHO_PEAK, _LEFTOVER_PERCENTILE = 0.01, 10
_ABOVE_LEFTOVER, _LEAST_LEFTOVER, _MOST_LEFTOVER = 400.0, 0.01, 8.0
_NOISE_PERCENTILE, _ABOVE_NOISE = 10, 2.0
# A voice has at least these shares of all that remains, and of the echo.
_OWN_SHARE, _LEAST_OWN = 0.4, 0.01
# An echo with less than this share of what remains cannot be heard in it.
_AUDIBLE_ECHO = 0.03
# What a room keeps from one hop to the next.
_RINGING = np.float32(0.5)
_FREQUENCY_REACH = 3
# In hops: a word's soft edges last about a quarter of a second.
_WORD_REACH = 7


def is_leftover(rest: Spectra, echo: Spectra) -> Flags:
    """Subtraction is never exact, and a model can read words in very little.

    What it leaves lies at the echo's own frequencies, where a second voice seldom does.
    """
    left, removed = np.square(np.abs(rest)), np.square(np.abs(echo))
    is_peak = removed >= _ECHO_PEAK * removed.max()
    usual = np.percentile(left[is_peak] / removed[is_peak], _LEFTOVER_PERCENTILE)
    ringing = _smeared(removed)
    leftover = ringing * np.clip(_ABOVE_LEFTOVER * usual, _LEAST_LEFTOVER, _MOST_LEFTOVER)
    own, total = np.where(left > leftover, left, 0).sum(axis=1), left.sum(axis=1)
    whole_echo = ringing.sum(axis=1)
    noise = _ABOVE_NOISE * np.percentile(total, _NOISE_PERCENTILE)
    is_own = own > _OWN_SHARE * total + _LEAST_OWN * whole_echo + noise
    is_own = widened(narrowed(is_own, 1), _WORD_REACH)
    # A voice rises above the whole echo now and then, and a stray leftover never does.
    is_clear = narrowed(own > whole_echo + noise, 1)
    for run in runs(is_own):
        is_own[run.start : run.end] = is_clear[run.start : run.end].any()
    is_near_echo = widened(whole_echo > _AUDIBLE_ECHO * total, _WORD_REACH)
    return is_near_echo & ~is_own


def _smeared(power: Series) -> Series:
    """Spread an echo as codecs and rooms do: to nearby frequencies, and on in time."""
    padded = np.pad(power, ((0, 1), (_FREQUENCY_REACH, _FREQUENCY_REACH)), "edge")
    width = power.shape[1]
    spread: Series = np.max([padded[:, i : i + width] for i in range(2 * _FREQUENCY_REACH + 1)], 0)
    spread = np.maximum(spread[:-1], spread[1:])
    for before, now in pairwise(spread):
        np.maximum(now, _RINGING * before, out=now)
    return spread
