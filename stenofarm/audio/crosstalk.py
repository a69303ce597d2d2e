"""Leaves each voice on one channel: the one that has it loudest, or else the first."""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from stenofarm.audio import copies, echoes
from stenofarm.audio.blocks import joined
from stenofarm.audio.echoes import HOP, Spectra
from stenofarm.audio.envelopes import dots, ramped, windows
from stenofarm.audio.leftovers import is_leftover
from stenofarm.audio.pcm import Channels
from stenofarm.audio.voice import BLOCK
from stenofarm.timebase import to_samples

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
    is_copy = copies.exact_copies(sound)
    has_sound = windows(sound, HOP).any(axis=2) & ~is_copy
    live: list[int] = np.flatnonzero(has_sound.any(axis=1)).tolist()
    delays: dict[int, list[tuple[int, int]]] = {index: [] for index in live}
    for first, second, found in _related(sound, live):
        if twin := copies.lesser_twin(sound, first, second):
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
        most_gain = copies.lead(source, target, len(sources))
        if abs(delay) > _SAME_MOMENT:
            most_gain = copies.FIRST_CHANNELS_LEAD ** (1 if delay > 0 else -1)
        if (found := echoes.find_echo(sources[source], heard, delay, most_gain)) is not None:
            is_better = echoes.energies(heard - found) < echoes.energies(heard - echo)
            echo[is_better] = found[is_better]
    return echo
