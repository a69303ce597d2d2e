"""Subtitles as pysubs2 reads them."""

import html
import random
import re
from itertools import count, islice, pairwise

import pysubs2
import pytest

from stenofarm.text.unicode import display_width
from stenofarm.transcript.export.formats import write_text
from stenofarm.transcript.export.subtitles.limits import CueLimits
from stenofarm.transcript.types import Segment, Word

SENTENCES = {
    "en": [
        "When the train finally came, an hour after it was due, we found that every seat was "
        "taken and stood in the corridor all the way to the coast with our bags between our feet.",
        "The report on the state of the bridges in the north was sent to a committee of experts.",
        "Mr. Hale paid $43,000 for it.",
        "No.",
        "Why not?",
    ],
    "zh": [
        "火车终于来了，比预定的时间晚了一个小时，我们发现所有的座位都有人坐，只好一路站到海边去。",
        "好。",
    ],
    "ja": [
        "駅員は「次の電車はしばらく来ません」と言ったので、私たちはコーヒーを飲みながらゆっくり待ちました。"
    ],
    "th": ["วันนี้อากาศดีมากเราจึงออกไปเดินเล่นที่สวนสาธารณะใกล้บ้าน แล้วก็แวะกินข้าวกับเพื่อนเก่า"],
}


def segment(text, start=0.0, *, pace=0.06, pauses=(), language="en", **fields):
    """`pace` is seconds a character, and `pauses` gives seconds by the index of the next word."""
    # In the other scripts, tokens take no notice of phrases.
    texts = re.findall(r"\S+" if language == "en" else r"\S{1,2}[，、。」]?", text)
    words = []
    for index, each in enumerate(texts):
        start = round(start + dict(pauses).get(index, 0), 3)
        end = round(start + pace * (len(each) + (language == "en")), 3)
        words.append(Word(word=each, start=start, end=end, confidence=1))
        start = end
    fields = {"avg_logprob": 0, "no_speech_prob": 0, "words": words, **fields}
    return Segment(start=words[0].start, end=start, text=text, language=language, **fields)


def written(segments, format="srt", after=10, **limits):
    duration = max(each.end for each in segments) + after
    return "".join(write_text(segments, duration, format, CueLimits(**limits)))


def cues_of(segments, format="srt", **options):
    return list(pysubs2.SSAFile.from_string(written(segments, format, **options), format_=format))


def texts_of(segments, **options):
    return [cue.plaintext for cue in cues_of(segments, **options)]


def squeezed(texts):
    return "".join("".join(texts).split())


def talk(draw, **fields):
    segments, start = [], draw.choice([0, 3590])
    language, is_timed = draw.choice(["en", "en", *SENTENCES]), draw.random() < 0.75
    is_bare = draw.random() < 0.25
    for text in draw.choices(SENTENCES[language], k=6):
        text = re.sub("[,.?，、。「」]", "", text).lower() if is_bare else text
        pauses = {draw.randrange(1, 20): draw.choice([0.2, 0.7, 1.9]) for _ in range(2)}
        spoken = {"pace": draw.uniform(0.03, 0.2), "pauses": pauses, "language": language}
        made = segment(text, start, **spoken, **fields, **({} if is_timed else {"words": []}))
        segments.append(made)
        start = made.end + draw.choice([0, 0, 0.3, 1, 30])
    return segments


def any_limits(draw):
    return {
        "max_line_width": draw.choice([12, 25, 32, 42, 80]),
        "max_lines": draw.randint(1, 4),
        "max_cue_seconds": draw.choice([1, 3.5, 7, 20]),
        "max_chars_per_second": draw.choice([None, 8, 17]),
    }


@pytest.mark.parametrize("seed", range(80))
def test_cues_keep_their_limits_and_every_word(seed):
    draw = random.Random(seed)
    segments, limits, after = talk(draw), any_limits(draw), draw.choice([0, 0.2, 10])
    cues = cues_of(segments, draw.choice(["srt", "vtt"]), after=after, **limits)
    lines = [line for cue in cues for line in cue.plaintext.split("\n")]
    assert (
        squeezed(lines) == squeezed(written(segments, "txt")) == squeezed(s.text for s in segments)
    )
    assert all(0 < display_width(line) <= limits["max_line_width"] for line in lines)
    assert all(cue.plaintext.count("\n") < limits["max_lines"] for cue in cues)
    assert all(0 < cue.duration <= limits["max_cue_seconds"] * 1000 for cue in cues)
    assert all(a.end <= b.start for a, b in pairwise(cues))
    assert cues[-1].end <= round((segments[-1].end + after) * 1000)
    if segments[0].language == "en":
        assert " ".join(lines) == " ".join(each.text for each in segments)
    else:
        assert all(line in "".join(each.text for each in segments) for line in lines)
        assert not any(re.search("^[，、。」ーっゃゅょะาำัิีุู่้]|[「เแโใไ]$", line) for line in lines)

    # Each cue is up when its words are said, and for no more of a silence than it may be.
    spoken = [(w.start, w.end) for s in segments for w in s.words for _ in squeezed(w.word)]
    for cue in cues if spoken else ():
        size = len(squeezed(cue.plaintext))
        own, spoken = spoken[:size], spoken[size:]
        assert own[0][0] - 0.501 <= cue.start / 1000 <= own[0][1]
        assert cue.end / 1000 <= own[-1][1] + 2.25
        assert cue.end / 1000 >= own[-1][0] or cue.duration == limits["max_cue_seconds"] * 1000
        # The others' made-up tokens may put a pause inside a syllable.
        if segments[0].language in ("en", "zh"):
            assert all(b[0] - a[1] < 1.5 for a, b in pairwise(own))


def test_cues_break_at_sentences_and_clauses_and_not_after_little_words():
    first = segment(SENTENCES["en"][0])
    texts = texts_of([first, segment(SENTENCES["en"][1], first.end)])
    assert "\n".join(texts).startswith("When the train finally came,\nan hour after it was due,\n")
    assert any(text.endswith("feet.") for text in texts)
    lines = [line for text in texts for line in text.split("\n")]
    assert not {line.split()[-1] for line in lines} & {"a", "the", "of", "to", "in", "with", "our"}
    assert min(map(len, lines)) >= 15


def test_without_punctuation_cues_break_at_pauses():
    text = "we walked home slowly that evening nobody said anything everyone felt quite tired"
    assert texts_of([segment(text, pauses={6: 0.5, 9: 0.5})], max_lines=1) == [
        "we walked home slowly that evening",
        "nobody said anything",
        "everyone felt quite tired",
    ]


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("zh", "我们发现所有的座位都有人坐只好一路站到海边", "我们 发现 所有的 座位 海边"),
        ("zh", "我們發現所有的座位都有人坐只好一路站到海邊", "我們 發現 所有的 座位 只好 海邊"),
        ("ja", SENTENCES["ja"][0], "駅員は 電車は しばらく 私たちは コーヒーを 待ちました"),
        ("th", SENTENCES["th"][0], "อากาศ สาธารณะ เดิน เล่น บ้าน เพื่อน"),
    ],
)
def test_unspaced_scripts_break_between_phrases(language, text, words):
    for width in range(14, 32):
        shown = "\n".join(
            texts_of([segment(text, pace=0.2, language=language)], max_line_width=width)
        )
        assert "\n" in shown
        assert [word for word in words.split() if word not in shown] == []


def test_a_word_wider_than_a_line_has_one_to_itself():
    long = "Donaudampfschifffahrtsgesellschaft"
    lines = "\n".join(texts_of([segment(f"Die alte {long} fährt noch.")], max_line_width=20))
    assert lines.split("\n") == ["Die alte", long, "fährt noch."]


def test_a_cue_takes_the_time_that_reading_needs_after_its_words_and_then_before():
    fast = segment("Twenty characters ok", 5, pace=1 / 21)
    times = [(c.start, c.end) for c in cues_of([fast], max_chars_per_second=10)]
    assert times == [(5000, 7000)]
    following = segment("And then more was said slowly.", 6.7, pace=0.2)
    first, second = cues_of([fast, following], max_chars_per_second=10)
    assert (first.start, first.end, second.start) == (4700, 6700, 6700)


def test_a_reading_speed_that_is_asked_for_moves_the_breaks():
    hurried = segment("We all ran down to the old harbour.", pace=0.055)
    slow = segment("It was empty.", hurried.end, pace=0.12)
    assert len(cues_of([hurried, slow])) == 2
    [cue] = cues_of([hurried, slow], max_chars_per_second=17)
    assert len(cue.plaintext) / cue.duration * 1000 <= 17


def test_sentences_share_a_cue_only_if_one_would_flash_by():
    assert texts_of([segment("No."), segment("Why not?", 0.4)]) == ["No. Why not?"]
    cues = cues_of([segment("No."), segment("Why not?", 3)])
    assert [(cue.start, cue.end) for cue in cues] == [(0, 1000), (3000, 4000)]


def test_speakers_are_named_in_every_format():
    named = segment("Hi.", 0.5, channel=1, speaker="A <b>\nB", speaker_named=True)
    call = [segment("Hello.", channel=0), named]
    assert written(call, "txt") == "Channel 0: Hello.\nA <b> B: Hi.\n"
    assert texts_of(call) == ["Channel 0: Hello.", "A ‹b› B: Hi."]
    assert re.findall("<v.*", written(call, "vtt")) == [
        "<v Channel 0>Hello.",
        "<v A &lt;b&gt; B>Hi.",
    ]


@pytest.mark.parametrize("name", ["HR", "Q", "Agent --", "R&D", "客服", "Support " * 7 + "desk"])
@pytest.mark.parametrize("limits", [{}, {"max_line_width": 20}, {"max_lines": 1}])
def test_a_name_is_shown_as_it_is_and_counts_towards_the_limits(name, limits):
    talk = [segment(text := SENTENCES["en"][0], speaker=name, speaker_named=True)]
    assert written(talk, "txt") == f"{name}: {text}\n"
    cues = [cue.plaintext for cue in pysubs2.SSAFile.from_string(written(talk, **limits))]
    assert all(cue.startswith(f"{name}:") for cue in cues)
    assert " ".join(cue.removeprefix(f"{name}:") for cue in cues).split() == text.split()
    for line in "\n".join(cues).splitlines():
        fits = display_width(line) <= CueLimits(**limits).max_line_width
        assert fits or (len(name) > 42 and len(line.removeprefix(f"{name}:").split()) <= 1)
    vtt = written(talk, "vtt", **limits)
    voices = [html.unescape(each).strip() for each in re.findall("<v (.*?)>", vtt)]
    assert voices == [name] * vtt.count("-->")


def test_speakers_are_named_and_never_share_a_cue():
    # As brief as those that share a cue above.
    talk = [segment("No.", speaker="A"), segment("Why <not>?", 0.4, speaker="AB")]
    assert written(talk, "txt") == "Speaker A: No.\nSpeaker AB: Why <not>?\n"
    assert texts_of(talk) == ["Speaker A: No.", "Speaker AB: Why ‹not›?"]
    assert re.findall("<v.*", written(talk, "vtt")) == [
        "<v Speaker A>No.",
        "<v Speaker AB>Why &lt;not&gt;?",
    ]


@pytest.mark.parametrize("seed", range(30))
def test_speakers_who_speak_at_once_keep_their_own_cues_in_order(seed):
    draw = random.Random(seed)
    sides, limits = [talk(draw, channel=0), talk(draw, channel=1)], any_limits(draw)
    limits["max_line_width"] += 11 * (limits["max_lines"] == 1)
    cues = cues_of(sorted(sides[0] + sides[1], key=lambda each: each.start), **limits)
    assert [cue.start for cue in cues] == sorted(cue.start for cue in cues)
    lines = [line for cue in cues for line in cue.plaintext.split("\n")]
    assert max(map(display_width, lines)) <= limits["max_line_width"]
    for channel, side in enumerate(sides):
        label = f"Channel {channel}:"
        own = [cue for cue in cues if cue.plaintext.startswith(label)]
        said = squeezed(cue.plaintext.removeprefix(label) for cue in own)
        assert said == squeezed(each.text for each in side)
        assert all(a.start < a.end <= b.start for a, b in pairwise(own))


def test_speakers_who_take_turns_never_overlap():
    call = [segment("Yes.", index * 0.4, channel=index % 2) for index in range(6)]
    cues = cues_of(call)
    assert len(cues) == 6
    assert all(a.end <= b.start for a, b in pairwise(cues))


@pytest.mark.parametrize("channels", [1, 2])
def test_speech_that_never_rests_still_streams(channels):
    numbers = count()
    endless = (segment("Go on.", n * 0.3, pace=0.04, channel=n % channels) for n in numbers)
    assert len(list(islice(write_text(endless, 1e6, "srt"), 3))) == 3
    assert next(numbers) < 30
