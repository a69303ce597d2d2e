"""From typed text to changes, and from changes to the corrected transcript."""

import random
from itertools import pairwise

import pytest

from stenofarm.text.replacements import Replacer
from stenofarm.timebase import to_ms
from stenofarm.transcript.corrections.changes import Change, Corrections, apply_changes
from stenofarm.transcript.corrections.edits import respelled_spans, retype
from stenofarm.transcript.corrections.revised import write_revised_json
from stenofarm.transcript.timed_words import segment_words
from stenofarm.transcript.types import Transcript
from tests.support.archive import segment, transcript_json

FOX = [segment(1, "The quick brown fox.", "A"), segment(10, "It ran away.", "B")]
SILENCE = {"start": 2.5, "end": 10, "reason": "no_speech"}


def words_of(segments, changes=()):
    return apply_changes([word for each in segments for word in segment_words(each)], changes)


def revised(segments, changes, labels=None, gaps=(), with_words=True):
    machine = transcript_json(segments, 1000, gaps)
    corrections = Corrections(1, changes, labels or {})
    written = write_revised_json(lambda: [machine], corrections, with_words)
    return Transcript.model_validate_json(b"".join(written))


def typed(segments, *edits, with_words=True, **rest):
    changes = []
    for start, end, text in edits:
        changes += retype(
            words_of(segments, changes), to_ms(start), to_ms(end), text, None, with_words
        )
    return revised(segments, changes, with_words=with_words, **rest)


def timed(transcript):
    return [(w.word, w.start, w.end) for each in transcript.segments for w in each.words]


def test_a_sentence_typed_again_changes_only_the_word_that_differs():
    transcript = typed(FOX, (1, 2.5, "The quick red fox."))
    assert transcript.text == "The quick red fox. It ran away."
    assert [(w.start, w.confidence, w.edited) for w in transcript.segments[0].words] == [
        (1.0, 0.5, False),
        (1.4, 0.5, False),
        (1.8, 1.0, True),
        (2.2, 0.5, False),
    ]
    assert transcript.revision == 1
    assert transcript.segments[1].model_dump() == FOX[1]


@pytest.mark.parametrize(
    ("edit", "expected", "estimated"),
    [
        ((1.4, 1.7, "so fly"), [("so", 1.4, 1.52), ("fly", 1.52, 1.7)], 2),
        ((1.4, 2.1, "sly"), [("sly", 1.4, 2.1)], 0),
        ((1.4, 1.7, "Quick,"), [("Quick,", 1.4, 1.7)], 0),
        # Into the pause between two words, or else into the time of its neighbour.
        ((1.4, 2.1, "quick and brown"), [("and", 1.7, 1.8)], 1),
        ((2.2, 2.5, "tiny fox."), [("tiny", 2.2, 2.35), ("fox.", 2.35, 2.5)], 2),
        ((1.4, 1.7, ""), [], 0),
    ],
)
def test_new_words_take_the_time_of_the_old(edit, expected, estimated):
    transcript = typed(FOX, edit)
    assert [word for word in timed(transcript) if word not in timed(typed(FOX))] == expected
    assert sum(word.estimated for word in transcript.segments[0].words) == estimated
    assert [each.speaker for each in transcript.segments] == ["A", "B"]


def test_missed_speech_is_typed_into_a_gap_and_a_deleted_sentence_leaves_one():
    transcript = typed(FOX, (5, 6, "Look!"), (9, 10, "Then"), gaps=[SILENCE])
    assert [(each.text, each.speaker) for each in transcript.segments] == [
        ("The quick brown fox.", "A"),
        ("Look!", "A"),
        ("Then It ran away.", "B"),
    ]
    assert [(gap.start, gap.end) for gap in transcript.gaps] == [(2.5, 5), (6, 9)]
    emptied = typed(FOX, (10, 12, ""), gaps=[SILENCE])
    assert [(gap.start, gap.end) for gap in emptied.gaps] == [(2.5, 11.1)]


def test_chinese_keeps_its_spacing_and_its_other_words():
    segments = [segment(0, "我们|用|GPU|训练|人工|只能。")]
    transcript = typed(segments, (0, 3, "我们用CPU训练人工智能。"))
    assert transcript.text == "我们用CPU训练人工智能。"
    edited = [word.word for word in transcript.segments[0].words if word.edited]
    assert edited == ["CPU", "智", "能。"]


def test_a_segment_without_word_times_is_edited_whole():
    segments = [segment(1, "The quick brown fox.", with_words=False)]
    (only,) = typed(
        segments, (1, 2.5, "A red fox."), (1.7, 1.8, "A fox."), with_words=False
    ).segments
    assert (only.text, only.words) == ("A fox.", [])


def test_a_spelling_rule_leaves_masks_alone():
    words = words_of([segment(0, "My name is [NAME].")])
    rules = Replacer([{"from": ["name"], "to": "title"}])
    assert list(respelled_spans(words, rules)) == [(550, 550, "title")]


def test_a_spelling_rule_matches_within_one_speakers_run_of_speech():
    lines = (0, "to New", "A"), (0.8, "York New", "B"), (25, "York New York", "B")
    rules = Replacer([{"from": ["new york"], "to": "NYC"}])
    words = words_of([segment(*line) for line in lines])
    assert list(respelled_spans(words, rules)) == [(25_550, 25_950, "NYC")]


def test_a_segment_splits_where_its_speaker_now_changes():
    transcript = revised(FOX, [Change((1800, 2500), speaker="B")], {"B": "Guest"})
    assert [(s.text, s.speaker, s.speaker_named) for s in transcript.segments] == [
        ("The quick", "A", False),
        ("brown fox.", "Guest", True),
        ("It ran away.", "Guest", True),
    ]
    assert {word.speaker for word in transcript.segments[1].words} == {"Guest"}


def test_words_that_take_no_time_are_told_apart():
    segments = [segment(1, "one two three four")]
    for word in segments[0]["words"][1:3]:
        word["start"] = word["end"] = 1.5
    assert typed(segments, (1.5, 1.5, "two tree")).text == "one two tree four"


def test_corrections_survive_the_segments_being_split_by_a_later_diarization():
    before = [segment(1, "Hello there how are you")]
    changes = retype(words_of(before), 1400, 2100, "their who", None)
    after = [segment(1, "Hello there", "A"), segment(1.8, "how are you", "B")]
    assert [(each.speaker, each.text) for each in revised(after, changes).segments] == [
        ("A", "Hello their"),
        ("B", "who are you"),
    ]


@pytest.mark.parametrize("seed", range(60))
def test_any_edits_give_the_typed_text_in_order_and_leave_the_rest_alone(seed):
    chance = random.Random(seed)

    def sentence(least):
        return " ".join(chance.choices(["a", "bb", "ccc.", "Dd,", "e"], k=chance.randint(least, 6)))

    starts = [n * 3 + chance.choice([0, 0.4]) for n in range(8)]
    segments = [segment(at, sentence(1), "A", channel) for at in starts for channel in (0, 1)]
    changes = []
    for _ in range(12):
        channel, start, text = chance.randrange(2), chance.randrange(26_000), sentence(0)
        end = start + chance.choice([0, 300, 1000, 5000])
        before = [word for word in words_of(segments, changes) if word.channel == channel]
        changes += retype(before, start, end, text, channel)
        after = [word for word in words_of(segments, changes) if word.channel == channel]
        head = [word for word in before if word.middle < start]
        tail = [word for word in before if word.middle > end]
        assert (after[: len(head)], after[len(after) - len(tail) :]) == (head, tail)
        assert [w.text.strip() for w in after[len(head) : len(after) - len(tail)]] == text.split()
        assert all(one.start <= one.end <= other.start for one, other in pairwise(after))

    transcript, indexed = revised(segments, changes), words_of(segments, changes)
    assert all(one.start <= other.start for one, other in pairwise(transcript.segments))
    for channel in (0, 1):
        own = [each for each in transcript.segments if each.channel == channel]
        assert [(w.word, to_ms(w.start), to_ms(w.end)) for s in own for w in s.words] == [
            (w.text.strip(), w.start, w.end) for w in indexed if w.channel == channel
        ]
        assert all(each.text.split() == [word.word for word in each.words] for each in own)
