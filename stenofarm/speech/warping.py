"""Dynamic time warping: the best way to share frames among tokens, in order."""

import numpy as np
from numpy.typing import NDArray

from stenofarm.speech.backend import Floats


def warp(similarity: Floats) -> NDArray[np.int64]:
    """Give the edges that maximise the sum of `similarity[row, edges[row] : edges[row + 1]]`.

    The edges run from the first frame to the last. Every row gets a frame if there are enough.
    """
    rows, frames = similarity.shape
    shortest = 1 if rows <= frames else 0
    before = np.zeros((rows, frames + 1))
    np.cumsum(similarity, axis=1, dtype=np.float64, out=before[:, 1:])

    # A row that takes the frames from i to j adds before[j] - before[i] to the best sum up to i.
    # So the best i for every j is a running maximum, and a row needs no loop over frames.
    entering = np.empty_like(before)
    best = np.full(frames + 1, -np.inf)
    best[0] = 0
    for row in range(rows):
        entering[row] = best - before[row]
        running = np.maximum.accumulate(entering[row])
        best[:shortest] = -np.inf
        best[shortest:] = before[row, shortest:] + running[: frames + 1 - shortest]

    edges = np.full(rows + 1, frames, np.int64)
    for row in reversed(range(rows)):
        edges[row] = entering[row, : edges[row + 1] + 1 - shortest].argmax()
    return edges
