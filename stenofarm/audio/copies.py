"""Finds channels that carry the same sound as another."""

from itertools import combinations

import numpy as np

from stenofarm.audio.echoes import HOP
from stenofarm.audio.envelopes import TINY, Series, around, dots, narrowed, widened, windows
from stenofarm.audio.pcm import Channels
from stenofarm.audio.voice import Flags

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
