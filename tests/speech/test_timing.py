from itertools import combinations, pairwise

import numpy as np
import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.speech.timing import time_words
from stenofarm.speech.warping import warp
from stenofarm.timebase import to_seconds
from tests import media


def attention_on(seconds, *stretches):
    """One head, with a row for each (start, end), over a faint noise."""
    attention = np.random.default_rng(0).uniform(0, 1e-4, (1, len(stretches), seconds * 50))
    for row, (start, end) in enumerate(stretches):
        attention[0, row, round(start * 50) : round(end * 50)] = 0.1
    return attention.astype(np.float32)


def seconds_of(spans):
    return [to_seconds(edge) for span in spans for edge in (span.start, span.end)]


@pytest.mark.parametrize("seed", range(10))
def test_warping_finds_what_trying_every_path_finds(seed):
    similarity = np.random.default_rng(seed).random((4, 11), np.float32)

    def total(edges):
        return sum(row[a:b].sum() for row, (a, b) in zip(similarity, pairwise(edges), strict=True))

    paths = [[0, *inner, 11] for inner in combinations(range(1, 11), 3)]
    assert warp(similarity).tolist() == max(paths, key=total)


def test_words_are_trimmed_to_their_sound():
    sound, quiet = media.noise(0.5, level=5000), media.silence(0.5)
    samples = to_floats(media.join(quiet, sound, quiet, sound, sound, quiet))
    attention = attention_on(3, (0, 0.3), (0.3, 1.2), (1.2, 2), (2, 2.7), (2.7, 3))
    spans = time_words(attention, [range(1, 2), range(2, 3), range(3, 4)], samples, offset=0)
    assert seconds_of(spans) == pytest.approx([0.5, 1, 1.5, 2, 2, 2.5], abs=0.011)


def test_no_word_stretches_over_sound_that_the_model_skipped():
    attention = attention_on(10, (0, 0.1), (0.1, 0.5), (9.5, 9.9), (9.9, 10))
    spans = time_words(attention, [range(1, 2), range(2, 3)], to_floats(media.noise(10)), offset=0)
    assert to_seconds(spans[0].end) < 1.5
    assert to_seconds(spans[1].start) > 8.5


@pytest.mark.parametrize("seed", range(30))
def test_any_attention_gives_ordered_times_inside_the_chunk(seed):
    chance = np.random.default_rng(seed)
    samples = to_floats(media.speech()[: int(10 ** chance.uniform(1, 5.1))])
    count = int(chance.integers(1, 40))
    attention = chance.random((2, count + 2, -(-len(samples) // 320)), np.float32) ** 20
    words = [range(row, row + 1) for row in range(1, count + 1)]
    spans = time_words(attention, words, samples, offset=int(chance.integers(-800, 800)))
    edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(samples)]
    assert len(spans) == count
    assert edges == sorted(edges)


def test_no_word_spans_a_pause():
    sound = media.noise(0.5, level=5000)
    samples = to_floats(media.join(sound, sound, media.silence(0.4), sound))
    attention = attention_on(2, (0, 0.02), (0.02, 0.6), (1.4, 1.8), (1.88, 1.9))[..., :95]
    attention[0, 2, 30:70] = 0.01
    spans = time_words(attention, [range(1, 2), range(2, 3)], samples, offset=0)
    assert to_seconds(spans[1].start) == pytest.approx(1.4, abs=0.02)
