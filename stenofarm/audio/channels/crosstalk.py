"""Leaves each voice on one channel: the one that has it loudest, or else the first."""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from stenofarm.audio.channels import echo as echoes
from stenofarm.audio.channels.echo import HOP, Spectra, is_leftover
from stenofarm.audio.dsp import TINY, Series, around, dots, narrowed, ramped, widened, windows
from stenofarm.audio.pcm import Channels, joined
from stenofarm.audio.vad import BLOCK, Flags
from stenofarm.timebase import to_samples

# MERGED FROM copies:
# Finds channels that carry the same sound as another.

# The last channel needs this many times the energy of the first to count as the louder.
FIRST_CHANNELS_LEAD = 1.7
_COPY_CORRELATION = 0.9995
_REACH = 2
# Twins have this share of their energy at moments when neither has this many times the other's.
_TWINS_SHARE, _TWINS_RATIO = 0.8, 3.0
_OWN_RATIO = 8.0


def lead(source: int, target: int, count: int) -> float:
    """Give how many times the energy of `source` a copy of it in `target` may have."""
    return float(FIRST_CHANNELS_LEAD ** ((target - source) / (count - 1)))


def exact_copies(sound: Channels) -> Flags:
    """Say in which hops each channel is just another one, at any gain and of either sign."""
    parts = windows(sound, HOP)
    levels = np.sqrt(dots(parts, parts))
    is_copy = np.zeros(levels.shape, np.bool_)
    for first, second in combinations(range(len(sound)), 2):
        product = np.abs(dots(parts[first], parts[second]))
        is_alike = product >= _COPY_CORRELATION * levels[first] * levels[second]
        is_alike = narrowed(is_alike, _REACH)
        is_first = lead(first, second, len(sound)) * levels[first] ** 2 >= levels[second] ** 2
        is_copy[second] |= is_alike & is_first
        is_copy[first] |= is_alike & ~is_first
    # Silence is like anything, and must not dim the start of a word that is no copy.
    return is_copy & widened(is_copy & (levels > 0), 1)


def lesser_twin(sound: Channels, first: int, second: int) -> tuple[int, Flags] | None:
    """Give the one to drop, and in which hops, if two related channels rise and fall together.

    Two microphones side by side do, and so does mono after lossy coding. Neither is the echo.
    """
    one, other = _nearby_energies(sound[first]), _nearby_energies(sound[second])
    is_even = (one < _TWINS_RATIO * other) & (other < _TWINS_RATIO * one)
    if (one + other)[is_even].sum() < _TWINS_SHARE * (one + other).sum():
        return None
    if lead(first, second, len(sound)) * one.sum() >= other.sum():
        return second, other < _OWN_RATIO * one
    return first, one < _OWN_RATIO * other


def _nearby_energies(samples: Channels) -> Series:
    parts = windows(samples, HOP)
    return np.asarray(around(dots(parts, parts), 2 * _REACH).sum(axis=1) + TINY)


# MERGED FROM crosstalk:

# About six seconds are judged at a time, with a second on either side.
STRETCH = 3 * BLOCK
_CONTEXT = BLOCK // 2

# Of two channels that are about as loud, the one that is later than this has the echo.
_SAME_MOMENT = to_samples(0.001)
_MIN_KEPT_ENERGY = 0.1


def without_crosstalk(stretches: Iterable[Channels]) -> Iterator[Channels]:
    """Take blocks of `STRETCH` samples, and give each back once the next has come."""
    stream = iter(stretches)
    before = nothing = np.zeros((1, 0), np.float32)
    current = next(stream, nothing)
    while length := current.shape[1]:
        following = next(stream, nothing)
        whole = joined([before, current, following[:, :_CONTEXT]])
        yield _cleaned(whole)[:, before.shape[1] :][:, :length]
        before, current = current[:, -_CONTEXT:], following


def _cleaned(sound: Channels) -> Channels:
    is_copy = exact_copies(sound)
    has_sound = windows(sound, HOP).any(axis=2) & ~is_copy
    live: list[int] = np.flatnonzero(has_sound.any(axis=1)).tolist()
    delays: dict[int, list[tuple[int, int]]] = {index: [] for index in live}
    for first, second, found in _related(sound, live):
        if twin := lesser_twin(sound, first, second):
            is_copy[twin[0]] |= twin[1]
        else:
            delays[second] += [(first, delay) for delay in sorted(found)]
            delays[first] += [(second, -delay) for delay in sorted(found)]
    cleaned = _without_echoes(sound, delays)
    for samples, is_dropped in zip(cleaned, is_copy, strict=True):
        if is_dropped.any():
            samples *= ramped(np.float32(1) - is_dropped, HOP, len(samples))
    # Channels that are nearly alike could each pass for the other's echo.
    totals = dots(sound, sound)
    if dots(cleaned, cleaned).sum() < _MIN_KEPT_ENERGY * totals.max():
        cleaned[totals.argmax()] = sound[totals.argmax()]
    return cleaned


def _related(sound: Channels, live: list[int]) -> Iterator[tuple[int, int, set[int]]]:
    """Give the pairs of channels in which one repeats the other, and how much later."""
    spectra = {index: echoes.whitened(sound[index]) for index in live if len(live) > 1}
    for first, second in combinations(live, 2):
        if delays := echoes.delays(spectra[first], spectra[second]):
            yield first, second, delays


def _without_echoes(sound: Channels, delays: dict[int, list[tuple[int, int]]]) -> Channels:
    """Each source holds an echo of its target too, so a second round uses the first's results."""
    heard = {target: echoes.to_spectra(sound[target]) for target in delays if delays[target]}
    sources, own = sound.copy(), sound.copy()
    for is_last in (False, True):
        for target, spectra in heard.items():
            echo = _echo(sources, target, spectra, delays[target])
            if not echo.any():
                continue
            rest = spectra - echo
            sources[target] = echoes.from_spectra(rest, sound.shape[1])
            if is_last:
                rest[is_leftover(rest, echo)] = 0
                own[target] = echoes.from_spectra(rest, sound.shape[1])
    return own


def _echo(sources: Channels, target: int, heard: Spectra, delays: list[tuple[int, int]]) -> Spectra:
    """Take for each hop whichever source explains the most."""
    echo = np.zeros_like(heard)
    for source, delay in delays:
        most_gain = lead(source, target, len(sources))
        if abs(delay) > _SAME_MOMENT:
            most_gain = FIRST_CHANNELS_LEAD ** (1 if delay > 0 else -1)
        if (found := echoes.find_echo(sources[source], heard, delay, most_gain)) is not None:
            is_better = echoes.energies(heard - found) < echoes.energies(heard - echo)
            echo[is_better] = found[is_better]
    return echo
