"""Inverse text normalisation (ITN): writes spoken numbers as digits, by a language's grammar."""

from collections.abc import Callable, Iterable, Set
from itertools import accumulate, pairwise

from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import TimelineWord
from stenofarm.transcript.postprocess.numbers import chinese, english
from stenofarm.transcript.postprocess.timed_edits import TextEdit, apply_edits

# "Twenty ... five" is two numbers.
_SEPARATING_PAUSE = to_samples(0.6)
# Each takes a sentence and the offsets in it of the words after a pause, and gives edits in order.
_GRAMMARS: dict[str, Callable[[str, Set[int]], Iterable[TextEdit]]] = {
    "en": english.find_numbers,
    "yue": chinese.find_numbers,
    "zh": chinese.find_numbers,
}


def write_numbers_as_digits(words: list[TimelineWord]) -> list[TimelineWord]:
    """Rewrite one sentence. A number is timed from its first spoken word to its last."""
    if not words or not (find_numbers := _GRAMMARS.get(words[0].source.language)):
        return words
    text = "".join([word.text for word in words])
    bounds = [0, *accumulate(len(word.text) for word in words)]
    pauses = {
        offset + len(word.text) - len(word.text.lstrip())
        for offset, (before, word) in zip(bounds[1:], pairwise(words), strict=False)
        if word.start - before.end >= _SEPARATING_PAUSE
    }
    return apply_edits(words, find_numbers(text, pauses))
