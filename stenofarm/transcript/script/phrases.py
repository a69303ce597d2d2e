"""Looks up where a script has the phrases that were heard."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# A phrase that the script has more often than this says little about where the reader is.
_RARE = 4
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Phrases:
    """The phrases of `size` words. Places are counted from the start of the given words."""

    def __init__(self, script: Sequence[int], heard: Sequence[int], size: int) -> None:
        written, said = _hashes(script, size), _hashes(heard, size)
        order = np.argsort(written, kind="stable")
        written = written[order]
        bounds = np.zeros((2, len(heard)), np.int32)
        bounds[0, : len(said)] = written.searchsorted(said, "left")
        bounds[1, : len(said)] = written.searchsorted(said, "right")
        # Views give Python's own integers, which are quicker to work with than NumPy's.
        self._places = order.astype(np.int32).data
        self._first, self._stop = bounds[0].data, bounds[1].data

    def is_written(self, heard: int) -> bool:
        return bool(self._first[heard] < self._stop[heard])

    def places(self, heard: int, expected: Sequence[int]) -> list[int]:
        """Give all the places of a rare phrase, and of others those around each `expected`."""
        first, stop = self._first[heard], self._stop[heard]
        if stop - first <= _RARE:
            return list(self._places[first:stop])
        found: list[int] = []
        for place in expected:
            following = bisect_left(self._places, place, first, stop)
            found += self._places[max(following - 1, first) : min(following + 1, stop)]
        return found


def _hashes(numbers: Sequence[int], size: int) -> NDArray[np.uint64]:
    words = np.asarray(numbers).astype(np.uint64)
    count = max(len(words) - size + 1, 0)
    hashes = np.zeros(count, np.uint64)
    for offset in range(size):
        hashes = hashes * _MIXER + words[offset : offset + count]
    return hashes
