"""Filters, phrases and token reports, as a library user asks for them."""

import math

import numpy as np
import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.errors import FarmError
from stenofarm.filters import NamedFilter
from stenofarm.filters.registry import check_filters
from stenofarm.speech.backend import GenerateRequest
from stenofarm.speech.backends.rust import RustBackend
from stenofarm.speech.families.whisper.settings import WhisperSettings
from stenofarm.speech.family import DecodeRequest
from stenofarm.speech.generation.generator import TokenGenerator
from stenofarm.speech.loading import Loader, ModelConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.runtimes.rust import RustRuntime
from stenofarm.speech.sample import SAMPLE_TEXT, read_sample
from tests.support import filters, media
from tests.support.qwen3 import write_aligner, write_recogniser


def suppress(*phrases):
    return NamedFilter("suppress", {"phrases": phrases})


@pytest.fixture(scope="module")
def settings(tiny_folder):
    return WhisperSettings.read(tiny_folder, "whisper-tiny")


@pytest.fixture(scope="module")
def decode(tiny_folder, settings):
    """Decodes the sample, which is encoded only once."""
    backend = RustBackend(tiny_folder)
    generator = TokenGenerator(backend, settings.vocabulary)
    (clip,) = backend.open([read_sample()])
    asked = GenerateRequest(clip, settings.task_prompt("en"), 60, [settings.end], settings.suppress)

    def decode(*logits_filters):
        options = RecognitionOptions(logits_filters=logits_filters)
        (generated,) = generator.generate([asked], [DecodeRequest(read_sample(), options)])
        assert (generated.finish_reason, len(generated.logprobs)) == ("stop", len(generated.tokens))
        return settings.vocabulary.decode(generated.tokens).strip()

    return decode


@pytest.fixture
def installed(tmp_path, monkeypatch):
    filters.install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_suppressed_phrases_go_and_the_rest_stays(decode):
    words = media.plain_words(decode(suppress("RIVER"), suppress("your mother", "rain")))
    assert not {"river", "mother"} & set(words)
    assert (words[:7], words[-4:]) == (media.SAMPLE_WORDS[:7], media.SAMPLE_WORDS[-4:])


def test_a_word_that_only_begins_with_a_suppressed_one_stays(decode, settings):
    vocabulary = settings.vocabulary
    assert vocabulary.encode(" trainload")[:-1] == vocabulary.encode(" train")

    def carry_on(tokens, logits):
        if vocabulary.decode(tokens) == " The morning train":
            logits[vocabulary.encode("load")] += 100

    assert "train" not in media.plain_words(decode(suppress("train")))
    longer = SAMPLE_TEXT.replace("train", "trainload")
    assert decode(suppress("train"), carry_on) == longer
    assert "trainload" not in decode(suppress("train", "trainload"), carry_on)


def test_a_boost_changes_the_spelling_by_its_strength(decode):
    def boosted(strength):
        return decode(NamedFilter("boost", {"phrases": ["the whether"], "strength": strength}))

    assert boosted(0.1) == SAMPLE_TEXT
    assert boosted(2) == SAMPLE_TEXT.replace("weather", "whether")


def test_hotwords_are_not_written_over_other_speech_or_noise(tiny):
    names = tuple(f"{a}{b}" for a in "BDFGKLMNPRSTVWZ" for b in ("orvath", "ellany", "ubrick"))
    options = RecognitionOptions("en", hotwords=names + tuple(f"{name}son" for name in names))
    speech, noise = tiny.transcribe([read_sample(), to_floats(media.noise(5, level=3000))], options)
    assert media.plain_words("".join(word.text for word in speech.words)) == media.SAMPLE_WORDS
    assert noise.words == []


@pytest.mark.parametrize("count", [None, 0, 3])
def test_words_carry_their_tokens_if_asked(tiny, count):
    options = RecognitionOptions("en", top_logprobs=count, logits_filters=(suppress("Paris"),))
    (result,) = tiny.transcribe([read_sample()], options)
    assert "".join(word.text for word in result.words).strip() == SAMPLE_TEXT
    for word in result.words:
        if count is None:
            assert word.tokens is None
            continue
        assert "".join(token.token for token in word.tokens) == word.text
        assert word.tokens[0].logprob == word.logprob
        for token in word.tokens:
            assert len(token.alternatives) == count
            assert [each.id for each in token.alternatives[:1]] == [token.id][:count]
            assert sum(math.exp(each.logprob) for each in token.alternatives) < 1.001


def test_qwen3_takes_filters_and_reports_tokens_too(tmp_path):
    folder = write_recogniser(tmp_path / "model", says="你好，我用iPhone。", language="Chinese")
    aligner = write_aligner(tmp_path / "aligner")
    family, seen = Loader(ModelConfig(str(folder), str(aligner)), RustRuntime()).load(), []
    asked = [
        RecognitionOptions(
            top_logprobs=1, logits_filters=(lambda generated, _: seen.append(generated),)
        ),
        RecognitionOptions(logits_filters=(suppress("IPHONE"),)),
    ]
    plain, cut = (
        each.words for each in family.decode([DecodeRequest(read_sample(), o) for o in asked])
    )
    assert [token.id for word in plain for token in word.tokens] == seen[-1]
    text = "".join(word.text for word in cut)
    assert text.startswith("你好，我用")
    assert "iphone" not in text.lower()


@pytest.mark.usefixtures("installed")
def test_filters_run_in_the_order_given(decode):
    def forbid_what_is_forced(_, logits):
        logits[np.isposinf(logits)] = -np.inf

    dictate = NamedFilter("dictate", {"text": " A"})
    assert decode(forbid_what_is_forced, dictate).startswith("A morning")
    assert decode(dictate, forbid_what_is_forced) == SAMPLE_TEXT


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize(
    ("name", "arguments", "code", "cause"),
    [
        ("os:system", {}, "unknown_filter", "Choose from boost, dictate"),
        ("dictate", {"txt": "A"}, "invalid_option", "text"),
        ("dictate", {"text": 5}, "filter_failed", "TypeError"),
        ("nothing", {}, "filter_failed", "not callable"),
        ("missing", {}, "filter_failed", "AttributeError"),
    ],
)
def test_a_filter_that_cannot_be_made_says_why(decode, name, arguments, code, cause):
    with pytest.raises(FarmError, match=cause) as refusal:
        decode(NamedFilter(name, arguments))
    assert refusal.value.code == code


@pytest.mark.parametrize(
    "arguments",
    [{}, {"phrases": "um"}, {"phrases": ["..."]}, {"phrases": [1]}, {"phrases": [], "words": []}]
    + [{"phrases": ["um"], "strength": strength} for strength in (0, 11, math.nan)],
    ids=str,
)
def test_a_shipped_filters_bad_arguments_are_refused_without_any_worker(arguments):
    with pytest.raises(FarmError, match="It takes phrases and strength") as refusal:
        check_filters([NamedFilter("boost", arguments)], [])
    assert refusal.value.code == "invalid_option"


def test_a_name_is_refused_only_when_it_is_known_that_no_worker_has_it():
    check_filters([NamedFilter("theirs")], [])
    check_filters([NamedFilter("theirs")], [[], ["theirs"]])
    with pytest.raises(FarmError, match="Choose from boost, other, suppress"):
        check_filters([NamedFilter("theirs")], [[], ["other"]])
