"""Frame-level signal processing: framing, sliding windows, morphology and interpolation."""

from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from stenofarm.audio.pcm import Channels

# A value, and a flag, for each frame.
Series = NDArray[np.float32]
Flags = NDArray[np.bool_]
_T = TypeVar("_T", bound=np.generic)

# Keeps a ratio of energies finite. It is far below any sound.
EPSILON = np.float32(1e-18)


def split_frames(samples: Channels, size: int) -> NDArray[np.float32]:
    """Split the last axis into frames of `size` samples, zero-padding the last frame."""
    if missing := -samples.shape[-1] % size:
        samples = np.pad(samples, [(0, 0)] * (samples.ndim - 1) + [(0, missing)])
    return samples.reshape(*samples.shape[:-1], -1, size)


def row_dots(first: NDArray[_T], second: NDArray[_T]) -> NDArray[_T]:
    """Return the dot products along the last axis. `vecdot` would need NumPy 2."""
    return np.asarray(np.matmul(first[..., None, :], second[..., None])[..., 0, 0])


def neighbourhoods(values: NDArray[_T], radius: int) -> NDArray[_T]:
    """Return a row for each value: itself and `radius` neighbours a side, mirrored at the ends."""
    return values[..., _neighbour_indices(values.shape[-1], radius)]


@lru_cache(16)
def _neighbour_indices(count: int, radius: int) -> NDArray[np.intp]:
    mirrored = np.pad(np.arange(count), radius, "reflect")
    return mirrored[np.arange(count)[:, None] + np.arange(2 * radius + 1)]


def dilate(flags: Flags, radius: int) -> Flags:
    """Binary dilation: extend each run of true flags by `radius` on either side."""
    return np.asarray(neighbourhoods(flags, radius).any(axis=-1))


def erode(flags: Flags, radius: int) -> Flags:
    """Binary erosion: shorten each run of true flags by `radius` on either side."""
    return np.asarray(neighbourhoods(flags, radius).all(axis=-1))


def fill_dips(values: Series, radius: int) -> Series:
    """Morphological closing: fill dips up to twice `radius` wide, and move no other edge."""
    filled: Series = neighbourhoods(neighbourhoods(values, radius).max(axis=1), radius).min(axis=1)
    return filled


def interpolate(values: Series, size: int, length: int) -> Series:
    """Expand a value a frame to `length` samples, linearly between the frames' centres."""
    knots = np.concatenate([values[:1], values, values[-1:]], dtype=np.float32)
    lines = knots[:-1, None] + np.diff(knots)[:, None] * (np.arange(size, dtype=np.float32) / size)
    return np.asarray(lines.ravel()[size // 2 :][:length], np.float32)
