import math
import random
from itertools import pairwise

import pytest

from stenofarm.transcript.chunks import ChunkResult
from tests.support.readings import result, said, span, stitched, word, words_of


def texts(transcript):
    return [segment.text for segment in transcript.segments]


def test_a_stored_result_stays_readable():
    stored = """{"words": [{"text": " Hi.", "start": 0, "end": 8000, "logprob": -0.1,
        "token_count": 1}], "language": "en", "language_probabilities": {"en": 1.0},
        "no_speech_prob": 0.01, "unreliable": [{"start": 16000, "end": 32000}], "later": 1}"""
    expected = result(said("Hi."), unreliable=[span(1, 2)])
    assert ChunkResult.model_validate_json(stored) == expected
    assert ChunkResult.model_validate_json(expected.model_dump_json()) == expected


def test_a_sentence_may_cross_a_cut():
    transcript = stitched(
        (span(100, 102), result(said("Hello. We went to"))),
        (span(102, 105), result(said("Dr. J. Smith's house. Why?"))),
    )
    assert texts(transcript) == ["Hello.", "We went to Dr. J. Smith's house.", "Why?"]
    assert transcript.text == " ".join(texts(transcript))
    assert (transcript.segments[1].start, transcript.segments[1].end) == (100.5, 104)


def test_a_long_pause_or_a_change_of_language_ends_a_segment():
    transcript = stitched(
        (span(0, 6), result(said("so then") + said("we left", 5))),
        (span(6, 7), result(said("und dann"), "de")),
    )
    assert texts(transcript) == ["so then", "we left", "und dann"]
    assert [segment.language for segment in transcript.segments] == ["en", "en", "de"]


def test_unpunctuated_speech_is_still_broken_up():
    chunks = [(span(i * 30, i * 30 + 30), result(said("on " * 60))) for i in range(5)]
    transcript = stitched(*chunks)
    assert all(segment.end - segment.start <= 30 for segment in transcript.segments)
    assert len(words_of(transcript)) == 300


def test_unspaced_scripts_get_no_spaces():
    transcript = stitched(
        (span(0, 2), result(said("你|好。|我|们"), "zh")),
        (span(2, 4), result(said(" 走|吧！"), "zh")),
        (span(4, 5), result([word("Okay", 0, 1)])),
    )
    assert texts(transcript) == ["你好。", "我们走吧！", "Okay"]
    assert transcript.text == "你好。我们走吧！ Okay"


@pytest.mark.parametrize("vocabulary", [[" no"], [" a", " b", " c"], list("我们走吧你好")])
@pytest.mark.parametrize("seed", range(20))
def test_an_overlap_loses_and_doubles_no_word(seed, vocabulary):
    chance = random.Random(seed)
    spoken, now = [], 0.1
    while now < 80:
        spoken.append((chance.choice(vocabulary), now, now := now + chance.uniform(0.2, 0.6)))
    chunks = []
    for start in (0, 26, 52):
        hypothesis = []
        for text, first, last in spoken:
            if last > start and first < start + 30:
                is_cut = first < start or last > start + 30
                shift = chance.uniform(-0.04, 0.04) - start
                hypothesis.append(word(" uh" if is_cut else text, first + shift, last + shift))
        chunks.append((span(start, start + 30), result(hypothesis)))
    transcript = stitched(*chunks)
    assert transcript.text == "".join(text for text, _, _ in spoken).strip()
    assert all(a.start < a.end <= b.start for a, b in pairwise(words_of(transcript)))


@pytest.mark.parametrize(
    ("earlier", "later", "text"),
    [
        (said("a b c d e f g h", 26), said("s t u v w x y z"), "a b c d w x y z"),
        (said("a b", 26), said("s t u v w x y z"), "a b u v w x y z"),
        (said("a b c d e f g h", 26), said("y z", 3), "a b c d e f y z"),
        (said("a b c d e f g h", 26), [], "a b c d e f g h"),
        ([], said("s t u"), "s t u"),
    ],
)
def test_an_overlap_without_agreement_is_joined_by_time(earlier, later, text):
    assert stitched((span(0, 30), result(earlier)), (span(26, 40), result(later))).text == text


def test_times_are_ordered_and_inside_the_recording():
    muddled = [word(" a", -1, 0.5), word(" b", 0.2, 0.2), word(" c", 0.9, 3), word(" d", 2, 4)]
    words = words_of(stitched((span(0, 1), result(muddled))))
    assert all(0 <= each.start < each.end <= 1 for each in words)
    assert all(a.end <= b.start for a, b in pairwise(words))


def test_scores_are_means_over_tokens():
    words = [word(" Un", 0, 1, -0.1), word(" believable.", 1, 2, -1.5, token_count=3)]
    [segment] = stitched((span(0, 2), result(words, no_speech_prob=0.2))).segments
    assert (segment.avg_logprob, segment.no_speech_prob) == (-0.4, 0.2)
    assert segment.words[1].confidence == pytest.approx(math.exp(-0.5), abs=1e-4)


def test_the_language_is_a_vote_over_the_speech():
    transcript = stitched(
        (span(0, 30), result([], "nn")),
        (span(30, 60), result(said("Yes"), "en")),
        (span(60, 65), result(said("Das ist gut"), "de", 0.8)),
    )
    assert (transcript.language, transcript.language_probability) == ("de", 0.6)


def test_wordless_time_is_listed_with_its_reason():
    transcript = stitched(
        (span(10, 20), result(said("One two."), unreliable=[span(5, 10)])),
        length=60,
        damaged=[span(18, 30), span(70, 80)],
    )
    assert [(gap.start, gap.end, gap.reason) for gap in transcript.gaps] == [
        (0, 10, "no_speech"),
        (11, 15, "no_speech"),
        (15, 18, "unreliable"),
        (18, 30, "undecodable"),
        (30, 60, "no_speech"),
    ]
    assert [warning.code for warning in transcript.warnings] == ["undecodable", "unreliable"]


def test_what_the_next_chunk_recognised_is_not_unreliable():
    transcript = stitched(
        (span(0, 30), result(said("a b", 26), unreliable=[span(27, 30)])),
        (span(26, 31), result(said("a b c d e f g h i j"))),
    )
    assert transcript.warnings == []


def test_silence_is_one_gap():
    transcript = stitched(length=0.5)
    assert (transcript.text, transcript.language, transcript.segments) == ("", None, [])
    assert [(gap.start, gap.end) for gap in transcript.gaps] == [(0, 0.5)]


def test_segments_keep_their_times_without_word_timestamps():
    [segment] = stitched((span(3, 5), result(said("Hi there."))), word_timestamps=False).segments
    assert (segment.start, segment.end, segment.words) == (3, 4, [])


def test_a_language_that_the_aligner_lacks_keeps_its_text_and_is_named():
    transcript = stitched(
        (span(0, 30), result(said("Hello."))),
        (span(30, 60), result(said("Hallå."), "sv", fallback_timing=True)),
    )
    assert texts(transcript) == ["Hello.", "Hallå."]
    [warning] = transcript.warnings
    assert warning.code == "fallback_timing"
    assert "(sv)" in warning.message


@pytest.mark.parametrize(("language", "codes"), [("de", []), ("sv", ["not_verbatim"])])
def test_verbatim_warns_of_a_language_that_it_does_not_cover(language, codes):
    chunk = (span(0, 30), result(said("Hallo."), language))
    transcript = stitched(chunk, verbatim=True)
    assert [warning.code for warning in transcript.warnings] == codes


@pytest.mark.parametrize(
    ("opinions", "is_doubtful"),
    [
        ([("cy", 0.35)], True),
        ([("en", 0.65)], False),
        ([("en", 0.95), ("de", 0.95), ("es", 0.95)], False),
        ([("en", 0.3), ("en", 0.99), ("en", 0.99)], False),
    ],
)
def test_a_doubtful_language_is_warned_of(opinions, is_doubtful):
    chunks = [(span(n, n + 1), result(said("Da iawn."), *o)) for n, o in enumerate(opinions)]
    warnings = stitched(*chunks).warnings
    assert [warning.code for warning in warnings] == ["doubtful_language"] * is_doubtful
    assert all("Welsh" in each.message and "give language" in each.message for each in warnings)
