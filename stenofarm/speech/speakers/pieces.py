"""What listening stores for clustering. Other releases read it: a new field needs a default."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Piece(msgspec.Struct, frozen=True):
    """A few seconds at most of one voice. Times and amounts are samples."""

    start: int
    end: int
    # The segmentation network takes pieces that share both of these for one speaker's.
    window: int
    voice: int
    # How much went into the print. 0 if it has none, or if another voice is in it too.
    heard: int
    # 16-bit floats. Empty for a piece so short that it goes by the others of its window and voice.
    voiceprint: bytes


encode_pieces = msgspec.msgpack.Encoder().encode
decode_pieces = msgspec.msgpack.Decoder(list[Piece]).decode


def voiceprints(pieces: Sequence[Piece]) -> Floats:
    """Give a row of length 1 for each."""
    return unit(np.array([np.frombuffer(each.voiceprint, "<f2") for each in pieces], np.float64))


def unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9))


def products(these: Floats, those: Floats) -> Floats:
    """Of each row with each. `@` would wake BLAS's threads, which then spin on other cores."""
    return np.asarray(np.einsum("ad,bd->ab", these, those))
