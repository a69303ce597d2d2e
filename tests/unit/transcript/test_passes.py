"""The ordered list of passes over timed words."""

from msgspec.structs import replace

from stenofarm.transcript.postprocess import passes
from tests.support.readings import texts_of, transcribed, words_of


def test_a_listed_pass_reads_the_options_and_reaches_the_text_and_the_words(monkeypatch):
    def upper_case(sentence, options):
        return [replace(w, text=w.text.upper()) for w in sentence] if options.verbatim else sentence

    monkeypatch.setattr(passes, "PASSES", (*passes.PASSES, upper_case))
    assert transcribed("Twenty five cats.", "en", itn=True).text == "25 cats."
    transcript = transcribed("Twenty five cats.", "en", itn=True, verbatim=True)
    assert transcript.text == "25 CATS."
    assert [(w.word, w.start, w.end) for w in words_of(transcript)] == [
        ("25", 0, 0.8),
        ("CATS.", 0.8, 1.2),
    ]


def test_no_pass_gets_a_sentence_that_an_earlier_one_emptied(monkeypatch):
    monkeypatch.setattr(passes, "PASSES", passes.PASSES[::-1])
    assert texts_of(transcribed("Yes. ... No.", "en", punctuate=False)) == ["yes", "no"]


def test_a_translation_is_normalised_as_english():
    transcript = transcribed("Twenty five cats.", "de", task="translate", itn=True)
    assert [(each.text, each.language) for each in transcript.segments] == [("25 cats.", "en")]
