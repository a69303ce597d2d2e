"""Subtitles and exports given back as a script."""

import pysubs2
import pytest

from stenofarm.errors import FarmError
from stenofarm.schemas.request import parse_request
from stenofarm.transcript.export.formats import write_text
from stenofarm.transcript.export.subtitles.limits import CueLimits
from stenofarm.transcript.script_alignment.paragraphs import check_readable, find_paragraphs
from tests.support.readings import texts_of, transcribed

SAID = ["Who left the gate open, Zoë?", "Not me.", "Who left the gate open, Zoë?"]
ASS = r"""[Script Info]
Title: A gate

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:05.00,0:00:06.00,Main,Zoë,0,0,0,,{\k20}Not\hme.{a note}
Dialogue: 0,0:00:01.00,0:00:04.00,Main,Ann,0,0,0,,{\i1}Who left the gate\Nopen, Zoë?
Dialogue: 1,0:00:01.00,0:00:04.00,Main,Ann,0,0,0,,{\bord4}Who left the gate\Nopen, Zoë?
Comment: 0,0:00:02.00,0:00:03.00,Main,,0,0,0,,Check this
Dialogue: 0,0:00:02.00,0:00:03.00,Sign,,0,0,0,,{\p1}m 0 0 l 9 0 9 9
Dialogue: 0,0:00:07.00,0:00:09.00,Main,,0,0,0,,Who left the gate open, Zoë?
"""
LRC = """[ar:Ann]
[offset:+100]
[00:01.00][01:07.00]Who <00:01.50>left the gate open, Zoë?
[00:04.00]
[00:05.00] Not me.
"""
TTML = """<?xml version="1.0" encoding="UTF-8"?>
<tt xmlns="http://www.w3.org/ns/ttml"><head><metadata>A gate</metadata></head><body><div>
<p begin="00:00:01:12" end="00:00:04:00">Who left the <span>gate</span><br/>open,
  Zo&#235;?</p><p begin="50000000t">Not me.</p>
<p>Who left the gate open, Zoë?</p></div></body></tt>
"""
SBV = "".join(f"0:00:0{n}.000,0:00:0{n}.900\n{text}\n\n" for n, text in enumerate(SAID))
STAMPED = "".join(f"[00:00:0{n}] {text}\n" for n, text in enumerate(SAID))
WRAPPED_TMP = "".join(f"00:00:0{n}: {text}\n" for n, text in enumerate(SAID)).replace(
    " open", "\nopen"
)


def saved_by_pysubs2(format):
    file = pysubs2.SSAFile()
    for n, text in enumerate(SAID, 1):
        file.append(pysubs2.SSAEvent(2000 * n, 2000 * n + 900, text.replace(" open", r"\Nopen")))
    return file.to_string(format, fps=25)


def subrip(*cues):
    return "".join(f"1\n00:00:01,000 --> 00:00:02,000\n{cue}\n\n" for cue in cues)


def exported(transcript, format="srt", **limits):
    ending = transcript.duration + 3
    return "".join(write_text(transcript.segments, ending, format, CueLimits(**limits)))


def cues_of(transcript, format="srt", **limits):
    file = pysubs2.SSAFile.from_string(exported(transcript, format, **limits), format)
    return [cue.plaintext for cue in file]


@pytest.mark.parametrize(
    "saved",
    [
        *(ASS, LRC, TTML, SBV, STAMPED, WRAPPED_TMP),
        subrip(*(text.replace(" open", r"\Nopen") for text in SAID)),
        *map(saved_by_pysubs2, ["ass", "ssa", "ttml", "microdvd", "mpl2", "tmp"]),
    ],
    ids=lambda saved: saved[:12],
)
def test_a_subtitle_file_gives_only_its_spoken_text(saved):
    script = parse_request({"script": "\ufeff" + saved.replace("\n", "\r\n")}).script
    check_readable(script)
    assert list(find_paragraphs(script)) == SAID


@pytest.mark.parametrize("line", ["[Music] Hello.", "Dialogue: a play.", "<3 you", "10:30 it is."])
def test_plain_text_is_not_taken_for_subtitles(line):
    assert list(find_paragraphs(line)) == [line]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (ASS.replace("0:00:05.00", "soon"), "SSA"),
        (TTML[:-20], "TTML"),
        ("Scenarist_SCC V1.0\n\n00:00:01:00 94ae 94ae", "SCC"),
        ("<SAMI><BODY><SYNC Start=1000><P>Not me.</BODY></SAMI>", "SAMI"),
        ("<tt><p>Not <p>me.</p></p></tt>", "inside another"),
        (ASS.replace("{a note}", "{" * 50), "not closed"),
        ("[00:01.00]" * 2000 + "la " * 1000, "too long"),
        ("[Script Info]\nTitle: Nothing yet", "no words"),
        (subrip("♪♪"), "no words"),
    ],
    ids=lambda saved: saved[:12],
)
def test_a_subtitle_file_that_cannot_be_used_is_refused(saved, cause):
    with pytest.raises(FarmError, match=cause):
        check_readable(saved)


@pytest.mark.parametrize("music", ["♪♪", "♫ ♫", "#", "[music]"])
def test_a_music_cue_is_not_joined_to_speech(music):
    script = subrip(music, "Is it late?", music, "It is.", music)
    transcript = transcribed("Is it late? <3> It is.", "en", script=script)
    assert cues_of(transcript) == ["Is it late?", "It is."]
    assert [passage.text for passage in transcript.unspoken] == [music] * 3
    assert bool(transcript.warnings) == (music == "[music]")


@pytest.mark.parametrize("dash", ["- ", "-", "– ", "—"])
@pytest.mark.parametrize("between", ["\n", " "])
@pytest.mark.parametrize("width", [12, 42])
def test_a_dialogue_dash_starts_its_line(dash, between, width):
    script = subrip(f"{dash}Late?{between}{dash}No.", f"{dash}Then walk,\n{dash}and be quick.")
    transcript = transcribed("Late? No. Then walk and be quick.", "en", script=script)
    lines = "\n".join(cues_of(transcript, max_line_width=width)).splitlines()
    mark = dash.strip()
    assert [line.startswith(mark) for line in lines].count(True) == "".join(lines).count(mark) == 4
    assert mark not in lines


@pytest.mark.parametrize("format", ["txt", "srt", "vtt"])
def test_a_diarized_export_comes_back_without_its_labels_or_a_warning(format):
    hypothesis = "A man came in. <1> I saw a bee. <1> A big one? <1> Be quiet, speaker two."
    first = transcribed(hypothesis, "en")
    for segment, speaker in zip(first.segments, "ABAB", strict=True):
        segment.speaker = speaker
    again = transcribed(
        hypothesis.replace("<1> I", "uh <0.6> I"), "en", script=exported(first, format)
    )
    assert texts_of(again) == texts_of(first)
    assert "unspoken" not in [warning.code for warning in again.warnings]


@pytest.mark.parametrize(
    "form",
    [
        "0:0{} ",
        "0:0{}\n",
        "(00:0{}) ",
        "00:00:0{} - ",
        "0:0{} Ann: ",
        "Ann (0:0{}): ",
        "**Guest {}:** ",
    ],
)
def test_a_transcripts_timestamps_and_labels_stay_out_of_its_subtitles(form):
    said = ["We could not tell who had left the gate open on that morning.", "not me.", "Then who?"]
    script = "\n".join(form.format(number) + text for number, text in enumerate(said))
    transcript = transcribed(" <1> ".join(said), "en", script=script)
    assert (texts_of(transcript), transcript.warnings) == (said, [])


@pytest.mark.parametrize("hypothesis", ["10:30", "ten thirty"])
def test_a_time_that_is_spoken_stays(hypothesis):
    transcript = transcribed(
        f"Lunch is early. {hypothesis} it is.", "en", script="Lunch is early.\n10:30 it is."
    )
    assert texts_of(transcript) == ["Lunch is early.", "10:30 it is."]


def test_a_label_on_a_cues_second_line_is_a_label():
    transcript = transcribed("Late? <1> Not yet.", "en", script=subrip("ANN: Late?\nBOB: Not yet."))
    assert texts_of(transcript) == ["Late?", "Not yet."]


@pytest.mark.parametrize("format", ["srt", "vtt"])
@pytest.mark.parametrize(
    ("language", "hypothesis"),
    [
        ("ar", "هل وصل القطار إلى المحطة الكبيرة في الوقت المحدد؟ <2> نعم، وصل."),
        ("he", "iPhone הוא טלפון יקר. <2> \u202bקניתי iPhone 15 Pro Max."),
    ],
)
def test_right_to_left_lines_are_marked_once_however_often_they_are_retimed(
    format, language, hypothesis
):
    first = transcribed(hypothesis, language)
    for line in "\n".join(cues_of(first, format)).splitlines():
        assert line == "\u202b" + line.strip("\u202b\u202c") + "\u202c"
    again = transcribed(hypothesis, language, script=exported(first, format))
    assert exported(again, format) == exported(first, format)
    assert "\u202c" not in again.text + exported(first, "txt")


def test_a_left_to_right_line_that_quotes_hebrew_has_no_marks():
    assert cues_of(transcribed("She said שלום to us.", "en")) == ["She said שלום to us."]
