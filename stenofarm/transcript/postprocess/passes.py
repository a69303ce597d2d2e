"""The passes that rewrite a sentence's timed words, in the order in which they run.

To add a text option, declare it in `JobOptions`, write its pass here and list it in `PASSES`.
A pass reads its own option, and returns the words unchanged if that is off. It gets at least one
word. To replace characters across words and keep their times, it calls `apply_edits`.
"""

from collections.abc import Callable

from msgspec.structs import replace

from stenofarm.options import JobOptions
from stenofarm.transcript.chunks import TimelineWord, is_spoken_form, with_language
from stenofarm.transcript.postprocess.numbers.itn import is_number_word, write_numbers_as_digits
from stenofarm.transcript.postprocess.orthography import CONVERTED_LANGUAGES, convert_texts
from stenofarm.transcript.postprocess.punctuation import strip_punctuation
from stenofarm.transcript.postprocess.spoken_form import (
    abbreviate_titles,
    join_split_words,
    remove_fillers,
)

Sentence = list[TimelineWord]
Pass = Callable[[Sentence, JobOptions], Sentence]

# How many words after a number may change how it is written: "three in the morning".
_NUMBER_LOOKAHEAD = 3


def postprocess(sentence: Sentence, options: JobOptions) -> Sentence:
    """Run every pass on a sentence. The result may be empty."""
    for run_pass in PASSES:
        if not sentence:
            break
        sentence = run_pass(sentence, options)
    return sentence


def postprocess_partial(words: Sentence, settled: int, options: JobOptions) -> tuple[Sentence, int]:
    """Return the words of a live stream's open utterance as written, and how many have settled.

    Its first `settled` words will not change, but the written form of spoken form may: "twenty" is
    20 until "one" follows, and the last word may gain a filler's full stop. Those stay tentative.
    """
    if _needs_written_form(words, options):
        stable = remove_fillers(words[:settled], options.hotwords)
        while any(map(is_number_word, stable[-_NUMBER_LOOKAHEAD:])):
            stable = stable[:-1]
        settled = max(len(postprocess(stable, options)) - 1, 0)
        words = postprocess(words, options)
    return words, settled


def _needs_written_form(sentence: Sentence, options: JobOptions) -> bool:
    """Return whether a sentence, which may span two models' chunks, has spoken form to rewrite."""
    if options.verbatim or not sentence:
        return False
    return is_spoken_form(sentence[0].source) or is_spoken_form(sentence[-1].source)


def _label_translation(sentence: Sentence, options: JobOptions) -> Sentence:
    """Label translated words as English, and their times as estimated, as nobody said them."""
    source = sentence[0].source
    if options.task != "translate" or source.language == "en":
        return sentence
    english = with_language(source, "en", 1)
    return [replace(word, source=english, estimated=True) for word in sentence]


def _rewrite_spoken_form(sentence: Sentence, options: JobOptions) -> Sentence:
    if not _needs_written_form(sentence, options):
        return sentence
    return join_split_words(abbreviate_titles(remove_fillers(sentence, options.hotwords)))


def _normalise_numbers(sentence: Sentence, options: JobOptions) -> Sentence:
    if options.itn or _needs_written_form(sentence, options):
        return write_numbers_as_digits(sentence, spells_small=not options.itn)
    return sentence


def _convert_orthography(sentence: Sentence, options: JobOptions) -> Sentence:
    language = sentence[0].source.language
    if language not in CONVERTED_LANGUAGES:
        return sentence
    texts = [word.text for word in sentence]
    if (converted := convert_texts(texts, language, options)) == texts:
        return sentence
    return [replace(word, text=text) for word, text in zip(sentence, converted, strict=True)]


def _remove_punctuation(sentence: Sentence, options: JobOptions) -> Sentence:
    return sentence if options.punctuate else strip_punctuation(sentence)


PASSES: tuple[Pass, ...] = (
    # First, as the others go by the language of the text.
    _label_translation,
    # Before the numbers, as a filler may lie inside one.
    _rewrite_spoken_form,
    _normalise_numbers,
    _convert_orthography,
    # Last, as the number grammars read punctuation and capitals.
    _remove_punctuation,
)
