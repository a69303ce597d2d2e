"""Every format as an independent reader sees it, and the rules of cues that are fit to deliver."""

import io
import json
import random
import re
import zipfile
from fractions import Fraction
from itertools import combinations, count, groupby, pairwise
from typing import get_args

import docx
import pytest
from pydantic import ValidationError
from ttconv.style_properties import DirectionType, StyleProperties

from stenofarm.text.unicode import display_width
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.export.formats import write_format
from stenofarm.transcript.export.subtitles.limits import SUBTITLE_FORMATS, CueLimits
from stenofarm.transcript.types import Segment, TranscriptFormat, Word
from tests.support.exports import read_export, ttml_cues

SENTENCES = {
    "en": ["The train came an hour late, and every seat on it was taken.", "So we all stood up."],
    "zh": ["火车终于来了，比预定的时间晚了一个小时，所有的座位都有人坐。", "我们只好站着。"],
    "he": ["הרכבת הגיעה באיחור של שעה, וכל המושבים בה היו תפוסים.", "אז קנינו iPhone 15 Pro חדש."],
}
WRITTEN = [name for name in FORMATS if name != "json"]
READ = [name for name in WRITTEN if name not in ("txt", "paragraphs_txt", "rttm")]
NTSC = {23.976: Fraction(24000, 1001), 29.97: Fraction(30000, 1001), 59.94: Fraction(60000, 1001)}


def segment(text, start=0.0, pace=0.4, language="en", **fields):
    """`pace` is seconds a word."""
    texts = re.findall(r"\w[，。]?" if language == "zh" else r"\S+", text)
    times = [round(start + index * pace, 3) for index in range(len(texts) + 1)]
    words = [
        Word(word=each, start=first, end=last, confidence=0.5)
        for each, (first, last) in zip(texts, pairwise(times), strict=True)
    ]
    fields = {"avg_logprob": 0, "no_speech_prob": 0, "words": words, **fields}
    return Segment(start=times[0], end=times[-1], text=text, language=language, **fields)


def named(text, start, speaker, **fields):
    return segment(text, start, speaker=speaker, speaker_named=bool(speaker), **fields)


def written(segments, format, name=None, **limits):
    duration = max((each.end for each in segments), default=0) + 5
    return b"".join(write_format(segments, duration, format, CueLimits(**limits), name=name))


def read(segments, format, **limits):
    return read_export(written(segments, format, **limits), format)


def squeezed(texts):
    return "".join("".join(texts).split())


def test_the_table_has_every_format_with_a_suffix_of_its_own():
    assert tuple(FORMATS) == get_args(TranscriptFormat)
    assert len({each.suffix for each in FORMATS.values()}) == len(FORMATS)


@pytest.mark.parametrize("format", READ)
@pytest.mark.parametrize("language", SENTENCES)
@pytest.mark.parametrize("timed", [True, False])
def test_a_reader_finds_the_same_words_and_times(format, language, timed):
    fields = {"language": language, **({} if timed else {"words": []})}
    first, second = SENTENCES[language]
    segments = [segment(first, 3598.25, **fields), segment(second, 36001.5, **fields)]
    entries = read(segments, format)
    for spoken in segments:
        own = [each for each in entries if abs(each.start - spoken.start) < 60]
        assert squeezed(each.text for each in own) == squeezed(spoken.text)
        if format == "docx":
            assert own[0].start == int(spoken.start)
        else:
            assert (own[0].start, own[-1].end) == pytest.approx((spoken.start, spoken.end), 0, 1e-6)
    if timed and format == "words_csv":
        words = [(w.start, w.end, None, w.word) for each in segments for w in each.words]
        assert entries == words


@pytest.mark.parametrize("format", READ)
def test_silence_is_a_file_that_opens(format):
    assert read([], format) == []


@pytest.mark.parametrize("format", [each for each in READ if each not in ("srt", "vtt")])
def test_markup_stays_text_in_words_and_names(format):
    text, name = (
        r"""<i>a</i> &amp; {\b1}b\N c\h x-->y "d", ]]> e\ """.strip(),
        r"Lee, {\i1}<b> & Co",
    )
    entries = read([named(text, 1, name)], format)
    shown = " ".join(each.text for each in entries).split()
    if format in ("ass", "ttml"):
        shown = " ".join(shown).translate(str.maketrans("❴❵⧵", "{}\\")).split()
        assert shown[:4] == f"{name}:".split()
        shown = [word for word in shown if word not in f"{name}:".split()]
    assert shown == text.split()
    expected = {"ttml": None, "ass": name.replace(",", "‚")}.get(format, name)
    assert {each.speaker for each in entries} == {expected}


@pytest.mark.parametrize("format", READ)
def test_control_characters_break_no_file(format):
    noise = "\0\x08\x0b\x1b\r\n\x85\u2028\ufffe\uffff\u202e"
    segments = [named(f"one {noise} two", 1, f"A{noise}B")]
    entries = read_export(written(segments, format, name=f"a{noise}.mp3"), format)
    assert re.findall("[a-z]+", " ".join(each.text for each in entries)) == ["one", "two"]


@pytest.mark.parametrize("format", ["csv", "words_csv"])
@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-2", "@SUM(A1)", "\t=cmd|x", "\0=1"])
def test_a_formula_stays_text(format, formula):
    [row] = read([named(formula, 1, formula)], format)
    assert row.text == row.speaker == "'" + formula.lstrip("\t\0")


def test_rttm_has_ten_fields_a_line():
    segments = [
        named("Hello there.", 1.5, "Ana María"),
        segment("Typed.", 3, pace=0, speaker="B"),
        segment("Yes.", 4, channel=1),
        segment("No.", 5),
    ]
    assert written(segments, "rttm", name="calls/first call.wav").decode().splitlines() == [
        "SPEAKER first_call 1 1.500 0.800 <NA> <NA> Ana_María <NA> <NA>",
        "SPEAKER first_call 2 4.000 0.400 <NA> <NA> Channel_1 <NA> <NA>",
        "SPEAKER first_call 1 5.000 0.400 <NA> <NA> unknown <NA> <NA>",
    ]


def test_docx_sets_each_script_properly():
    segments = [segment(texts[1], language=language) for language, texts in SENTENCES.items()]
    content = written(segments, "docx", name="shows/R&D.mp3")
    assert zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    document = docx.Document(io.BytesIO(content))
    assert document.core_properties.title == "R&D"
    english, chinese, hebrew = document.paragraphs[1::2]
    assert [bool(p._p.xpath(".//w:bidi")) for p in (english, chinese, hebrew)] == [0, 0, 1]
    runs = [(run.text, bool(run.font.rtl)) for run in hebrew.runs]
    assert runs == [("אז קנינו ", True), ("iPhone 15 Pro", False), (" חדש.", True)]
    assert chinese._p.xpath(".//@w:eastAsia") == ["Microsoft YaHei", "zh-CN"]


def test_ttml_gives_each_cue_its_language_and_direction():
    segments = [
        segment(SENTENCES[code][1], at, language=code) for at, code in ((0, "he"), (9, "en"))
    ]
    cues = ttml_cues(written(segments, "ttml"))
    assert [cue.get_lang() for cue in cues] == ["he", "en"]
    directions = [cue.first_child().get_style(StyleProperties.Direction) for cue in cues]
    assert directions == [DirectionType.rtl, None]


@pytest.mark.parametrize("format", WRITTEN)
def test_every_format_streams(format):
    numbers, draw = count(), random.Random(0)
    endless = (segment(f"{draw.randbytes(150).hex()}.", n, speaker="A") for n in numbers)
    assert next(write_format(endless, 1e9, format))
    assert next(numbers) < 2000


@pytest.mark.parametrize(
    ("texts", "sizes"),
    [
        (["One."] * 7, [5, 2]),
        (["好。"] * 7, [5, 2]),
        (["one"] * 7, [5, 2]),
        (["One."] * 4 + ["And", "so."] + ["Two."], [6, 1]),
        (["One."] + ["and"] * 11, [10, 2]),
    ],
)
def test_a_paragraph_has_five_sentences_and_finishes_the_last(texts, sizes):
    segments = [segment(text, index, pace=1) for index, text in enumerate(texts)]
    assert [each.end - each.start for each in read(segments, "paragraphs")] == sizes


def test_a_paragraph_ends_at_a_pause_a_speaker_or_a_channel():
    segments = [
        segment("好。", 0, language="zh", channel=0),
        segment("走。", 1, language="zh", channel=0),
        segment("来。", 4, language="zh", channel=0),
        segment("去。", 4.2, language="zh", channel=1),
        named("等。", 5, "Li", language="zh", channel=1),
    ]
    assert written(segments, "paragraphs_txt").decode() == (
        "Channel 0: 好。走。\n\nChannel 0: 来。\n\nChannel 1: 去。\n\nLi: 等。\n"
    )
    first = {"start": 0, "end": 1.4, "language": "zh", "channel": 0, "speaker": None}
    assert json.loads(written(segments, "paragraphs"))["paragraphs"][0] == {
        **first,
        "text": "好。走。",
    }


@pytest.mark.parametrize("format", SUBTITLE_FORMATS)
@pytest.mark.parametrize(
    ("style", "labels"),
    [
        ("always", ["Ann: ", "Ann: ", "Bo: ", "", "Bo: "]),
        ("change", ["Ann: ", "", "Bo: ", "", "Bo: "]),
        ("dashes", ["- ", "", "- ", "- ", "- "]),
        ("none", [""] * 5),
    ],
)
def test_speakers_are_marked_in_the_chosen_style(format, style, labels):
    speakers = ["Ann", "Ann", "Bo", None, "Bo"]
    segments = [named("Go on.", 5 * index, speaker) for index, speaker in enumerate(speakers)]
    content = written(segments, format, speaker_style=style)
    has_voice_tags = (format, style) == ("vtt", "always")
    assert content.count(b"<v ") == 4 * has_voice_tags
    texts = [cue.text for cue in read_export(content, format)]
    assert texts == [f"{'' if has_voice_tags else label}Go on." for label in labels]
    assert (b"Ann" in content) == (style in ("always", "change"))


def test_a_dialogue_dash_is_not_doubled():
    assert read([named("- Go on.", 0, "Bo")], "srt", speaker_style="dashes")[0].text == "- Go on."


def test_a_line_does_not_end_in_an_auxiliary():
    [cue] = read([segment("The grandfather was not the least happy of them all.")], "srt")
    assert "was not" in cue.text


@pytest.mark.parametrize(
    ("offset", "rate", "seconds"),
    [
        ("-2.5", None, -2.5),
        ("-0:01:00.25", None, -60.25),
        ("10:00:00:05", 25, Fraction("36000.2")),
        ("01:00:00:00", 23.98, Fraction("3603.6")),
        ("01:00:00;00", 29.97, 107892 / NTSC[29.97]),
        ("01:00:00;00", "30000/1001", 107892 / NTSC[29.97]),
        ("00:01:00;04", 59.94, 3600 / NTSC[59.94]),
    ],
)
def test_an_offset_is_seconds_or_a_timecode(offset, rate, seconds):
    assert CueLimits(offset=offset, frame_rate=rate).offset_seconds == seconds


@pytest.mark.parametrize(
    ("offset", "rate", "reason"),
    [
        ("10:00:00:00", None, "give the frame rate"),
        ("10:00:00:25", 25, "00 to 24"),
        ("10:00:00;00", 25, "is for 29.97"),
        ("00:01:00;01", 29.97, "starts at frame 02"),
        *((each, 25, "Give seconds") for each in ("nan", "inf", "1e9", "", "99:00:00", "0:61:00")),
    ],
)
def test_a_wrong_offset_is_refused_with_its_reason(offset, rate, reason):
    with pytest.raises(ValidationError, match=reason):
        CueLimits(offset=offset, frame_rate=rate)


def test_a_negative_offset_drops_only_the_cues_that_end_before_zero():
    segments = [named("Cut out.", 1, "Bo"), named("Half kept.", 9.6, "Bo")]
    [cue] = read(segments, "srt", offset=-10, speaker_style="change")
    assert (cue.start, cue.text) == (0, "Bo: Half kept.")


def conversation(draw, channel):
    """Words that are numbered, some of them typed into next to no time or before their turn."""
    segments, start, numbers = [], draw.choice([3, 3590]), count()
    for _ in range(10):
        speaker = draw.choice(["Ann", "Ann", "Bo", None] if channel is None else [f"C{channel}"])
        words = [f"w{channel or 0}x{next(numbers)}" for _ in range(draw.choice([1, 2, 8, 25]))]
        pace = draw.choice([0, 0.003, 0.2, 0.3, 0.45, 0.45])
        made = named(" ".join(words) + draw.choice(["", "."]), start, speaker, pace=pace)
        made.channel = channel
        if len(words) > 2:
            made.words[2].start = made.start
        segments.append(made)
        start = made.end + draw.choice([0, 0, 0.03, 0.3, 4])
    return segments


@pytest.mark.parametrize("seed", range(80))
def test_cues_keep_their_gap_their_frames_and_every_word(seed):
    draw = random.Random(seed)
    channels = draw.choice([[None], [None], [0, 1], [0, 1, 2]])
    segments = [each for channel in channels for each in conversation(draw, channel)]
    segments.sort(key=lambda each: each.start)
    format, rate = draw.choice(SUBTITLE_FORMATS), draw.choice([None, 24, 25, *NTSC])
    offset, gap = draw.choice([0, -2.5, 1.234, 36000]), draw.choice(["0", "0.067", "0.08", "0.5"])
    style, width = draw.choice(["always", "change", "dashes", "none"]), draw.choice([16, 32, 42])
    limits = {"max_line_width": width, "max_lines": draw.randint(1, 2), "speaker_style": style}
    cues = read(segments, format, frame_rate=rate, offset=offset, min_gap=gap, **limits)

    spoken = {w.word.rstrip("."): (each, w) for each in segments for w in each.words}
    words = [re.findall(r"w\dx\d+", cue.text) for cue in cues]
    sources = [spoken[own[0]][0] for own in words]
    in_order = sorted((word for own in words for word in own), key=lambda word: word[1])
    assert in_order == sorted(spoken, key=lambda word: word[1])
    assert all(0 < display_width(line) <= width for c in cues for line in c.text.split("\n"))
    assert all(cue.text.count("\n") < limits["max_lines"] for cue in cues)

    assert all(0 <= cue.start < cue.end <= cue.start + 7 for cue in cues)
    assert all(a.start <= b.start for a, b in pairwise(cues))
    for (a, one), (b, other) in combinations(zip(cues, sources, strict=True), 2):
        talks_over = one.channel != other.channel and b.start < a.end
        assert talks_over or b.start - a.end >= Fraction(gap)
    if rate:
        frames = NTSC.get(rate, rate)
        error = Fraction({"ass": "0.005", "ttml": "0.000001"}.get(format, "0.0005"))
        times = [time for cue in cues for time in (cue.start, cue.end)]
        assert all(abs(time - round(time * frames) / Fraction(frames)) <= error for time in times)

    # A cue may lead its words, and is late only if an earlier one is in the way.
    for index, (cue, own) in enumerate(zip(cues, words, strict=True)):
        source, word = spoken[own[0]]
        assert cue.start >= word.start + offset - 0.53
        said = max(each.start for each in source.words[: source.words.index(word) + 1]) + offset
        free = max((each.end for each in cues[:index]), default=0) + Fraction(gap)
        assert cue.start <= max(said, free) + 0.05

    if style == "change":
        turns = groupby(zip(cues, sources, strict=True), lambda pair: pair[1].speaker)
        for speaker, turn in turns:
            first, *rest = (re.match(r"(?:(\w+):)?", cue.text)[1] for cue, _ in turn)
            assert (first, any(rest)) == (speaker, False)
