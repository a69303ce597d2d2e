from dataclasses import replace

import pytest

from stenofarm.catalog.auto import (
    Profile,
    able,
    best_for,
    best_language_detector,
    best_whatever_the_language,
)
from stenofarm.catalog.models import LANGUAGES, MODELS, QWEN3_LANGUAGES


def whisper(name, languages=LANGUAGES):
    return Profile(name, "whisper", frozenset(languages), name if name in MODELS else None, True)


def qwen3(name):
    return Profile(name, "qwen3", frozenset(QWEN3_LANGUAGES), name)


TURBO = replace(whisper("whisper-large-v3-turbo"), translates=False)
SMALL = whisper("whisper-small")
BIG_QWEN3, SMALL_QWEN3 = qwen3("qwen3-asr-1.7b"), qwen3("qwen3-asr-0.6b")


@pytest.mark.parametrize(
    ("language", "served", "best"),
    [
        ("zh", [TURBO, SMALL_QWEN3], SMALL_QWEN3),
        ("de", [TURBO, SMALL_QWEN3], TURBO),
        ("de", [TURBO, BIG_QWEN3], BIG_QWEN3),
        ("de", [SMALL, SMALL_QWEN3], SMALL_QWEN3),
        ("hu", [TURBO, BIG_QWEN3], TURBO),
        ("hu", [BIG_QWEN3], BIG_QWEN3),
        ("uk", [SMALL, BIG_QWEN3], SMALL),
        ("uk", [BIG_QWEN3], None),
        (None, [SMALL, TURBO], TURBO),
    ],
)
def test_the_best_model_that_knows_the_language_wins(language, served, best):
    assert best_for(language, served) == best_for(language, served[::-1]) == best


def test_a_recording_is_listened_to_only_if_that_could_change_the_choice():
    assert best_whatever_the_language([SMALL, TURBO]) == TURBO
    assert best_whatever_the_language([SMALL, BIG_QWEN3]) is None
    assert best_language_detector([BIG_QWEN3, whisper("tuned/english", ["en"]), SMALL]) == SMALL


def test_content_decides_a_models_rank_and_whether_it_translates():
    turbo, small = replace(TURBO, model="/srv/asr"), replace(SMALL, model="/turbo-disk/asr")
    tuned, french = whisper("/srv/whisper-large-v3"), whisper("tuned/french", ["fr"])
    assert best_for("de", [SMALL, turbo]) == turbo
    assert best_for("de", [tuned, small]) == small
    assert able([turbo, small, french, BIG_QWEN3], "translate", []) == [small]
    big = replace(BIG_QWEN3, model="/srv/qwen")
    assert best_for("de", [TURBO, big]) == big
    assert best_for("de", [big, BIG_QWEN3]) == BIG_QWEN3
