"""Applies a language's grammar to timed words."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence, Set
from itertools import accumulate, pairwise

from msgspec.structs import replace

from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import PlacedWord
from stenofarm.transcript.numbers import chinese, english
from stenofarm.transcript.numbers.edits import Edit

# "Twenty ... five" is two numbers.
_SEPARATING_PAUSE = to_samples(0.6)
# Each takes a sentence and the offsets in it of the words after a pause, and gives edits in order.
_GRAMMARS: dict[str, Callable[[str, Set[int]], Iterable[Edit]]] = {
    "en": english.find_numbers,
    "yue": chinese.find_numbers,
    "zh": chinese.find_numbers,
}


def with_digits(words: list[PlacedWord]) -> list[PlacedWord]:
    """Take one sentence. The words that a number touches become one, which spans them all."""
    if not words or not (find_numbers := _GRAMMARS.get(words[0].source.language)):
        return words
    text = "".join([word.text for word in words])
    bounds = [0, *accumulate(len(word.text) for word in words)]
    pauses = {
        offset + len(word.text) - len(word.text.lstrip())
        for offset, (before, word) in zip(bounds[1:], pairwise(words), strict=False)
        if word.start - before.end >= _SEPARATING_PAUSE
    }
    written = list(words)
    # From the end, so that the offsets and indices of earlier edits still hold.
    for edit in reversed(list(find_numbers(text, pauses))):
        first, last = bisect_right(bounds, edit.start) - 1, bisect_left(bounds, edit.end)
        touched = written[first:last]
        whole, offset = "".join([word.text for word in touched]), bounds[first]
        whole = whole[: edit.start - offset] + edit.text + whole[edit.end - offset :]
        written[first:last] = [_merged(touched, whole)]
        del bounds[first + 1 : last]
    return written


def _merged(words: Sequence[PlacedWord], text: str) -> PlacedWord:
    tokens = [token for word in words for token in word.tokens or ()]
    return replace(
        words[0],
        text=text,
        end=words[-1].end,
        logprob=sum(word.logprob for word in words),
        token_count=sum(word.token_count for word in words),
        tokens=None if all(word.tokens is None for word in words) else tokens,
        estimated=words[0].estimated or words[-1].estimated,
    )
