"""A script laid on recognised words. `aligned` checks that no word and no second is lost."""

import json
import random

import pytest

from stenofarm.options import JobOptions
from stenofarm.transcript.export.document import write_json
from stenofarm.transcript.stitching.stitcher import Stitcher, stitch
from stenofarm.transcript.types import Transcript
from tests.support.messy_results import messy_recording
from tests.support.readings import STEP, aligned, check, prose, recognised, with_errors, words_of

FIRST = "The morning train was late again today."
SECOND = "We walked along the river and talked about the weather."
THIRD = "Please call your mother when you get home."
OTHER = "Nobody expected such a quiet harbour in November."


def codes(transcript):
    return [warning.code for warning in transcript.warnings]


def unspoken(transcript):
    return [passage.text for passage in transcript.unspoken]


def estimates(transcript):
    return {w.word: (w.start, w.end) for w in words_of(transcript) if w.estimated}


def share_in_place(transcript, script, places):
    """Of the script's words, the share that start within a word of where they were recognised."""
    starts = {}
    for word in words_of(transcript):
        starts.setdefault(word.word, set()).add(round(word.start / STEP))
    near = [starts.get(w, set()) & {p - 1, p, p + 1} for w, p in zip(script, places, strict=True)]
    return sum(map(bool, near)) / len(script)


def test_the_words_are_the_scripts_and_the_times_are_the_recognisers():
    script = "“Zoë’s CAFÉ — isn’t it?” she asked."
    transcript = aligned(script, "Zoe's cafe, isn't it. She asked")
    assert transcript.text == script
    words = words_of(transcript)
    assert [word.word for word in words] == ["“Zoë’s", "CAFÉ —", "isn’t", "it?”", "she", "asked."]
    assert [word.start for word in words] == pytest.approx([STEP * n for n in range(6)])
    assert not estimates(transcript)
    assert (transcript.unspoken, transcript.unscripted, transcript.warnings) == ([], [], [])


def test_words_that_a_dash_joins_are_timed_apart():
    transcript = aligned("—Yes—no--maybe —so", "Yes no maybe so")
    assert transcript.text == "—Yes—no--maybe —so"
    assert [word.word for word in words_of(transcript)] == ["—Yes—", "no--", "maybe", "—so"]
    assert not estimates(transcript)


def test_a_word_that_is_wrapped_at_a_hyphen_stays_whole():
    assert aligned("A well-\nknown river", "A well-known river").text == "A well-known river"


def test_a_misrecognised_word_takes_the_time_of_what_was_recognised_with_less_confidence():
    transcript = aligned("I met Tennyson at the station.", "I met tennis on at the nation")
    assert estimates(transcript) == {"Tennyson": (0.8, 1.6), "station.": (2.4, 2.8)}
    words = words_of(transcript)
    assert 0 < words[2].confidence < words[1].confidence


def test_numbers_are_timed_however_each_side_writes_them():
    digits = "It cost $43,000 and took 11 days in 1999."
    letters = "It cost forty three thousand dollars and took eleven days in nineteen ninety nine."
    assert estimates(aligned(digits, letters)) == {
        "$43,000": (0.8, 2.4),
        "11": (3.2, 3.6),
        "1999.": (4.4, 5.6),
    }
    times = estimates(aligned(letters, digits))
    assert len(times) == 8
    assert (times["forty"][0], times["dollars"][1], times["eleven"]) == (0.8, 1.2, (2.0, 2.4))


def test_a_sign_has_the_time_of_its_word():
    transcript = aligned("It rose by 105% in May.", "It rose by 105 percent in May")
    assert estimates(transcript) == {"105%": (1.2, 2.0)}
    assert aligned("It rose by 105 percent.", "It rose by 105%").unspoken == []


def test_words_may_be_split_or_joined():
    transcript = aligned("Any one saw my mother-in-law there.", "Anyone saw my mother in law there")
    assert estimates(transcript) == {
        "Any": (0, 0.2),
        "one": (0.2, 0.4),
        "mother-in-law": (1.2, 2.4),
    }


def test_a_missed_word_stays_with_its_sentence_and_out_of_the_silence():
    transcript = aligned(f"{FIRST} {SECOND}", [*FIRST.split()[:-1], 60, *SECOND.split()[1:]])
    assert estimates(transcript) == {"today.": (2.4, 2.75), "We": (62.26, 62.4)}
    assert [segment.text for segment in transcript.segments] == [FIRST, SECOND]


def test_a_missed_word_finds_room_where_there_is_no_pause():
    transcript = aligned(SECOND, SECOND.replace("along the", "along"))
    assert estimates(transcript) == {"the": (1.14, 1.2)}


@pytest.mark.parametrize("size", [10, 5000])
@pytest.mark.parametrize("place", [0, 100, 200])
def test_a_passage_of_any_length_may_be_skipped_or_added(size, place):
    shared, extra = prose(200, seed=1), prose(size, seed=2)
    longer = shared[:place] + extra + shared[place:]
    skipped = aligned(longer, shared)
    assert [(each.text, each.at) for each in skipped.unspoken] == [(" ".join(extra), place * STEP)]
    assert codes(skipped) == ["unspoken"]

    added = aligned(shared, longer)
    times = (place * STEP, (place + size) * STEP)
    assert added.text == " ".join(shared)
    assert [(s.start, s.end, s.text) for s in added.unscripted] == [(*times, " ".join(extra))]
    assert [(gap.start, gap.end, gap.reason) for gap in added.gaps] == [(*times, "unreliable")]
    assert codes(added) == ["unscripted"]


def test_a_sentence_that_was_replaced_is_not_timed_against_the_other():
    transcript = aligned(f"{FIRST} {OTHER} {THIRD}", f"{FIRST} {SECOND} {THIRD}")
    assert unspoken(transcript) == [OTHER]
    assert [speech.text for speech in transcript.unscripted] == [SECOND]


def test_misrecognised_words_at_the_edges_of_a_skip_stay_in_their_sentences():
    hypothesis = f"{FIRST} {THIRD}".replace("today", "to pay").replace("Please", "Police")
    assert unspoken(aligned(f"{FIRST} {OTHER} {THIRD}", hypothesis)) == [OTHER]


@pytest.mark.parametrize("first_take", [SECOND, "We walked along the", "We walked a long sorry"])
def test_the_last_take_counts(first_take):
    transcript = aligned(f"{FIRST} {SECOND} {THIRD}", f"{FIRST} {first_take} {SECOND} {THIRD}")
    assert [speech.text for speech in transcript.unscripted] == [first_take]
    assert transcript.segments[1].start == pytest.approx(STEP * (7 + len(first_take.split())))


def test_a_teaser_from_the_end_does_not_lead_the_search_astray():
    script = prose(1000, seed=3)
    hypothesis, places = with_errors(script, 0.3, seed=3)
    transcript = aligned(script, script[900:980] + hypothesis)
    assert share_in_place(transcript, script, [place + 80 for place in places]) > 0.97


@pytest.mark.parametrize(("rate", "least"), [(0.3, 0.98), (0.5, 0.93)])
def test_many_errors_with_a_skip_and_a_digression(rate, least):
    script = prose(3000, seed=4)
    read = script[:1000] + script[1500:2500] + prose(300, seed=5) + script[2500:]
    hypothesis, places = with_errors(read, rate, seed=4)
    transcript = aligned(script, hypothesis)
    said = script[:1000] + script[1500:]
    assert share_in_place(transcript, said, places[:2000] + places[2300:]) > least
    assert max(len(text.split()) for text in unspoken(transcript)) == pytest.approx(500, abs=10)


@pytest.mark.parametrize("verse", [0, 20])
def test_refrains_and_a_text_that_only_repeats(verse):
    refrain = f"{FIRST} {SECOND} {THIRD}".split()
    script = [word for seed in range(150) for word in prose(verse, seed) + refrain]
    hypothesis, places = with_errors(script, 0.3, seed=6)
    assert share_in_place(aligned(script, hypothesis), script, places) > 0.98


def test_repeats_that_were_not_read_are_the_last_ones():
    text = f"{FIRST} {SECOND} {THIRD}".split()
    transcript = aligned(text * 40, text * 15)
    assert [(each.text, each.at) for each in transcript.unspoken] == [(" ".join(text * 25), 150)]


@pytest.mark.parametrize(
    ("written", "said"), [(3, 3), (20, 20), (10, 3000), (3000, 10), (4000,) * 2]
)
def test_a_wrong_script_is_all_unspoken(written, said):
    for seed in range(3):
        transcript = aligned(prose(written, seed), prose(said, seed + 10))
        assert transcript.segments == []
        assert codes(transcript) == ["script_mismatch", "unscripted"]


@pytest.mark.parametrize("script", ["Quiet harbour.", "November", OTHER])
def test_a_short_script_is_found_in_a_long_recording(script):
    transcript = aligned(script, [*prose(1500, seed=7), *OTHER.split(), *prose(1500, seed=8)])
    assert transcript.text == script
    assert 600 <= transcript.segments[0].start < 604


def test_a_last_word_that_nobody_says_takes_no_time_from_other_speech():
    transcript = aligned(f"{FIRST}\n\nFin", f"{FIRST} {SECOND} {THIRD}")
    assert (transcript.text, unspoken(transcript)) == (FIRST, ["Fin"])


def test_one_word_in_common_does_not_make_a_script_right():
    assert aligned(f"{FIRST} {OTHER} Walked.", "Walked along the river at night").segments == []


def test_without_speech_all_is_unspoken():
    transcript = aligned(FIRST, [30])
    assert (unspoken(transcript), codes(transcript)) == ([FIRST], ["script_mismatch"])
    assert [gap.reason for gap in transcript.gaps] == ["no_speech"]


def test_labels_and_directions_are_unspoken_unless_they_are_read():
    script = f"ANNA: {FIRST} [sighs]\nDr. Lee: Yes. (He leaves the room.)\nANNA: {THIRD}"
    transcript = aligned(script, f"{FIRST} Yes. {THIRD}")
    assert unspoken(transcript) == ["ANNA:", "[sighs] Dr. Lee:", "(He leaves the room.) ANNA:"]
    assert aligned(script, script).unspoken == []


def test_paragraphs_end_segments_and_wrapped_lines_do_not():
    wrapped = "we walked along the river and talked about the weather with\nAnna and her dog"
    script = f"Chapter one\n\n{wrapped}\n\n* * *\n\nThe end"
    assert [segment.text for segment in aligned(script, script.replace("*", "")).segments] == [
        "Chapter one",
        wrapped.replace("\n", " "),
        "The end",
    ]


def test_chinese_is_timed_by_character_in_either_form():
    script = "我們後來用iPhone 15打了電話，說「謝謝」。"
    hypothesis = ["我们", "后来", "用", "iPhone", "十五", "打了", "电话", "说", "谢谢"]
    transcript = aligned(script, hypothesis, space="")
    assert transcript.text == script
    words = {word.word: word.start for word in words_of(transcript)}
    assert list(words)[:7] == ["我", "們", "後", "來", "用", "iPhone", "15"]
    assert (words["們"], words["話，"], words["「謝"]) == (0.2, 2.6, 3.2)
    assert estimates(transcript) == {"15": (1.6, 2.0)}


def test_japanese_may_be_recognised_in_other_characters():
    script = "今日はコーヒーを飲みました。"
    hypothesis = ["きょう", "は", "コーヒー", "を", "のみ", "ました"]
    transcript = aligned(script, hypothesis, space="")
    assert (transcript.text, transcript.unscripted) == (script, [])
    assert {word.word: word.start for word in words_of(transcript)}["を"] == 1.2


@pytest.mark.parametrize("kind", ["damaged", "unreliable"])
def test_text_where_nothing_could_be_recognised_is_estimated_not_unspoken(kind):
    hypothesis = [*FIRST.split(), 4, *THIRD.split()]
    transcript = aligned(f"{FIRST} {SECOND} {THIRD}", hypothesis, **{kind: [(2.8, 6.8)]})
    middle = transcript.segments[1]
    assert (middle.text, middle.start, middle.end) == (SECOND, 2.8, 6.8)
    assert all(word.estimated and word.confidence < 0.1 for word in middle.words)
    assert "script_unchecked" in codes(transcript)

    too_long = aligned([FIRST, *prose(200, seed=9), THIRD], hypothesis, **{kind: [(2.8, 6.8)]})
    assert len(unspoken(too_long)) == 1
    assert {"unspoken", "script_unchecked"} <= set(codes(too_long))


def test_damage_keeps_its_place_in_a_text_that_repeats():
    text = f"{FIRST} {SECOND} {THIRD}".split()
    transcript = aligned(text * 6, [*text * 2, 10, *text * 3], damaged=[(20, 30)])
    assert transcript.unspoken == []
    assert [word.estimated for word in words_of(transcript)[::25]] == [0, 0, 1, 0, 0, 0]


def test_a_partial_transcript_says_nothing_of_the_rest():
    script = prose(300, seed=10)
    chunks, length = recognised(script[:50] + script[80:125])
    stitching = Stitcher(
        chunks,
        length=length,
        damaged=[],
        model="test",
        script=" ".join(script),
        is_partial=True,
    )
    transcript = Transcript(**json.loads(b"".join(write_json(stitching))))
    assert unspoken(transcript) == [" ".join(script[50:80])]
    assert transcript.text == " ".join(script[:50] + script[80:125])


@pytest.mark.parametrize("seed", range(60))
def test_nothing_is_lost_in_any_messy_recording(seed):
    chunks, arguments = messy_recording(seed, most_chunks=5)
    chance = random.Random(seed)
    texts = [word.text for _, result in chunks for word in result.words if word.text != "\0"]
    extras = [" 1999", " [a b]", "\n\nANNA: ", " (", " zebra crossing here.", " — "]
    script = "Well " + "".join(t if chance.random() < 0.8 else chance.choice(extras) for t in texts)
    arguments |= {"options": JobOptions(), "script": script}
    check(stitch(chunks, **arguments), script)
