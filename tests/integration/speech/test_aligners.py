from itertools import combinations_with_replacement, pairwise
from unittest.mock import Mock

import numpy as np
import pytest

from stenofarm.errors import FarmError
from stenofarm.speech import aligners
from stenofarm.speech.aligners import FallbackAligner, Utterance, make_spans_monotonic
from stenofarm.speech.families.qwen3.aligner import ForcedAligner, monotonic_argmax, units_of
from stenofarm.speech.families.qwen3.checkpoint import Qwen3AlignerCheckpoint
from stenofarm.speech.families.whisper.checkpoint import WhisperCheckpoint
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.runtimes.rust import RustRuntime
from stenofarm.speech.sample import read_sample
from stenofarm.timebase import Span, to_samples
from tests.support.qwen3 import TINY, write_aligner


def assert_sound(spans, length):
    assert all(0 <= span.start < span.end <= length for span in spans)
    assert all(a.end <= b.start for a, b in pairwise(spans))


@pytest.mark.parametrize(
    ("word", "language", "units"),
    [
        (" $43,000.", "en", ["43000"]),
        (" It's", "en", ["It's"]),
        (" cafe\u0301,", "fr", ["café"]),
        ("用iPhone吗？", "zh", ["用", "iPhone", "吗"]),
        ("天気です。", "ja", ["天気です"]),
        (" 여러분!", "ko", ["여러분"]),
        (" \u0301", "en", ["\u0301"]),
    ],
)
def test_units(word, language, units):
    assert units_of(word, language) == units


def test_the_search_finds_the_best_rising_classes():
    random = np.random.default_rng(0)
    for _ in range(50):
        logits = random.normal(size=(4, 5)).astype(np.float32)
        rising = combinations_with_replacement(range(5), 4)
        best = max(rising, key=lambda classes: logits[range(4), classes].sum())
        assert monotonic_argmax(logits) == list(best)


def test_any_spans_are_put_in_order_and_sound_ones_stay():
    random = np.random.default_rng(0)
    for _ in range(200):
        length = int(random.integers(100, 50_000))
        spans = [Span(*pair) for pair in random.integers(0, 2 * length, (20, 2)).tolist()]
        ordered = make_spans_monotonic(spans, length)
        assert_sound(ordered, length)
        assert make_spans_monotonic(ordered, length) == ordered


def test_a_word_spans_its_units_classes(tmp_path):
    class Sure:
        def open(self, chunks):
            return chunks

        def classify(self, requests):
            return [np.eye(5000, dtype=np.float32)[[1, 3, 3, 5, 8, 10, 10, 10]]]

    timer = ForcedAligner(Sure(), write_aligner(tmp_path), "it", TINY.context)
    (spans,) = timer.time([Utterance(read_sample(), ["你好，", "OK", "吗"], "zh")])
    milliseconds = [(span.start // 16, span.end // 16) for span in spans]
    assert milliseconds == [(80, 400), (640, 800), (800, 840)]


@pytest.mark.parametrize("words", [["哈哈哈哈"] * 450, ["哈" * 1800]], ids=len)
def test_a_loop_beyond_the_aligners_context_is_still_timed(tmp_path, words):
    timer = Qwen3AlignerCheckpoint(write_aligner(tmp_path), "it").load_aligner(RustRuntime())
    longest = np.resize(read_sample(), to_samples(30))
    (spans,) = timer.time([Utterance(longest, words, "zh")])
    assert len(spans) == len(words)
    assert_sound(spans, len(longest))


class Fixed:
    def __init__(self, end):
        self._span = Span(0, end)

    def time(self, utterances):
        return [[self._span] for _ in utterances]


@pytest.mark.parametrize(("wait", "ends"), [(600, [1, 1]), (0, [1, 2])])
def test_the_aligner_stands_in_until_the_other_timer_can_be_had(monkeypatch, caplog, wait, ends):
    monkeypatch.setattr(aligners, "_RELOAD_SECONDS", wait)
    load = Mock(side_effect=[FarmError("model_unavailable", "No network."), Fixed(2)])
    timer, dutch = FallbackAligner(Fixed(1), ["en"], load), Utterance(read_sample(), ["Ja."], "nl")
    assert [timer.time([dutch])[0][0].end for _ in ends] == ends
    assert "STENOFARM_TIMING_MODEL. No network." in caplog.text


@pytest.fixture(scope="module")
def whisper_timer(tiny_folder):
    return WhisperCheckpoint(tiny_folder, "whisper-tiny").load_timing_model(RustRuntime())


def test_whisper_times_given_text_as_it_times_its_own(tiny, whisper_timer):
    own = tiny.transcribe([read_sample()], RecognitionOptions("en"))[0].words
    (spans,) = whisper_timer.time([Utterance(read_sample(), [word.text for word in own], "en")])
    assert spans == [Span(word.start, word.end) for word in own]


@pytest.mark.parametrize("count", [90, 500])
def test_text_beyond_whispers_context_is_still_timed(whisper_timer, count):
    (spans,) = whisper_timer.time([Utterance(read_sample(), [" नमस्ते,"] * count, "hi")])
    assert len(spans) == count
    assert_sound(spans, len(read_sample()))
