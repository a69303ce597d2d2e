import pytest

from stenofarm.catalog import MODELS, canonical_language, canonical_model
from stenofarm.errors import PermanentError


@pytest.mark.parametrize(
    ("given", "canonical"),
    [
        ("whisper-small", "whisper-small"),
        (" Whisper-Small ", "whisper-small"),
        ("Qwen/Qwen3-ASR-1.7B", "qwen3-asr-1.7b"),
        ("openai/whisper-large-v3", "whisper-large-v3"),
        ("Someone/whisper-small.en", "Someone/whisper-small.en"),
        ("//models/old/../mine/", "/models/mine"),
    ],
)
def test_a_model_has_one_spelling(given, canonical):
    assert canonical_model(given) == canonical
    assert canonical_model(canonical) == canonical


@pytest.mark.parametrize("name", ["", "small", "./mine", "../mine", "a/b/c", "a b/c", "/a\0b"])
def test_an_unknown_model_is_refused_with_the_choices(name):
    with pytest.raises(PermanentError) as refusal:
        canonical_model(name)
    assert refusal.value.code == "unknown_model"
    assert all(choice in refusal.value.message for choice in MODELS)


def test_qwen_is_refused_a_language_that_it_lacks():
    assert canonical_language("qwen3-asr-0.6b", "Filipino") == "tl"
    with pytest.raises(PermanentError, match="Whisper"):
        canonical_language("qwen3-asr-0.6b", "Welsh")


@pytest.mark.parametrize(
    ("given", "code"),
    [
        *((spelling, "en") for spelling in ("en", "EN", "en-US", "en_us", "English")),
        ("zh-Hans-CN", "zh"),
        ("Haitian Creole", "ht"),
        ("nb-NO", "no"),
    ],
)
def test_a_language_has_one_spelling(given, code):
    assert canonical_language("whisper-tiny", given) == code


@pytest.mark.parametrize(
    ("language", "way_out"),
    [("Klingon", "leave the language out"), ("", "'en'"), ("Englsh", "Did you mean English")],
)
def test_an_unknown_language_is_refused_with_the_way_out(language, way_out):
    with pytest.raises(PermanentError, match=way_out) as refusal:
        canonical_language("whisper-tiny", language)
    assert refusal.value.code == "unknown_language"


def test_cantonese_needs_a_model_that_knows_it():
    assert canonical_language("whisper-large-v3-turbo", "Cantonese") == "yue"
    with pytest.raises(PermanentError, match="whisper-large-v3"):
        canonical_language("whisper-small", "yue")
