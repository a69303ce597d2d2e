from itertools import combinations, pairwise

import numpy as np
import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.speech.tokenizer import spoken_parts
from stenofarm.speech.word_timing import dtw, time_words
from stenofarm.timebase import to_seconds
from tests.support import media


def attention_on(seconds, *stretches):
    """One head, with a row for each (start, end), over a faint noise."""
    attention = np.random.default_rng(0).uniform(0, 1e-4, (1, len(stretches), seconds * 50))
    for row, (start, end) in enumerate(stretches):
        attention[0, row, round(start * 50) : round(end * 50)] = 0.1
    return attention.astype(np.float32)


def words(count, text="word"):
    return [(text, range(row, row + 1)) for row in range(1, count + 1)]


def seconds_of(spans):
    return [to_seconds(edge) for span in spans for edge in (span.start, span.end)]


@pytest.mark.parametrize("seed", range(10))
def test_dtw_finds_what_trying_every_path_finds(seed):
    similarity = np.random.default_rng(seed).random((4, 11), np.float32)

    def total(edges):
        return sum(row[a:b].sum() for row, (a, b) in zip(similarity, pairwise(edges), strict=True))

    paths = [[0, *inner, 11] for inner in combinations(range(1, 11), 3)]
    assert dtw(similarity).tolist() == max(paths, key=total)


def test_words_are_trimmed_to_their_sound():
    sound, quiet = media.noise(0.5, level=5000), media.silence(0.5)
    samples = to_floats(media.join(quiet, sound, quiet, sound, sound, quiet))
    attention = attention_on(3, (0, 0.3), (0.3, 1.2), (1.2, 2), (2, 2.7), (2.7, 3))
    spans = time_words(attention, words(3), samples, offset=0)
    assert seconds_of(spans) == pytest.approx([0.5, 1, 1.5, 2, 2, 2.5], abs=0.011)


def test_no_word_stretches_over_sound_that_the_model_skipped():
    attention = attention_on(10, (0, 0.1), (0.1, 0.5), (9.5, 9.9), (9.9, 10))
    spans = time_words(attention, words(2), to_floats(media.noise(10)), offset=0)
    assert to_seconds(spans[0].end) < 1.5
    assert to_seconds(spans[1].start) > 8.5


@pytest.mark.parametrize("seed", range(30))
def test_any_attention_gives_ordered_times_inside_the_chunk(seed):
    chance = np.random.default_rng(seed)
    samples = to_floats(media.speech()[: int(10 ** chance.uniform(1, 5.1))])
    count = int(chance.integers(1, 40))
    attention = chance.random((2, count + 2, -(-len(samples) // 320)), np.float32) ** 20
    texts = chance.choice(["so", "4242", "7", "H-E-N"], count)
    rows = [(text, range(row, row + 1)) for row, text in enumerate(texts, 1)]
    spans = time_words(attention, rows, samples, offset=int(chance.integers(-800, 800)))
    edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(samples)]
    assert len(spans) == count
    assert edges == sorted(edges)


def test_no_plain_word_spans_a_pause():
    sound = media.noise(0.5, level=5000)
    samples = to_floats(media.join(sound, sound, media.silence(0.4), sound))
    attention = attention_on(2, (0, 0.02), (0.02, 0.6), (1.4, 1.8), (1.88, 1.9))[..., :95]
    attention[0, 2, 30:70] = 0.01
    spans = time_words(attention, words(2), samples, offset=0)
    assert to_seconds(spans[1].start) == pytest.approx(1.4, abs=0.02)


@pytest.mark.parametrize("text", ["415-555-0198", "H-E-N", "IBM", "$12", "jo.li@example.org"])
def test_a_word_of_several_parts_spans_the_pauses_between_them(text):
    group = media.join(media.noise(0.8, level=5000), media.silence(1.2))
    samples = to_floats(media.join(media.silence(1), group, group, group))
    attention = attention_on(7, (0, 1), (1, 1.8), (3, 3.8), (5, 5.8), (5.8, 7))
    spans = time_words(attention, [(text, range(1, 4))], samples, offset=0)
    assert seconds_of(spans) == pytest.approx([1, 5.8], abs=0.011)


@pytest.mark.parametrize("text", ["25", "415-555-0198", "well-known"])
def test_a_word_of_several_parts_does_not_stretch_over_a_skipped_clause(text):
    clause, pause = media.noise(1.4, level=5000), media.silence(1)
    samples = to_floats(media.join(clause, pause, media.noise(0.6, level=5000), pause))
    attention = attention_on(4, (0, 0.02), (2.4, 3), (3, 4))
    attention[0, 1, 1:70] = 0.01
    spans = time_words(attention, words(1, text), samples, offset=0)
    assert seconds_of(spans) == pytest.approx([2.4, 3], abs=0.011)


def test_a_digit_takes_the_sound_that_went_to_the_comma_before_it():
    digit = media.join(media.noise(0.4, level=5000), media.silence(0.6))
    attention = attention_on(2, (0, 0.02), (0.02, 0.4), (0.4, 1.38), (1.38, 1.42), (1.42, 2))
    rows = [("6,", range(1, 2)), ("9", range(3, 4))]
    spans = time_words(attention, rows, to_floats(media.join(digit, digit)), offset=0)
    assert seconds_of(spans) == pytest.approx([0, 0.4, 1, 1.4], abs=0.03)


@pytest.mark.parametrize(
    ("word", "parts"),
    [
        (" don't", "don't"),
        (" $12.", "$ 1 2"),
        (" H-E-N,", "h e n"),
        (" IBM", "i b m"),
        (" 5mg", "5 mg"),
        (" well-known", "well known"),
        (" नमस्ते", "नमसत"),
        ("我们", "我们"),
        (" ...", "..."),
    ],
)
def test_the_parts_of_a_word(word, parts):
    assert spoken_parts(word) == parts.split()
