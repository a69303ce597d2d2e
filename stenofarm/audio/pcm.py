"""PCM audio at 16 kHz: 16-bit integers for storage, and blocks of floats for processing."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Pcm = NDArray[np.int16]
Mono = NDArray[np.float32]
# (channel, sample)
Channels = NDArray[np.float32]

NO_SAMPLES: Channels = np.zeros((1, 0), np.float32)

# Lossy codecs decode silence to values like these, which are under 24-bit audio's last bits.
_SILENT_PEAK = 1e-6
# Some programs write floats on the scale of 32-bit integers. Anything beyond that is damage.
_MAX_SAMPLE = 2.0**32


def to_floats(samples: Pcm, out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    return np.multiply(samples, np.float32(1 / 32768), out=out, dtype=np.float32)


def to_pcm(samples: Mono) -> Pcm:
    scaled = samples * np.float32(32768)
    np.rint(scaled, out=scaled)
    pcm: Pcm = np.clip(scaled, -32768, 32767, out=scaled).astype(np.int16)
    return pcm


def reblock(arrays: Iterable[Channels], size: int) -> Iterator[Channels]:
    """Regroup audio into sanitised blocks of `size` samples. Only the last is shorter.

    A channel that has once appeared stays in every later block, if need be as silence.
    """
    pending: list[Channels] = []
    length = 0
    for array in arrays:
        pending.append(array)
        length += array.shape[1]
        if length >= size:
            whole = concatenate(pending)
            end = length - length % size
            yield from (_sanitise(whole[:, start : start + size]) for start in range(0, end, size))
            pending, length = [whole[:, end:]], length - end
        elif not array.shape[1]:
            pending.pop()
    if length:
        yield _sanitise(concatenate(pending))


def concatenate(arrays: Sequence[Channels]) -> Channels:
    """Join audio end to end, filling missing channels with silence."""
    shape = max(len(array) for array in arrays), sum(array.shape[1] for array in arrays)
    whole, start = np.zeros(shape, np.float32), 0
    for array in arrays:
        whole[: len(array), start : start + array.shape[1]] = array
        start += array.shape[1]
    return whole


def _sanitise(block: Channels) -> Channels:
    """Zero near-silent channels, and samples that are NaN or out of range, in place."""
    for channel in block:
        peak = max(channel.max(), -channel.min())
        if peak < _SILENT_PEAK:
            channel[:] = 0
        elif not peak <= _MAX_SAMPLE:
            channel[~(np.abs(channel) <= _MAX_SAMPLE)] = 0
    return block
