"""The passes that rewrite a sentence's timed words, in the order in which they run.

To add a text option, declare it in `JobOptions`, write its pass here and list it in `PASSES`.
A pass reads its own option, and returns the words unchanged if that is off. It gets at least one
word. To replace characters across words and keep their times, it calls `apply_edits`.
"""

from collections.abc import Callable

from msgspec.structs import replace

from stenofarm.options import JobOptions
from stenofarm.transcript.chunks import TimelineWord, with_language
from stenofarm.transcript.postprocess.numbers.itn import write_numbers_as_digits
from stenofarm.transcript.postprocess.orthography import CONVERTED_LANGUAGES, convert_texts
from stenofarm.transcript.postprocess.punctuation import strip_punctuation

Sentence = list[TimelineWord]
Pass = Callable[[Sentence, JobOptions], Sentence]


def postprocess(sentence: Sentence, options: JobOptions) -> Sentence:
    """Run every pass on a sentence. The result may be empty."""
    for run_pass in PASSES:
        if not sentence:
            break
        sentence = run_pass(sentence, options)
    return sentence


def _label_translation(sentence: Sentence, options: JobOptions) -> Sentence:
    """Label translated words as English, and their times as estimated, as nobody said them."""
    source = sentence[0].source
    if options.task != "translate" or source.language == "en":
        return sentence
    english = with_language(source, "en", 1)
    return [replace(word, source=english, estimated=True) for word in sentence]


def _normalise_numbers(sentence: Sentence, options: JobOptions) -> Sentence:
    return write_numbers_as_digits(sentence) if options.itn else sentence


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
    _normalise_numbers,
    _convert_orthography,
    # Last, as the number grammars read punctuation and capitals.
    _remove_punctuation,
)
