import pytest

from stenofarm.catalog import LANGUAGES, QWEN3_LANGUAGES
from stenofarm.choice import Profile, best_for, best_listener, best_whatever_the_language


def whisper(name, languages=LANGUAGES):
    return Profile(name, "whisper", frozenset(languages))


def qwen3(name):
    return Profile(name, "qwen3", frozenset(QWEN3_LANGUAGES))


TURBO, SMALL = whisper("whisper-large-v3-turbo"), whisper("whisper-small")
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
    assert best_listener([BIG_QWEN3, whisper("tuned/english", ["en"]), SMALL]) == SMALL
