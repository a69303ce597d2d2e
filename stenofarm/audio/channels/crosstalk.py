"""Crosstalk removal between channels that are transcribed separately, or tracks that are mixed.

Each voice is left on one channel: the one that has it loudest, or else the first. A channel that
only copies another is muted, and delayed or filtered bleed is cancelled with `echo`.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from stenofarm.audio.channels.echo import (
    HOP,
    Spectra,
    estimate_echo,
    frame_energies,
    gcc_phat_delays,
    is_residual_echo,
    istft,
    phat_spectrum,
    stft,
)
from stenofarm.audio.dsp import (
    EPSILON,
    Flags,
    Series,
    dilate,
    erode,
    interpolate,
    neighbourhoods,
    row_dots,
    split_frames,
)
from stenofarm.audio.pcm import Channels, concatenate
from stenofarm.audio.vad import BLOCK
from stenofarm.timebase import to_samples

# About six seconds are processed at a time, with a second of context on either side.
CROSSTALK_BLOCK = 3 * BLOCK
_CONTEXT = BLOCK // 2

# Of two channels that are about as loud, the one that is later than this has the echo.
_MAX_SIMULTANEOUS_DELAY = to_samples(0.001)
_MIN_KEPT_ENERGY = 0.1

# The last channel needs this many times the energy of the first to count as the louder.
_FIRST_CHANNEL_BIAS = 1.7
_COPY_CORRELATION = 0.9995
_COPY_RADIUS = 2
# Near copies have this share of their energy where neither has this many times the other's.
_NEAR_COPY_SHARE, _NEAR_COPY_RATIO = 0.8, 3.0
# A near copy is not muted where it has this many times the energy of the other channel.
_OWN_SOUND_RATIO = 8.0


def remove_crosstalk(blocks: Iterable[Channels]) -> Iterator[Channels]:
    """Take blocks of `CROSSTALK_BLOCK` samples, and yield each cleaned, one block late."""
    stream = iter(blocks)
    before = empty = np.zeros((1, 0), np.float32)
    current = next(stream, empty)
    while length := current.shape[1]:
        following = next(stream, empty)
        whole = concatenate([before, current, following[:, :_CONTEXT]])
        yield _clean_block(whole)[:, before.shape[1] :][:, :length]
        before, current = current[:, -_CONTEXT:], following


def _clean_block(audio: Channels) -> Channels:
    """Mute the channels that are copies, and cancel the echoes in the others."""
    is_copy = _find_exact_copies(audio)
    has_sound = split_frames(audio, HOP).any(axis=2) & ~is_copy
    active: list[int] = np.flatnonzero(has_sound.any(axis=1)).tolist()
    delays: dict[int, list[tuple[int, int]]] = {index: [] for index in active}
    for first, second, found in _correlated_pairs(audio, active):
        if near_copy := _find_near_copy(audio, first, second):
            is_copy[near_copy[0]] |= near_copy[1]
        else:
            delays[second] += [(first, delay) for delay in sorted(found)]
            delays[first] += [(second, -delay) for delay in sorted(found)]
    cleaned = _cancel_echoes(audio, delays)
    for samples, is_dropped in zip(cleaned, is_copy, strict=True):
        if is_dropped.any():
            samples *= interpolate(np.float32(1) - is_dropped, HOP, len(samples))
    # Channels that are nearly alike could each pass for the other's echo.
    totals = row_dots(audio, audio)
    if row_dots(cleaned, cleaned).sum() < _MIN_KEPT_ENERGY * totals.max():
        cleaned[totals.argmax()] = audio[totals.argmax()]
    return cleaned


def _correlated_pairs(audio: Channels, active: list[int]) -> Iterator[tuple[int, int, set[int]]]:
    """Yield the pairs of channels that GCC-PHAT relates, with the delays of the second."""
    spectra = {index: phat_spectrum(audio[index]) for index in active if len(active) > 1}
    for first, second in combinations(active, 2):
        if delays := gcc_phat_delays(spectra[first], spectra[second]):
            yield first, second, delays


def _cancel_echoes(audio: Channels, delays: dict[int, list[tuple[int, int]]]) -> Channels:
    """Subtract each channel's echoes of the others, and mute where only residual echo is left.

    `delays` lists (source, delay) for each target channel. A source holds an echo of its target
    too, so a second round uses the results of the first.
    """
    observed = {target: stft(audio[target]) for target in delays if delays[target]}
    sources, output = audio.copy(), audio.copy()
    for is_last in (False, True):
        for target, spectra in observed.items():
            echo = _best_echo(sources, target, spectra, delays[target])
            if not echo.any():
                continue
            residual = spectra - echo
            sources[target] = istft(residual, audio.shape[1])
            if is_last:
                residual[is_residual_echo(residual, echo)] = 0
                output[target] = istft(residual, audio.shape[1])
    return output


def _best_echo(
    sources: Channels, target: int, observed: Spectra, delays: list[tuple[int, int]]
) -> Spectra:
    """Estimate the echo in `target`, taking for each hop the source that explains the most."""
    echo = np.zeros_like(observed)
    for source, delay in delays:
        max_gain = _max_copy_gain(source, target, len(sources))
        if abs(delay) > _MAX_SIMULTANEOUS_DELAY:
            max_gain = _FIRST_CHANNEL_BIAS ** (1 if delay > 0 else -1)
        if (found := estimate_echo(sources[source], observed, delay, max_gain)) is not None:
            is_better = frame_energies(observed - found) < frame_energies(observed - echo)
            echo[is_better] = found[is_better]
    return echo


def _max_copy_gain(source: int, target: int, count: int) -> float:
    """Return how many times the energy of channel `source` a copy of it in `target` may have."""
    return float(_FIRST_CHANNEL_BIAS ** ((target - source) / (count - 1)))


def _find_exact_copies(audio: Channels) -> Flags:
    """Flag, by (channel, hop), where a channel equals another up to gain and polarity."""
    frames = split_frames(audio, HOP)
    levels = np.sqrt(row_dots(frames, frames))
    is_copy = np.zeros(levels.shape, np.bool_)
    for first, second in combinations(range(len(audio)), 2):
        product = np.abs(row_dots(frames[first], frames[second]))
        is_correlated = product >= _COPY_CORRELATION * levels[first] * levels[second]
        is_correlated = erode(is_correlated, _COPY_RADIUS)
        max_gain = _max_copy_gain(first, second, len(audio))
        is_first = max_gain * levels[first] ** 2 >= levels[second] ** 2
        is_copy[second] |= is_correlated & is_first
        is_copy[first] |= is_correlated & ~is_first
    # Silence correlates with anything, and must not fade the start of a word that is no copy.
    return is_copy & dilate(is_copy & (levels > 0), 1)


def _find_near_copy(audio: Channels, first: int, second: int) -> tuple[int, Flags] | None:
    """Return the channel to mute, and in which hops, if two correlated channels share an envelope.

    Two microphones side by side do, and so does dual mono after lossy coding. Neither channel is
    then an echo of the other.
    """
    one, other = _smoothed_energies(audio[first]), _smoothed_energies(audio[second])
    is_balanced = (one < _NEAR_COPY_RATIO * other) & (other < _NEAR_COPY_RATIO * one)
    if (one + other)[is_balanced].sum() < _NEAR_COPY_SHARE * (one + other).sum():
        return None
    if _max_copy_gain(first, second, len(audio)) * one.sum() >= other.sum():
        return second, other < _OWN_SOUND_RATIO * one
    return first, one < _OWN_SOUND_RATIO * other


def _smoothed_energies(samples: Channels) -> Series:
    frames = split_frames(samples, HOP)
    energies = row_dots(frames, frames)
    return np.asarray(neighbourhoods(energies, 2 * _COPY_RADIUS).sum(axis=1) + EPSILON)
