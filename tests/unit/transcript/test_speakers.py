import random

import pytest

from stenofarm.options import JobOptions
from stenofarm.timebase import to_samples
from stenofarm.transcript.stitching.speaker_labels import speaker_label
from stenofarm.transcript.stitching.speakers import Turn, decode_turns
from stenofarm.transcript.stitching.stitcher import stitch
from tests.support.readings import result, said, span, words_of


def turn(start, end, speaker):
    return Turn(to_samples(start), to_samples(end), speaker)


def spoken(text, turns, word_timestamps=True):
    """Each word takes half a second."""
    chunks = [(span(0, 30), result(said(text)))]
    facts = {"length": to_samples(30), "damaged": (), "model": "m"}
    return stitch(chunks, options=JobOptions(word_timestamps=word_timestamps), turns=turns, **facts)


def lines(transcript):
    return [f"{segment.speaker}: {segment.text}" for segment in transcript.segments]


@pytest.mark.parametrize("word_timestamps", [True, False])
def test_a_sentence_is_split_where_its_speaker_changes(word_timestamps):
    turns = [turn(0, 2, 7), turn(2, 4, 3), turn(4, 5, 7)]
    transcript = spoken("What I meant was let me finish please. Go on.", turns, word_timestamps)
    assert lines(transcript) == ["A: What I meant was", "B: let me finish please.", "A: Go on."]


def test_a_change_that_is_a_word_off_moves_to_the_sentences_end():
    transcript = spoken("Are you ready now? Yes I am ready.", [turn(0, 2.5, 0), turn(2.5, 4, 1)])
    assert lines(transcript) == ["A: Are you ready now?", "B: Yes I am ready."]


def test_a_murmur_under_a_sentence_does_not_part_it_but_a_word_of_its_own_counts():
    turns = [turn(0, 3, 0), turn(1, 1.5, 1), turn(3, 3.5, 1)]
    transcript = spoken("We went home after the show. Right.", turns)
    assert lines(transcript) == ["A: We went home after the show.", "B: Right."]


def test_one_word_changes_speaker_after_a_long_pause_without_any_mark():
    words = said("We close at five wonderful")
    words[-1] = words[-1].shifted(to_samples(1))
    facts = {"length": to_samples(30), "damaged": (), "model": "m"}
    turns = [turn(0, 2, 0), turn(3, 3.5, 1)]
    transcript = stitch([(span(0, 30), result(words))], turns=turns, **facts)
    assert lines(transcript) == ["A: We close at five", "B: wonderful"]


def test_words_outside_every_turn_go_to_the_nearest():
    turns = [turn(0, 0.5, 0), turn(2, 2.5, 1)]
    assert lines(spoken("One. Two. Three. Four. Five. Six.", turns))[::5] == ["A: One.", "B: Six."]
    assert [each.speaker for each in spoken("One. Two. Three. Four.", turns).segments[1::2]] == [
        "A",
        "B",
    ]
    assert lines(spoken("One. Two.", [])) == ["A: One.", "A: Two."]


@pytest.mark.parametrize("seed", range(30))
def test_every_word_is_labelled_and_none_is_changed(seed):
    chance = random.Random(seed)
    text = " ".join(f"w{n}{chance.choice(['', '', '', ',', '.'])}" for n in range(60))
    starts = [chance.uniform(0, 30) for _ in range(chance.randrange(20))]
    turns = [turn(start, start + chance.uniform(0.1, 6), chance.randrange(4)) for start in starts]
    plain, labelled = spoken(text, None), spoken(text, turns)
    assert labelled.text == plain.text
    assert [w.model_copy(update={"speaker": None}) for w in words_of(labelled)] == words_of(plain)
    assert all(w.speaker == each.speaker for each in labelled.segments for w in each.words)
    make_times_monotonic = list(dict.fromkeys(each.speaker for each in labelled.segments))
    assert make_times_monotonic == list("ABCD"[: len(make_times_monotonic)])


def test_labels_go_on_after_z():
    assert [speaker_label(number) for number in (0, 25, 26, 27, 52)] == ["A", "Z", "AA", "AB", "BA"]


def test_stored_turns_stay_readable():
    assert decode_turns(b'[{"start": 0, "end": 8000, "speaker": 1}]') == [turn(0, 0.5, 1)]
