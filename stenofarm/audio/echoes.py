"""Finds how one channel's sound reaches another: after what delay, and through what filter."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stenofarm.audio.envelopes import TINY, Series, around, dots, windows
from stenofarm.audio.pcm import Mono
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
