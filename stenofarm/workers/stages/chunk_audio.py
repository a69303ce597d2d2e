"""A batch's audio in the store: 16 kHz mono little-endian 16-bit PCM, its chunks end to end.

Prepare writes it, and transcribe and diarize read it. They share only this module, so that none
imports another's libraries.
"""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from stenofarm.audio.pcm import Mono, to_floats
from stenofarm.models import chunks
from stenofarm.services.s3 import Storage

SAMPLE_BYTES = 2


def encode_chunks(samples: Iterable[NDArray[np.int16]]) -> bytes:
    return b"".join(chunk.astype("<i2", copy=False).data for chunk in samples)


def read_chunks(storage: Storage, batch: chunks.ChunkBatch) -> list[Mono]:
    part = range(batch.offset * SAMPLE_BYTES, (batch.offset + batch.samples) * SAMPLE_BYTES)
    samples, filled = np.empty(batch.samples, np.float32), 0
    for block in storage.read(batch.key, part):
        # Half a sample ends a body that broke off, which the next read reports.
        pcm = np.frombuffer(block, "<i2", len(block) // SAMPLE_BYTES)
        to_floats(pcm, out=samples[filled : filled + len(pcm)])
        filled += len(pcm)
    if filled != batch.samples:
        raise OSError(f"{batch.key} is shorter than its chunks")
    ends = list(accumulate(span.length for span in batch.spans))
    return np.split(samples, ends[:-1])
