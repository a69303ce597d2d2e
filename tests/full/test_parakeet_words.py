"""The published Parakeet's words, times, hotwords and suppression, on the Rust engine."""

import numpy as np
import pytest

from stenofarm.catalog.models import PARAKEET
from stenofarm.filters import NamedFilter
from stenofarm.speech import selfcheck
from stenofarm.speech.families.parakeet.checkpoint import ParakeetCheckpoint
from stenofarm.speech.family import DecodeRequest
from stenofarm.speech.loading import Loader, ModelConfig, locate_checkpoint
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.runtimes.rust import RustRuntime
from stenofarm.speech.sample import SAMPLE_PAUSES, SAMPLE_TIMES, read_sample
from stenofarm.timebase import SAMPLE_RATE, to_samples

SAMPLE = read_sample()
# The model writes "today" as one word or two, as its training text did.
LATER_SENTENCES = "We walked along the river and talked about the weather. Please call your mother"


@pytest.fixture(scope="module")
def loaded():
    loader = Loader(ModelConfig(PARAKEET.name), RustRuntime())
    return loader.load(), loader


@pytest.fixture(scope="module")
def words_of(loaded):
    def words_of(samples=SAMPLE, **options):
        return (
            loaded[0].decode([DecodeRequest(samples, RecognitionOptions("en", **options))])[0].words
        )

    return words_of


def text_of(words):
    return "".join(word.text for word in words)


def test_a_copy_in_a_folder_is_recognised_by_its_weights(tmp_path):
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / name).symlink_to(locate_checkpoint(PARAKEET.name) / name)
    checkpoint = ParakeetCheckpoint(tmp_path, str(tmp_path))
    assert checkpoint.capabilities == PARAKEET.capabilities
    assert checkpoint.times_words


def test_it_passes_the_self_check(loaded):
    assert selfcheck.check(*loaded) == "gets the sample's words and times right"


@pytest.mark.parametrize("pause", [0, 7])
def test_its_times_are_close_to_whispers_also_after_a_long_pause(words_of, pause):
    first, rest = np.split(SAMPLE, [to_samples(SAMPLE_PAUSES[0])])
    words = words_of(np.concatenate([first, np.zeros(to_samples(pause), np.float32), rest]))[-18:]
    assert LATER_SENTENCES in text_of(words)
    times = np.array([(word.start, word.end) for word in words]) / SAMPLE_RATE
    assert np.abs(times - pause - SAMPLE_TIMES[-18:]).mean() < 0.05


def test_a_hotword_is_written_only_where_it_may_have_been_said(words_of):
    plain = text_of(words_of())
    assert text_of(words_of(hotwords=("Cosette", "Fauchelevent", "401k", "IT"))) == plain
    assert text_of(words_of(hotwords=("today", "Cosette"))) == plain.replace("to day", "today")


def test_a_strong_boost_overrules_the_model(words_of):
    boost = NamedFilter("boost", {"phrases": ["the whether"], "strength": 3})
    assert "about the whether" in text_of(words_of(logits_filters=(boost,)))


def test_suppression_changes_only_the_phrases(words_of):
    plain = [word.text for word in words_of()]
    phrases = {"phrases": ["weather", "walk", "your mother"]}
    words = [word.text for word in words_of(logits_filters=(NamedFilter("suppress", phrases),))]
    changed = [old for old, new in zip(plain, words, strict=True) if old != new]
    assert changed == [" weather.", " mother"]


def test_left_context_gets_no_words_and_moves_no_time(loaded):
    cut = to_samples(SAMPLE_PAUSES[1])
    request = DecodeRequest(SAMPLE[cut:], RecognitionOptions("en"), left_context=SAMPLE[:cut])
    words = loaded[0].decode([request])[0].words
    assert text_of(words).lower().strip(" .") == "please call your mother when you get home"
    times = np.array([(word.start, word.end) for word in words]) + cut
    assert np.abs(times / SAMPLE_RATE - SAMPLE_TIMES[-8:]).mean() < 0.05
