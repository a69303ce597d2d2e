"""Where chunks are cut, given the VAD's flags."""

import random
from itertools import pairwise

import numpy as np
import pytest

from stenofarm.audio.chunking import ChannelChunker
from stenofarm.audio.pcm import to_floats
from stenofarm.audio.vad import FRAME
from stenofarm.timebase import to_samples, to_seconds


def flags_of(*seconds):
    """Return VAD flags for lengths of speech and of pause in turn."""
    return np.concatenate(
        [np.full(to_samples(s) // FRAME, i % 2 == 0) for i, s in enumerate(seconds)]
    )


def spans_of(flags, frames_per_block=64, short_by=0):
    samples = np.arange(len(flags) * FRAME - short_by).astype(np.int16)
    blocks = [
        (samples[i * FRAME : (i + frames_per_block) * FRAME], flags[i : i + frames_per_block])
        for i in range(0, len(flags), frames_per_block)
    ]
    chunker = ChannelChunker()
    chunks = [chunk for pcm, speech in blocks for chunk in chunker.add(to_floats(pcm), speech)]
    chunks += chunker.finish()
    assert all(np.array_equal(c.samples, samples[c.span.start : c.span.end]) for c in chunks)
    return [chunk.span for chunk in chunks]


@pytest.mark.parametrize("seed", range(25))
def test_all_speech_lands_in_ordered_chunks_of_at_most_30_s(seed):
    chance = random.Random(seed)
    lengths = [0, chance.uniform(0, 40)]
    for _ in range(15):
        lengths += [chance.uniform(0.1, chance.choice([1, 8, 50]))]
        lengths += [chance.uniform(0, chance.choice([0.2, 1, 6, 50]))]
    flags = flags_of(*lengths[: len(lengths) - seed % 2])
    spans = spans_of(flags, short_by=seed)
    covered = np.zeros(len(flags), bool)
    for span in spans:
        assert 0 < span.length <= to_samples(30)
        covered[span.start // FRAME : -(-span.end // FRAME)] = True
    assert covered[flags].all()
    assert all(a.start < b.start and a.end < b.end for a, b in pairwise(spans))
    assert spans_of(flags, frames_per_block=1000, short_by=seed) == spans


def test_chunks_are_packed_close_to_30_s_and_keep_short_pauses():
    spans = spans_of(flags_of(*[2, 0.4] * 100))
    assert all(span.length > to_samples(27) for span in spans[:-1])
    assert all(a.end == b.start for a, b in pairwise(spans))


def test_a_real_pause_is_preferred_to_a_slightly_later_breath():
    first, _ = spans_of(flags_of(26, 0.8, 2, 0.13, 10))
    assert 26 < to_seconds(first.end) < 26.8
