"""Full stops that end no sentence, cue or line."""

import pytest

from stenofarm.transcript.export.subtitles.cues import make_cues
from stenofarm.transcript.export.subtitles.limits import CueLimits
from tests.support.readings import aligned, texts_of, transcribed

GERMAN = [
    "Seit dem 14. Februar wohnt meine Tante im 5. Stock an der Hauptstraße.",
    "Zu ihrem 80. Geburtstag kamen ca. 60 Gäste bzw. Nachbarn, z. B. Frau Dr. Weiß.",
]


@pytest.mark.parametrize(
    ("language", "hypothesis"),
    [
        *(("de", sentence) for sentence in GERMAN),
        ("de", "Er feiert seinen 40. <0.4> Geburtstag mit ca. <0.4> 30 Leuten."),
        ("de", "Das war Friedrichs 2. Versuch, d.h. Ottos letzter, siehe Nr. 7 vom 3.10. 1990."),
        ("de", "Heinrich VIII. Tudor starb. | Es war 1547. | Edward folgte."),
        ("de", "Sie ist 57. | Dann geht sie. | Er ist 61. <0.8> | Peter auch."),
        ("de", "Sie wurde 12. <0.5> Siegerin. | Er wurde 13. <0.3> | Wir klatschten."),
        ("de", "Heute ist der 3. <0.4> | Wir feiern. | Er ging weg. <0.4> | Anna blieb."),
        ("de", "Äpfel, Birnen usw. | Alles frisch. | Ich danke dir. | Im Ernst."),
        ("cs", "Narodil se 3. 10. 1990 např. Petr. | Je mu 35. <0.3> | Eva je mladší."),
        ("da", "Den 2. Verdenskrig kostede bl.a. Danmark ca. 20 kr. | Det er sandt."),
        ("no", "Han kom på 3. Plass med ca. 20 poeng."),
        ("pl", "Mieszka przy ul. Długiej, np. Jan z 2. Pułku."),
        ("tr", "Prof. Ali 2. Dünya Savaşı hakkında konuştu."),
        ("hu", "A II. Rákóczi kb. 20 éves volt."),
        ("fr", "M. Dupont habite av. Foch. | Il a 40. | Paul aussi."),
        ("es", "La Sra. García vio el mar. | Pedro dijo que no. | Ana tampoco."),
        ("ru", "А. С. Пушкин жил на ул. Мойка в 1836 г. <0.3> | Потом уехал."),
        (
            "en",
            "I am 57. | Ann is not. | So am I. | Bob said no. | Cy took No. 5 at 6 p.m. | We left.",
        ),
        ("en", "Take plan B. <0.4> | Then call Mr. <0.4> Hale, e.g. Monday."),
    ],
)
def test_sentences_end_only_where_they_do(language, hypothesis):
    sentences = [" ".join(w for w in each.split() if w[0] != "<") for each in hypothesis.split("|")]
    assert texts_of(transcribed(hypothesis.replace("|", ""), language)) == sentences


def test_a_script_keeps_its_sentences_whatever_was_recognised_for_its_abbreviations():
    hypothesis = (
        "Seit dem vierzehnten Februar wohnt meine Tante im Stock an der Hauptstraße. Zu ihrem "
        "achtzigsten Geburtstag kamen circa 60 Gäste beziehungsweise Nachbarn zum Beispiel Frau "
        "Doktor Weiß"
    )
    transcript = aligned(" ".join(GERMAN), hypothesis, language="de")
    assert texts_of(transcript) == GERMAN
    assert transcript.warnings == []


@pytest.mark.parametrize("width", [20, 26, 32, 37, 42])
@pytest.mark.parametrize("lines", [1, 2])
def test_no_line_ends_in_an_ordinal_or_an_abbreviation(width, lines):
    transcript = transcribed(" ".join(GERMAN), "de")
    limits = CueLimits(max_line_width=width, max_lines=lines)
    cues = make_cues(transcript.segments, transcript.duration + 5, limits)
    last_words = {line.split()[-1] for cue in cues for line in cue.lines}
    assert {word for word in last_words if word[-1] == "."} == {"Hauptstraße.", "Weiß."}
