import html
import unicodedata
from itertools import pairwise

import pysubs2
import pytest

from stenofarm.text.unicode import display_width, to_nfc
from stenofarm.transcript.types import Segment, Transcript, Word
from tests.support.readings import render

ENGLISH = (
    "When the train finally came, an hour after it was due, we found that every seat was taken "
    "and stood in the corridor all the way to the coast with our bags between our feet."
)
CHINESE = "火车终于来了，比预定的时间晚了一个小时，我们发现所有的座位都有人坐，只好一路站到海边去。"


def transcript_of(*sentences, timed=True):
    segments, start = [], 3599.0
    for text in sentences:
        units = text.split(" ") if text.isascii() else list(text)
        words = [
            Word(word=unit, start=start + i * 0.25, end=start + i * 0.25 + 0.25, confidence=1)
            for i, unit in enumerate(units)
        ]
        scores = {"language": "en", "avg_logprob": -0.1, "no_speech_prob": 0}
        end = words[-1].end
        segments.append(Segment(start=start, end=end, text=text, words=words * timed, **scores))
        start = end + 0.25
    return Transcript(
        text=" ".join(sentences),
        language="en",
        language_probability=1,
        duration=start,
        model="m",
        segments=segments,
        gaps=[],
        warnings=[],
    )


def cues_of(transcript, format):
    return list(pysubs2.SSAFile.from_string(render(transcript, format), format_=format))


def test_json_round_trips_and_text_has_a_sentence_a_line():
    transcript = transcript_of("Hello there.", CHINESE)
    assert Transcript.model_validate_json(render(transcript, "json")) == transcript
    assert render(transcript, "txt") == f"Hello there.\n{CHINESE}\n"


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(("text", "space"), [(ENGLISH, " "), (CHINESE, "")], ids=["en", "zh"])
def test_cues_are_short_ordered_and_complete(format, timed, text, space):
    transcript = transcript_of(text, text, timed=timed)
    cues = cues_of(transcript, format)
    lines = [cue.plaintext.split("\n") for cue in cues]
    assert space.join(line for cue in lines for line in cue) == text + space + text
    assert all(len(cue) <= 2 and max(map(display_width, cue)) <= 42 for cue in lines)
    assert all(0 < cue.duration <= 7000 for cue in cues)
    assert all(a.end <= b.start for a, b in pairwise(cues))
    assert cues[0].start == 3_599_000
    assert cues[-1].end <= transcript.duration * 1000


def test_a_brief_cue_lingers_until_the_next():
    assert render(transcript_of("Not just yet.", "Why ever not?"), "srt") == (
        "1\n00:59:59,000 --> 01:00:00,000\nNot just yet.\n\n"
        "2\n01:00:00,000 --> 01:00:01,000\nWhy ever not?\n\n"
    )


@pytest.mark.parametrize(
    "text", ["<b>x</b> {\\an8} a --> b", "R&D: 1 < 2\n\n3", "a\\Nb &amp;", "< <i> >"]
)
def test_markup_stays_text(text):
    transcript, shown = transcript_of(text), " ".join(text.split())
    [cue] = cues_of(transcript, "srt")
    assert cue.plaintext.translate(str.maketrans("‹›❴❵⧵", "<>{}\\")) == shown
    assert display_width(cue.plaintext) == len(shown)
    _, times, line = filter(None, render(transcript, "vtt").splitlines())
    assert "-->" in times
    assert not {"<", ">"} & set(line)
    assert html.unescape(line) == shown


def test_silence_renders_in_every_format():
    rendered = {format: render(transcript_of(), format) for format in ("txt", "srt", "vtt")}
    assert (rendered["txt"], rendered["srt"], rendered["vtt"]) == ("", "", "WEBVTT\n\n")


@pytest.mark.parametrize(
    ("text", "shown"),
    [("1<<2<3", "1<<2<3"), ("1>0<b<2>x<3<i", "1>0‹b‹2›x<3‹i"), ("a<b-->c-->d", "a‹b--›c--›d")],
)
def test_only_what_could_be_a_tag_is_changed_in_srt(text, shown):
    assert render(transcript_of(text), "srt").splitlines()[2] == shown


def test_a_long_run_of_marks_is_composed_in_pieces():
    run = "a" + "\u0301\u0316" * 1000
    assert sorted(unicodedata.normalize("NFD", to_nfc(run))) == sorted(run)
    assert to_nfc(run) != unicodedata.normalize("NFC", run)
    assert to_nfc(f"{'—' * 100} Zoe\u0308 か\u3099") == f"{'—' * 100} Zoë が"
