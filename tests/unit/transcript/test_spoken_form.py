"""How the words of a model that writes what is said come to read as Whisper's do."""

import random
from itertools import pairwise

import pytest

from stenofarm.options import JobOptions
from stenofarm.transcript.chunks import to_timeline_words
from stenofarm.transcript.postprocess.passes import postprocess, postprocess_partial
from stenofarm.transcript.stitching.stitcher import stitch
from tests.support.readings import render, result, said, span, stitched, texts_of, words_of

# A language, what was said and, if that changes, what is written.
FILLERS = """
en Um, so I, uh, left. > So I left.
en Um uh so we left > So we left
en um so we left > so we left
en Um, iPhone sales fell. > iPhone sales fell.
en Well, um, I think it hurts, uh, but not much. > Well, I think it hurts, but not much.
en No, uh, nothing. We went, er, home. > No, nothing. We went home.
en I have a fever, chills, uh, nausea. > I have a fever, chills, nausea.
en It was twenty, uh, five of them left. > It was 20, five of them left.
en We left, um. Then what, uh? > We left. Then what?
en I um... left. Um. Uh, yes. > I left. Yes.
en Mm-hmm. Uh-huh, uh huh. Uh oh. Hmm. Mm.
en Uh oh sorry, the left one. > Oh sorry, the left one.
en A 5 mm cut, so the ER, or the er, to err, eh?
en She played Umm Kulthum for Mr. Um.
en Er kommt morgen.
en Wir treffen uns um acht vor dem Kino in der Stadt.
en I I had had the the card, w when it's B B C.
de Ähm, er kommt, äh, um acht. > Er kommt um acht.
nl Eh, er is, uhm, niets. > Er is niets.
pt Hã, um homem em casa. > Um homem em casa.
es ¿Eh, vienes? Eh, ¿qué pasa, eh? > ¿Vienes? ¿Qué pasa, eh?
fr Euh, eh bien, on part. > Eh bien, on part.
ru Э-э, это было до н. э. > Это было до н. э.
cs Má um a cit.
und Uh, um er em eh twenty. > Um er em eh twenty.
"""
TITLES = """
en Ask mister Smith, missus Jones or doctor Lee. > Ask Mr. Smith, Mrs. Jones or Dr. Lee.
en Mister uh Brown is in. > Mr. Brown is in.
en Hey mister, the doctor I saw is our family doctor John. Call doctor Monday.
"""
SPLIT_WORDS = """
en The train was late again to day. > The train was late again today.
en To night we rest, and to morrow morning we go. > Tonight we rest, and tomorrow morning we go.
en To day is Monday, a week from to day's game. > Today is Monday, a week from today's game.
en It varies day to day, from morning to night, from early dawn to night.
en We go on to day three, and then to night school.
en Dusk turned to night, which is calm compared to day.
en Give it to Morrow.
"""
NUMBERS = """
en In twenty twenty one it rose five percent. > In 2021 it rose 5%.
en It is one hundred and uh thirty five dollars. > It is $135.
en One of them has three cats, two or three dogs and a hundred fish.
en From five to ten, a seven out of ten, in room four. > From 5 to 10, a 7 out of 10, in room 4.
en Four two four two, four two four two. > 4242, 4242.
en One eight seven, one, one, oh, six, zero zero eight, one. > 187, 1, 1, 0, 6, 008, 1.
en Some 5 thousand, or 64 billion. > Some 5,000, or 64 billion.
da En mand med to hunde er enogtyve. > En mand med to hunde er 21.
de Ein Mann, eine Frau und drei Kinder. Gib acht auf die Elf. Tausend Dank.
de Zwischen zwei und zwanzig Prozent > Zwischen zwei und 20 Prozent
de Im Jahr neunzehnhundertneunzig, hundert und zwanzig > Im Jahr 1990, 120
de drei Komma fünf Millionen, zwölftausend > 3,5 Millionen, 12.000
de Ihr fünfzigster Geburtstag, der fünfzigste. > Ihr 50. Geburtstag, der fünfzigste.
de null eins sieben zwo, vier vier eins > 0172, 441
es Uno de ellos, una mujer, un millón, mil gracias, un veinteavo.
es el veinte por ciento de dos mil millones > el 20% de 2000 millones
es cien por cien, treinta y cinco segundos > 100%, 35 segundos
fr Un homme et une voiture, un un appartement neuf, des millions, mille mercis.
fr zéro six douze trente-quatre, un instant > 06 12 34, un instant
fr cinq pour cent, vingt et un, entre vingt et deux > 5%, 21, entre 20 et deux
fr deux millions trois cent mille > 2 millions 300\u00a0000
fr 2 mille cinq cents, un vingtième de plus
it Tu sei uno che ama i venti.
it alle venti e trenta, duemilaventuno > alle 20 e 30, 2021
nl een man van tweeëntwintig, een miljoen > een man van 22, een miljoen
pt Um, um, um homem e uma mulher.
pt trinta segundos em dois mil e vinte e um > 30 segundos em 2021
pt entre dez por cento e vinte por cento > entre 10% e 20%
pl ten dom ma dwadzieścia lat
"""
TABLES = FILLERS + TITLES + SPLIT_WORDS + NUMBERS


def cases(table):
    for line in table.strip().splitlines():
        language, _, texts = line.partition(" ")
        spoken, _, written = texts.partition(" > ")
        yield language, spoken, written or spoken


def chunk(text, language="en", start=0, **fields):
    words = said(text)
    return span(start, start + len(words) / 2), result(words, language, spoken_form=True, **fields)


def text_of(words):
    return "".join(word.text for word in words).lstrip()


@pytest.mark.parametrize(("language", "spoken", "written"), [*cases(TABLES)])
def test_written_form(language, spoken, written):
    assert stitched(chunk(spoken, language)).text == written
    assert stitched(chunk(spoken, language), verbatim=True).text == spoken


@pytest.mark.parametrize(("language", "spoken", "written"), [*cases(TABLES)])
def test_a_live_utterance_settles_only_what_its_final_has(language, spoken, written):
    words, options, shown = to_timeline_words(chunk(spoken, language)[1], 0), JobOptions(), ""
    for count in range(len(words) + 1):
        settled, tentative = partial_texts(words[: count + 1], count, options)
        assert settled.startswith(shown)
        assert written.startswith(shown := settled)
    assert settled + tentative == written


def partial_texts(words, settled, options):
    written, count = postprocess_partial(words, settled, options)
    texts = [word.text for word in written]
    texts[:1] = [text.lstrip() for text in texts[:1]]
    return "".join(texts[:count]), "".join(texts[count:])


def test_a_joined_word_has_the_time_of_both_halves():
    words = words_of(stitched(chunk("Come to day.")))
    assert [(word.word, word.start, word.end) for word in words][1:] == [("today.", 0.5, 1.5)]


def test_a_partial_holds_back_an_open_number_and_the_last_word():
    words = to_timeline_words(chunk("Um, so we all paid them twenty five")[1], 0)
    assert partial_texts(words, 7, JobOptions()) == ("So we all paid", " them 25")
    assert partial_texts(words, 7, JobOptions(verbatim=True)) == (
        "Um, so we all paid them twenty",
        " five",
    )


def test_itn_writes_small_numbers_too_and_leaves_fillers_to_verbatim():
    spoken = chunk("Um, three cats ate twenty.")
    assert stitched(spoken).text == "Three cats ate 20."
    assert stitched(spoken, itn=True).text == "3 cats ate 20."
    assert stitched(spoken, itn=True, verbatim=True).text == "Um, 3 cats ate 20."


def test_other_models_words_change_only_with_itn():
    text = "Äh, zwanzig Leute."
    by_fallback = chunk(text, "de", fallback_models={"de": "whisper-base"})
    by_whisper = span(0, 2), result(said(text), "de")
    for each in (by_fallback, by_whisper):
        assert stitched(each).text == text
        assert stitched(each, itn=True).text == "Äh, 20 Leute."


def test_a_hotword_is_no_filler():
    assert stitched(chunk("Umm Kulthum, uh, sang."), hotwords=["Umm Kulthum"]).text == (
        "Umm Kulthum sang."
    )


def test_the_other_words_keep_their_times_scores_and_tokens():
    words = to_timeline_words(chunk("Um, pay uh twenty um five, uh.")[1], 0)
    for index, word in enumerate(words):
        word.tokens, word.logprob = [index], -index
    written = postprocess(words, JobOptions())
    assert [(w.text, w.start, w.end, w.logprob, w.tokens) for w in written] == [
        (" Pay", words[1].start, words[1].end, -1, [1]),
        (" 25.", words[3].start, words[5].end, -8, [3, 5]),
    ]
    assert text_of(words) == "Um, pay uh twenty um five, uh."


def test_a_sentence_of_fillers_leaves_no_segment_cue_or_gap():
    transcript = stitched(chunk("Yes. Um, uh, um. No."))
    assert (texts_of(transcript), transcript.gaps) == (["Yes.", "No."], [])
    assert "m" not in render(transcript, "srt")
    assert stitched(chunk("Um.")).segments == []


@pytest.mark.parametrize(
    ("first", "second", "written"), [("vingt", "deux", "20 deux"), ("deux cent", "dix", "210")]
)
def test_a_pause_separates_only_a_short_number(first, second, written):
    words = result(said(first) + said(second, start=2), "fr", spoken_form=True)
    assert stitched((span(0, 3), words)).text == written


@pytest.mark.parametrize(
    ("script", "first_start"), [("We paid $135 in 2021.", 0.5), ("Um, we paid $135 in 2021.", 0)]
)
def test_fillers_are_not_unscripted_speech(script, first_start):
    spoken = "Um, we paid uh uh uh one hundred and thirty five dollars in twenty twenty one. Uh."
    each = chunk(spoken)
    transcript = stitch([each], length=each[0].end, damaged=(), model="m", script=script)
    assert (transcript.text, transcript.unscripted, transcript.unspoken) == (script, [], [])
    words = words_of(transcript)
    assert (words[0].start, words[-3].start, words[-3].end) == (first_start, 3, 6)


@pytest.mark.parametrize("language", ["da", "de", "en", "es", "fr", "it", "nl", "pt"])
def test_any_jumble_keeps_its_words_in_order(language):
    draw = random.Random(0)
    examples = [spoken for code, spoken, _ in cases(TABLES) if code == language]
    tokens = " ".join(examples).split()
    for _ in range(300):
        text = " ".join(draw.choices(tokens, k=draw.randint(1, 9)))
        written = postprocess(to_timeline_words(chunk(text, language)[1], 0), JobOptions())
        assert all(word.text.strip() for word in written)
        assert all(first.end <= second.start for first, second in pairwise(written))
