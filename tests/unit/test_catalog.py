from dataclasses import replace

import pytest
from langcodes import Language

from stenofarm.catalog.languages import LANGUAGES, chinese_locale
from stenofarm.catalog.models import (
    MODELS,
    NER_MODEL,
    QWEN3_ALIGNER,
    REVISIONS,
    canonical_language,
    canonical_model,
    require_supported,
)
from stenofarm.errors import FarmError
from stenofarm.options import JobOptions


@pytest.mark.parametrize(
    ("given", "canonical"),
    [
        ("whisper-small", "whisper-small"),
        (" Whisper-Small ", "whisper-small"),
        ("Qwen/Qwen3-ASR-1.7B", "qwen3-asr-1.7b"),
        ("openai/whisper-large-v3", "whisper-large-v3"),
        ("Someone/whisper-small.en", "Someone/whisper-small.en"),
        ("openai/whisper-small@main", "whisper-small@main"),
        (f"whisper-small@{REVISIONS['openai/whisper-small']}", "whisper-small"),
        ("Someone/tuned@v1.2", "Someone/tuned@v1.2"),
        ("/models/mine@2", "/models/mine@2"),
        ("//models/old/../mine/", "/models/mine"),
    ],
)
def test_a_model_has_one_spelling(given, canonical):
    assert canonical_model(given) == canonical
    assert canonical_model(canonical) == canonical


@pytest.mark.parametrize(
    "name", ["", "small", "./mine", "../mine", "a/b/c", "a b/c", "/a\0b", "a/b@", "a/b@../c", "@v1"]
)
def test_an_unknown_model_is_refused_with_the_choices(name):
    with pytest.raises(FarmError) as refusal:
        canonical_model(name)
    assert refusal.value.code == "unknown_model"
    assert all(choice in refusal.value.message for choice in MODELS)


def test_every_model_in_the_catalogue_is_pinned():
    assert set(REVISIONS) == {
        *(each.repository for each in MODELS.values()),
        QWEN3_ALIGNER,
        NER_MODEL,
    }


def test_qwen_is_refused_a_language_that_it_lacks():
    assert canonical_language("qwen3-asr-0.6b", "Filipino") == "tl"
    with pytest.raises(FarmError, match="Whisper"):
        canonical_language("qwen3-asr-0.6b", "Welsh")


@pytest.mark.parametrize(
    ("given", "code"),
    [
        *((spelling, "en") for spelling in ("en", "EN", "en-US", "en_us", "English")),
        ("zh-Hans-CN", "zh"),
        ("Chinese, Traditional", "zh"),
        ("Haitian Creole", "ht"),
        ("nb-NO", "no"),
        *((spelling, "de") for spelling in ("ger", "deu", "gsw", "gsw-CH", "de_AT.UTF-8")),
        *((spelling, "zh") for spelling in ("chi", "zho", "cmn", "zh-cmn-Hant-TW")),
        *(("dut", "nl"), ("cze", "cs"), ("nob", "no"), ("nno", "nn"), ("tgl", "tl")),
        *(("jav", "jw"), ("iw", "he"), ("arz", "ar"), ("pes", "fa"), ("es-419", "es")),
        *((spelling, None) for spelling in ("und", "UND", "und-Latn", "mul", " Auto")),
    ],
)
def test_a_language_has_one_spelling(given, code):
    assert canonical_language("whisper-tiny", given) == code


def test_every_language_is_known_by_its_three_letter_codes_and_its_name():
    for code, name in LANGUAGES.items():
        tag = Language.get(code)
        for given in (code, name, tag.to_alpha3("T"), tag.to_alpha3("B"), f"{code}-001"):
            assert canonical_language("whisper-large-v3", given) == code


@pytest.mark.parametrize(
    ("locale", "tags"),
    [
        ("zh-TW", ["zh-TW", "zh_tw", "zh-Hant", "cmn-Hant", "chi-TW", "Chinese (Traditional)"]),
        ("zh-HK", ["zh-HK", "zh-MO", "zh-Hant-HK", "yue-HK", "zh_HK.UTF-8"]),
        ("zh-CN", ["zh-CN", "zh-SG", "zh-Hans", "zh-Hans-HK"]),
        (None, ["zh", "Chinese", "zho", "yue", "en-HK", "und-TW", "auto", ""]),
    ],
)
def test_a_chinese_tag_says_whose_characters_are_wanted(locale, tags):
    assert [chinese_locale(tag) for tag in tags] == [locale] * len(tags)


@pytest.mark.parametrize(
    ("language", "way_out"),
    [
        *((given, "leave the language out") for given in ("Klingon", "tlh", "x-mine", "-", "é")),
        *((given, "as languages") for given in ("en,de", "eng+fra", "English / German", "und;ja")),
        ("", "'en'"),
        ("Englsh", "Did you mean English"),
    ],
)
def test_an_unknown_language_is_refused_with_the_way_out(language, way_out):
    with pytest.raises(FarmError, match=way_out) as refusal:
        canonical_language("whisper-tiny", language)
    assert refusal.value.code == "unknown_language"


def test_cantonese_needs_a_model_that_knows_it():
    assert canonical_language("whisper-large-v3-turbo", "Cantonese") == "yue"
    with pytest.raises(FarmError, match="whisper-large-v3"):
        canonical_language("whisper-small", "yue")


def test_verbatim_is_refused_where_it_would_change_nothing():
    require_supported("whisper-base", JobOptions(verbatim=True, languages=["en", "zh"]), {})
    with pytest.raises(FarmError, match="name a Whisper model"):
        require_supported("qwen3-asr-0.6b", JobOptions(verbatim=True), {})
    with pytest.raises(FarmError, match="For Swedish"):
        require_supported("whisper-base", JobOptions(verbatim=True, languages=["en", "sv"]), {})


def test_an_option_is_refused_if_the_models_workers_say_that_it_is_unsupported():
    can = replace(MODELS["whisper-base"].capabilities, unsupported_options=frozenset({"prompt"}))
    require_supported("/srv/asr", JobOptions(hotwords=["river"]), {"/srv/asr": can})
    require_supported("/srv/other", JobOptions(prompt="Hello."), {"/srv/asr": can})
    with pytest.raises(FarmError, match="prompt: /srv/asr cannot honour it"):
        require_supported("/srv/asr", JobOptions(prompt="Hello."), {"/srv/asr": can})
