"""A retry adds nothing that the words beside its hole have, unless it was really said again."""

import pytest

from stenofarm.speech.guards.missed_speech import drop_duplicates
from stenofarm.timebase import to_samples, to_seconds
from stenofarm.transcript.chunks import ChunkWord


class AllSpeech:
    def speech_length(self, span):
        return span.length


def words(text, start, end):
    """They share the time equally."""
    texts = text.split()
    edges = [to_samples(start + (end - start) * n / len(texts)) for n in range(len(texts) + 1)]
    return [
        ChunkWord(text=f" {each}", start=edges[n], end=edges[n + 1], logprob=0)
        for n, each in enumerate(texts)
    ]


def merged(kept, retry):
    before, after = (kept, []) if kept[0].start < retry[0].start else ([], kept)
    return [word for part in drop_duplicates(AllSpeech(), before, retry, after) for word in part]


def text_of(words):
    return "".join(word.text for word in words).strip()


@pytest.mark.parametrize(
    ("kept", "retry", "text"),
    [
        (("415-555-0198.", 4, 5.6), ("415-555", 0.5, 3.4), "415-555-0198."),
        (("415-555-0198.", 4, 5.6), ("four one five, five five five", 0.5, 3.4), "415-555-0198."),
        (("415-555-0198.", 4, 5.6), ("416 555", 0.5, 3.4), "415-555-0198."),
        (("415-555-0198.", 4, 5.6), ("Call 415.", 0, 2), "Call 415-555-0198."),
        (("415-555-0198.", 0, 1.2), ("555-0198. Thanks.", 2, 7), "415-555-0198. Thanks."),
        (("1234-5678", 0, 1.6), ("5678-9012", 2, 5.2), "1234-5678 9012"),
        (("5678-9012", 4, 5.6), ("1234-5678", 0, 3.2), "1234 5678-9012"),
        (("H-E-N-D-R-I-C-K-S.", 0, 1.3), ("C K S", 4, 5.5), "H-E-N-D-R-I-C-K-S."),
        (("Hendricks.", 4, 5.5), ("H-E-N. D-R-I.", 0, 3), "Hendricks."),
        (("is $12.", 0, 1), ("dollars", 1.5, 2), "is $12."),
        (("$25.50", 0, 0.8), ("dollars and fifty cents please", 1.2, 3), "$25.50 please"),
        (("$25", 2, 2.4), ("It's twenty five", 0, 1.5), "It's $25"),
        (("$300", 0, 0.3), ("three hundred dollars", 0.6, 1.6), "$300"),
        (("5mg", 0, 0.5), ("milligrams daily", 0.6, 1.6), "5mg daily"),
        (("4821-5530-7264", 0, 4), ("64", 4.5, 5.3), "4821-5530-7264"),
        (("40%", 0, 0.6), ("percent of them", 1, 2), "40% of them"),
        (("in the", 0, 0.5), ("the garden", 0.5, 1.5), "in the garden"),
    ],
)
def test_what_the_text_has_is_not_added(kept, retry, text):
    assert text_of(merged(words(*kept), words(*retry))) == text


@pytest.mark.parametrize(
    ("kept", "retry"),
    [
        (("4242", 0, 1.8), ("4242", 2.1, 3.9)),
        (("4242-4242-4242", 0, 5.4), ("4, 2, 4, 2", 6, 7.8)),
        (("1234", 0, 1.6), ("1235", 2, 3.6)),
        (("I used to smoke,", 0, 1), ("I used to smoke ten a day", 1.2, 3)),
        (("No.", 0, 0.4), ("No.", 1.2, 1.6)),
        (("a banana", 0, 0.8), ("a lot", 0.8, 1.4)),
        (("4821-5530-7264.", 0, 4.8), ("4-9-3-7", 6, 7.7)),
        (("4821-5530-7264", 0, 4.8), ("7268", 6, 8)),
        (("4821", 0, 1.6), ("2137", 2.2, 4.4)),
        (("4821", 0, 2), ("1, 9, 3, 7", 2.25, 4.2)),
        (("He scored 20", 0, 1), ("Oh, that is good", 4, 6)),
        (("in the area", 0, 1), ("A B C", 2, 3.5)),
        (("No.", 0, 0.15), ("No, I never said that.", 5, 7)),
        (("I paid $12.", 0, 1.2), ("Dollars are cheap now.", 2, 4)),
        (("12", 0, 0.5), ("dollars", 1, 1.5)),
        (("$12.", 0, 1), ("And then we left.", 1.5, 3)),
        (("example.org", 0, 1), ("Point taken.", 1.5, 3)),
    ],
)
def test_what_was_said_again_or_is_new_stays(kept, retry):
    assert merged(words(*kept), words(*retry)) == words(*kept) + words(*retry)


def test_a_unit_before_a_number_is_not_its_own():
    assert text_of(merged(words("£5", 3, 3.6), words("ten pounds", 1, 2.8))) == "ten pounds £5"


def test_a_number_takes_over_the_time_of_its_duplicate():
    [number] = merged(words("415-555-0198", 4, 5.6), words("415 555", 0.5, 3.4))
    assert (to_seconds(number.start), to_seconds(number.end)) == (0.5, 5.6)


def test_words_that_had_no_time_move_to_their_duplicate():
    assert merged(words("Thank you.", 0, 0.04), words("thank you", 5, 6)) == words(
        "Thank you.", 5, 6
    )
