"""Echo cancellation between two channels: delay, echo path and residual echo suppression."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stenofarm.audio.dsp import (
    EPSILON,
    Flags,
    Series,
    dilate,
    erode,
    neighbourhoods,
    row_dots,
    split_frames,
)
from stenofarm.audio.pcm import Mono
from stenofarm.audio.vad import true_runs
from stenofarm.timebase import to_samples

# (hop, frequency)
Spectra = NDArray[np.complex64]

HOP = 512
_MAX_DELAY = to_samples(0.6)
# Applied at both analysis and synthesis, it overlap-adds to one.
_SINE_WINDOW = np.sin(np.pi * (np.arange(2 * HOP) + 0.5) / (2 * HOP)).astype(np.float32)
# Standard deviations by which a GCC-PHAT peak must stand out. Unrelated speech reaches about six.
_MIN_PROMINENCE = 8.0
# Frequencies this far under the average hold only rounding noise, and are not whitened up.
_WHITENING_FLOOR = 1e-3
_ENERGY_RADIUS = 3
_MIN_HOPS = 8
# Hops in which the target is quiet say most about its echo, down to this share of the source.
_FAINTEST_ECHO = 1e-4
_MIN_EXPLAINED_SHARE, _HOPS_FITTED_BY_CHANCE = 0.15, 5

# Residual echo suppression. These are ratios of energies. The leakage, the share of an echo that
# survives subtraction, is measured at the echo's peaks: a room leaks much, and a wire little.
_ECHO_PEAK, _LEAKAGE_PERCENTILE = 0.01, 10
_LEAKAGE_MARGIN, _MIN_LEAKAGE, _MAX_LEAKAGE = 400.0, 0.01, 8.0
_NOISE_PERCENTILE, _NOISE_MARGIN = 10, 2.0
# Near-end speech has at least these shares of the residual, and of the echo.
_NEAR_END_SHARE, _MIN_NEAR_END = 0.4, 0.01
# An echo with less than this share of the residual is masked by it.
_AUDIBLE_ECHO = 0.03
# The reverberant energy that a room keeps from one hop to the next.
_REVERB_DECAY = np.float32(0.5)
_FREQUENCY_RADIUS = 3
# In hops: a word's soft edges last about a quarter of a second.
_WORD_RADIUS = 7


def stft(samples: Mono) -> Spectra:
    """Return the short-time Fourier transform, with frames that overlap by half."""
    padded = np.pad(samples, (HOP, HOP + -len(samples) % HOP))
    windowed = sliding_window_view(padded, 2 * HOP)[::HOP] * _SINE_WINDOW
    return np.fft.rfft(windowed).astype(np.complex64, copy=False)


def istft(spectra: Spectra, length: int) -> Mono:
    """Invert `stft` by overlap-add."""
    windowed = np.fft.irfft(spectra).astype(np.float32, copy=False) * _SINE_WINDOW
    samples: Mono = (windowed[:-1, HOP:] + windowed[1:, :HOP]).ravel()[:length]
    return samples


def frame_energies(spectra: Spectra) -> Series:
    return np.asarray(row_dots(spectra.conj(), spectra).real, np.float32) + EPSILON


def phat_spectrum(samples: Mono) -> Spectra:
    """Return the whitened spectrum that `gcc_phat_delays` takes.

    The phase transform makes all frequencies count alike. Normalising each hop first does the same
    for all moments.
    """
    frames = split_frames(samples, HOP)
    levels = np.sqrt(row_dots(frames, frames))
    normalised = frames / (levels + _WHITENING_FLOOR * levels.max() + EPSILON)[:, None]
    size = 1 << (max(normalised.size, 4 * _MAX_DELAY) - 1).bit_length()
    spectrum = np.fft.rfft(normalised.ravel(), size)
    magnitudes = np.abs(spectrum)
    whitened = spectrum / (magnitudes + _WHITENING_FLOOR * magnitudes.mean() + EPSILON)
    return np.asarray(whitened, np.complex64)


def gcc_phat_delays(first: Spectra, second: Spectra) -> set[int]:
    """Return the delays in samples at which `second` repeats `first`: at most one of each sign.

    GCC-PHAT: Knapp and Carter, 1976, https://doi.org/10.1109/TASSP.1976.1162830
    """
    correlation = np.abs(np.fft.irfft(second * first.conj()))
    later, earlier = correlation[:_MAX_DELAY], correlation[-_MAX_DELAY:]
    noise_floor = np.sqrt(np.mean(np.square(np.concatenate([earlier, later]))))
    best = {int(later.argmax()), int(earlier.argmax()) - _MAX_DELAY}
    return {delay for delay in best if correlation[delay] > _MIN_PROMINENCE * noise_floor}


def estimate_echo(source: Mono, target: Spectra, delay: int, max_gain: float) -> Spectra | None:
    """Return the echo of `source` in `target`, or None if it explains too little.

    The echo path is one complex gain for each frequency, fitted by weighted least squares (a Wiener
    filter). Only hops in which `target` has at most `max_gain` times the energy of `source` are
    fitted. That limit is what tells an echo from its original, since either predicts the other.
    """
    start = _MAX_DELAY - delay
    reference = stft(np.pad(source, _MAX_DELAY)[start : start + len(source)])
    source_energy, target_energy = frame_energies(reference), frame_energies(target)
    source_nearby, target_nearby = (
        neighbourhoods(each, _ENERGY_RADIUS).sum(axis=1) for each in (source_energy, target_energy)
    )
    is_louder = max_gain * source_nearby > target_nearby
    is_louder &= max_gain * source_energy > target_energy
    if is_louder.sum() < _MIN_HOPS:
        return None
    # Pauses, in which both have only noise, carry no information.
    weights = is_louder / (target_energy + _FAINTEST_ECHO * source_energy.max())
    # `@` would wake BLAS's threads, which then spin on the cores that transcription needs.
    cross_spectrum = np.einsum("h,hf->f", weights, target * reference.conj())
    power = np.einsum("h,hf->f", weights, np.square(np.abs(reference)))
    response = cross_spectrum / (power + EPSILON * power.max() + EPSILON)
    explained = float(np.vdot(cross_spectrum, response).real / (weights @ target_energy))
    by_chance = _HOPS_FITTED_BY_CHANCE / is_louder.sum()
    return reference * response if explained > _MIN_EXPLAINED_SHARE + by_chance else None


def is_residual_echo(residual: Spectra, echo: Spectra) -> Flags:
    """Flag the hops in which `residual` holds only what subtracting `echo` left behind.

    Subtraction is never exact, and a model can recognise words in very little. Residual echo lies
    at the echo's own frequencies, where near-end speech (the channel's own speaker) seldom does.
    """
    residual_power, echo_power = np.square(np.abs(residual)), np.square(np.abs(echo))
    is_peak = echo_power >= _ECHO_PEAK * echo_power.max()
    leakage = np.percentile(residual_power[is_peak] / echo_power[is_peak], _LEAKAGE_PERCENTILE)
    reverberant = _spread_echo(echo_power)
    threshold = reverberant * np.clip(_LEAKAGE_MARGIN * leakage, _MIN_LEAKAGE, _MAX_LEAKAGE)
    near_end = np.where(residual_power > threshold, residual_power, 0).sum(axis=1)
    total = residual_power.sum(axis=1)
    total_echo = reverberant.sum(axis=1)
    noise = _NOISE_MARGIN * np.percentile(total, _NOISE_PERCENTILE)
    is_near_end = near_end > _NEAR_END_SHARE * total + _MIN_NEAR_END * total_echo + noise
    is_near_end = dilate(erode(is_near_end, 1), _WORD_RADIUS)
    # Near-end speech rises above the whole echo now and then, and residual echo never does.
    is_clear = erode(near_end > total_echo + noise, 1)
    for run in true_runs(is_near_end):
        is_near_end[run.start : run.end] = is_clear[run.start : run.end].any()
    has_echo = dilate(total_echo > _AUDIBLE_ECHO * total, _WORD_RADIUS)
    return has_echo & ~is_near_end


def _spread_echo(power: Series) -> Series:
    """Spread an echo's power as codecs and rooms do: to nearby frequencies, and on in time."""
    padded = np.pad(power, ((0, 1), (_FREQUENCY_RADIUS, _FREQUENCY_RADIUS)), "edge")
    width = power.shape[1]
    spread: Series = np.max([padded[:, i : i + width] for i in range(2 * _FREQUENCY_RADIUS + 1)], 0)
    spread = np.maximum(spread[:-1], spread[1:])
    for before, now in pairwise(spread):
        np.maximum(now, _REVERB_DECAY * before, out=now)
    return spread
