"""Finds how one channel's sound reaches another: after what delay, and through what filter."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stenofarm.audio.dsp import TINY, Series, around, dots, narrowed, widened, windows
from stenofarm.audio.pcm import Mono
from stenofarm.audio.vad import Flags, runs
from stenofarm.timebase import to_samples

# A row of frequencies for each hop.
Spectra = NDArray[np.complex64]

HOP = 512
MAX_DELAY = to_samples(0.6)
# Applied on the way in and on the way out, it sums to one.
_TAPER = np.sin(np.pi * (np.arange(2 * HOP) + 0.5) / (2 * HOP)).astype(np.float32)
# Standard deviations by which a delay must stand out. Unrelated speech reaches about six.
_MIN_PROMINENCE = 8.0
# Frequencies this far under the average hold only rounding noise, and are not whitened up.
_WHITENING_FLOOR = 1e-3
_LOUDER_REACH = 3
_MIN_HOPS = 8
# Hops in which the target is quiet say most about its echo, down to this share of the source.
_FAINTEST_ECHO = 1e-4
_MIN_EXPLAINED_SHARE, _HOPS_FITTED_BY_CHANCE = 0.15, 5


def to_spectra(samples: Mono) -> Spectra:
    padded = np.pad(samples, (HOP, HOP + -len(samples) % HOP))
    tapered = sliding_window_view(padded, 2 * HOP)[::HOP] * _TAPER
    return np.fft.rfft(tapered).astype(np.complex64, copy=False)


def from_spectra(spectra: Spectra, length: int) -> Mono:
    tapered = np.fft.irfft(spectra).astype(np.float32, copy=False) * _TAPER
    samples: Mono = (tapered[:-1, HOP:] + tapered[1:, :HOP]).ravel()[:length]
    return samples


def energies(spectra: Spectra) -> Series:
    return np.asarray(dots(spectra.conj(), spectra).real, np.float32) + TINY


def whitened(samples: Mono) -> Spectra:
    """Give the spectrum that `delays` takes, in which all moments and frequencies count alike."""
    parts = windows(samples, HOP)
    levels = np.sqrt(dots(parts, parts))
    even = parts / (levels + _WHITENING_FLOOR * levels.max() + TINY)[:, None]
    spectrum = np.fft.rfft(even.ravel(), 1 << (max(even.size, 4 * MAX_DELAY) - 1).bit_length())
    sizes = np.abs(spectrum)
    return np.asarray(spectrum / (sizes + _WHITENING_FLOOR * sizes.mean() + TINY), np.complex64)


def delays(first: Spectra, second: Spectra) -> set[int]:
    """Give the samples by which the second channel repeats the first: at most one of each sign."""
    match = np.abs(np.fft.irfft(second * first.conj()))
    later, earlier = match[:MAX_DELAY], match[-MAX_DELAY:]
    chance = np.sqrt(np.mean(np.square(np.concatenate([earlier, later]))))
    best = {int(later.argmax()), int(earlier.argmax()) - MAX_DELAY}
    return {delay for delay in best if match[delay] > _MIN_PROMINENCE * chance}


def find_echo(source: Mono, target: Spectra, delay: int, most_gain: float) -> Spectra | None:
    """Give what `target` holds of `source`, if that is at most `most_gain` times its energy.

    The limit is what tells an echo from its original, since either predicts the other.
    """
    start = MAX_DELAY - delay
    heard = to_spectra(np.pad(source, MAX_DELAY)[start : start + len(source)])
    of_source, of_target = energies(heard), energies(target)
    source_nearby, target_nearby = (
        around(each, _LOUDER_REACH).sum(axis=1) for each in (of_source, of_target)
    )
    is_louder = (most_gain * source_nearby > target_nearby) & (most_gain * of_source > of_target)
    if is_louder.sum() < _MIN_HOPS:
        return None
    # Pauses, in which both have only noise, say nothing.
    weights = is_louder / (of_target + _FAINTEST_ECHO * of_source.max())
    shared = weights @ (target * heard.conj())
    power = weights @ np.square(np.abs(heard))
    response = shared / (power + TINY * power.max() + TINY)
    explained = float(np.vdot(shared, response).real / (weights @ of_target))
    by_chance = _HOPS_FITTED_BY_CHANCE / is_louder.sum()
    return heard * response if explained > _MIN_EXPLAINED_SHARE + by_chance else None


# MERGED FROM leftovers:
# Tells a channel's own voice from what remains of an echo after it has been subtracted.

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
