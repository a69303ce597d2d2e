"""The tables that boost and suppress phrases, on Whisper's real vocabulary and no model."""

import math
import random
import re
from itertools import pairwise

import pytest

from stenofarm.speech.generation.biasing import CONTINUATION_BIAS, START_BIAS, boost_table
from stenofarm.speech.generation.suppression import Suppressor
from stenofarm.speech.tokenizer import Vocabulary

SUPPRESSED = ("train", "Thank you!", "Zoë", "谢谢", "龘", "iPhone", "don't")


@pytest.fixture(scope="module")
def vocabulary(tiny_folder):
    return Vocabulary(tiny_folder)


@pytest.fixture(scope="module")
def suppressed(vocabulary):
    return Suppressor(vocabulary, SUPPRESSED).table


def biases(table, tokens):
    return [table.after(tokens[:place]).bias(token) for place, token in enumerate(tokens)]


def split_anyhow(vocabulary, text, rng):
    cuts = sorted({0, len(text), *rng.choices(range(len(text)), k=rng.randrange(6))})
    return [t for a, b in pairwise(cuts) for t in vocabulary.encode(text[a:b])]


@pytest.mark.parametrize(
    "text",
    [
        *(" the train.", "Train", " TRAIN", ' a "train"', " night-train", " the train's"),
        *(" thank you", " Thank, you", " thank thank YOU.", " ZOË", " I don’t", " Don't"),
        *("谢谢", "非常谢谢大家", " 谢谢", "好龘", "我用iPhone。"),
    ],
    ids=ascii,
)
def test_a_phrase_cannot_be_written_however_it_is_cased_or_split(vocabulary, suppressed, text):
    rng = random.Random(0)
    for _ in range(30):
        tokens = split_anyhow(vocabulary, text, rng)
        assert vocabulary.decode(tokens) == text
        assert -math.inf in biases(suppressed, tokens), list(map(vocabulary.label, tokens))


@pytest.mark.parametrize(
    "text",
    [" training to restrain a strain", " thank them, and you", " thank your Zoe", "感谢你的谢意"],
    ids=ascii,
)
def test_other_words_are_left_alone(vocabulary, suppressed, text):
    assert set(biases(suppressed, vocabulary.encode(text))) == {0}


def test_the_first_token_that_is_forbidden_is_where_a_search_finds_a_phrase(vocabulary):
    table, rng = Suppressor(vocabulary, ["ab", "b a b", "aab a"]).table, random.Random(1)
    phrases = re.compile(r"\b(ab|b\W+a\W+b|aab\W+a)\b", re.IGNORECASE)
    for _ in range(300):
        text = "".join(rng.choices(["a", "b", "A", " a", " b", ",a", ", b"], k=10))
        tokens = split_anyhow(vocabulary, text, rng)
        for place, bias in enumerate(biases(table, tokens)):
            is_found = bool(phrases.search(vocabulary.decode(tokens[: place + 1])))
            assert (bias == -math.inf) == is_found, list(map(vocabulary.label, tokens))
            if is_found:
                break


@pytest.mark.parametrize(
    ("phrase", "before", "written"),
    [
        ("Fauchelevent", " said", " Fauchelevent"),
        ("Fauchelevent", "", "Fauchelevent"),
        ("kubectl apply", " Yes.", " Kubectl apply"),
        ("Zoe\u0308", " said", " Zoë"),
        ("郭沫若", "他是", "郭沫若"),
    ],
    ids=ascii,
)
def test_a_boosted_phrase_gets_a_nudge_and_then_a_push(vocabulary, phrase, before, written):
    table = boost_table(vocabulary, [phrase, "Faulkner"], 2).after(vocabulary.encode(before))
    first, *rest = biases(table, vocabulary.encode(written))
    assert (first, set(rest)) == (2 * START_BIAS, {2 * CONTINUATION_BIAS})


def test_a_boost_helps_nothing_but_its_phrases(vocabulary):
    table, name = boost_table(vocabulary, ["Fauchelevent"], 1), vocabulary.encode(" Fauchelevent")
    said = table.after(vocabulary.encode(" said"))
    assert set(biases(said, name[1:])) == {0}
    # In the middle of a word.
    assert biases(said, vocabulary.encode("Fauchelevent"))[0] == 0
    # Straight after itself, as in a loop.
    for between, bias in (("", 0), (",", 0), (" and", START_BIAS)):
        assert table.after(name + vocabulary.encode(between)).bias(name[0]) == bias


def test_a_report_shows_split_characters_and_controls(vocabulary):
    assert "".join(map(vocabulary.label, vocabulary.encode("é龘"))) == r"é\xe9\xbe\x98"
    assert vocabulary.label(vocabulary.controls["<|endoftext|>"]) == "<|endoftext|>"
