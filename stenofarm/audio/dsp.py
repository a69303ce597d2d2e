"""Arithmetic on series that have a value for each short stretch of sound."""

from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from stenofarm.audio.pcm import Channels
from stenofarm.audio.vad import Flags

Series = NDArray[np.float32]
_T = TypeVar("_T", bound=np.generic)

# Keeps a ratio of energies finite. It is far below any sound.
TINY = np.float32(1e-18)


def windows(samples: Channels, size: int) -> NDArray[np.float32]:
    """Fold the last axis into rows of `size`, with silence after the end."""
    if missing := -samples.shape[-1] % size:
        samples = np.pad(samples, [(0, 0)] * (samples.ndim - 1) + [(0, missing)])
    return samples.reshape(*samples.shape[:-1], -1, size)


def dots(first: NDArray[_T], second: NDArray[_T]) -> NDArray[_T]:
    """Give the dot products along the last axis. `vecdot` would need NumPy 2."""
    return np.asarray(np.matmul(first[..., None, :], second[..., None])[..., 0, 0])


def around(values: NDArray[_T], reach: int) -> NDArray[_T]:
    """Give a row for each value: itself, and `reach` neighbours on either side."""
    return values[..., _neighbours(values.shape[-1], reach)]


@lru_cache(16)
def _neighbours(count: int, reach: int) -> NDArray[np.intp]:
    mirrored = np.pad(np.arange(count), reach, "reflect")
    return mirrored[np.arange(count)[:, None] + np.arange(2 * reach + 1)]


def widened(flags: Flags, reach: int) -> Flags:
    return np.asarray(around(flags, reach).any(axis=-1))


def narrowed(flags: Flags, reach: int) -> Flags:
    return np.asarray(around(flags, reach).all(axis=-1))


def without_dips(values: Series, reach: int) -> Series:
    """Fill the dips that are at most twice `reach` wide, and leave every other edge in place."""
    filled: Series = around(around(values, reach).max(axis=1), reach).min(axis=1)
    return filled


def ramped(values: Series, size: int, length: int) -> Series:
    """Give a value for each sample, running straight from one window's middle to the next."""
    knots = np.concatenate([values[:1], values, values[-1:]], dtype=np.float32)
    lines = knots[:-1, None] + np.diff(knots)[:, None] * (np.arange(size, dtype=np.float32) / size)
    return np.asarray(lines.ravel()[size // 2 :][:length], np.float32)
