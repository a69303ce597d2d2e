"""Audio at 16 kHz: 16-bit integers where it is stored, floats where it is computed on."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Pcm = NDArray[np.int16]
Mono = NDArray[np.float32]
# A row of samples for each channel.
Channels = NDArray[np.float32]


def to_floats(samples: Pcm, out: NDArray[np.float32] | None = None) -> NDArray[np.float32]:
    return np.multiply(samples, np.float32(1 / 32768), out=out, dtype=np.float32)


def to_pcm(samples: Mono) -> Pcm:
    scaled = samples * np.float32(32768)
    np.rint(scaled, out=scaled)
    pcm: Pcm = np.clip(scaled, -32768, 32767, out=scaled).astype(np.int16)
    return pcm


# MERGED FROM blocks:
# Regroups decoded sound into blocks of one length, whose every sample is a usable number.

# Lossy codecs decode silence to values like these, which are under 24-bit audio's last bits.
_SILENT_PEAK = 1e-6
# Some programs write floats on the scale of 32-bit integers. Anything beyond that is damage.
_LARGEST_SAMPLE = 2.0**32


def in_blocks(pieces: Iterable[Channels], size: int) -> Iterator[Channels]:
    """Only the last block is shorter. A channel that has appeared stays, if need be as silence."""
    pending: list[Channels] = []
    length = 0
    for piece in pieces:
        pending.append(piece)
        length += piece.shape[1]
        if length >= size:
            whole = joined(pending)
            end = length - length % size
            yield from (_sane(whole[:, start : start + size]) for start in range(0, end, size))
            pending, length = [whole[:, end:]], length - end
        elif not piece.shape[1]:
            pending.pop()
    if length:
        yield _sane(joined(pending))


def joined(pieces: Sequence[Channels]) -> Channels:
    shape = max(len(piece) for piece in pieces), sum(piece.shape[1] for piece in pieces)
    whole, start = np.zeros(shape, np.float32), 0
    for piece in pieces:
        whole[: len(piece), start : start + piece.shape[1]] = piece
        start += piece.shape[1]
    return whole


def _sane(block: Channels) -> Channels:
    for channel in block:
        peak = max(channel.max(), -channel.min())
        if peak < _SILENT_PEAK:
            channel[:] = 0
        elif not peak <= _LARGEST_SAMPLE:
            channel[~(np.abs(channel) <= _LARGEST_SAMPLE)] = 0
    return block
