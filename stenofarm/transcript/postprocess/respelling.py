"""Applies a job's `replacements` to a sentence's timed words.

It is no member of `PASSES`, as it must follow them all and know which words are to be masked.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise

from msgspec.structs import replace

from stenofarm.text.replacements import Replacer
from stenofarm.text.unicode import split_words
from stenofarm.transcript.chunks import TimelineWord
from stenofarm.transcript.postprocess.timed_edits import merge_timed_words


def respell(
    sentence: list[TimelineWord],
    replacer: Replacer,
    is_masked: Callable[[TimelineWord], bool] | None = None,
) -> list[TimelineWord]:
    """Return the sentence with the rules applied, except where they touch a masked word.

    Masks go by time, and new words divide it differently. So a part of what replaced a masked word
    could otherwise fall outside its mask.
    """
    respelled: list[TimelineWord] = []
    done = 0
    for first, stop, text in replacer.changes([word.text for word in sentence]):
        old = sentence[first:stop]
        if not (is_masked and any(map(is_masked, old))):
            respelled += [*sentence[done:first], *_time_words(old, split_words(text))]
            done = stop
    return respelled + sentence[done:]


def _time_words(old: Sequence[TimelineWord], texts: Sequence[str]) -> Iterator[TimelineWord]:
    """Give the texts the old words' times: one for one, or else shared out by their lengths."""
    if len(texts) == len(old):
        yield from (replace(word, text=text) for word, text in zip(old, texts, strict=True))
        return
    whole = merge_timed_words(old, "".join(texts))
    offsets = [0, *accumulate(len(text.strip()) for text in texts)]
    edges = [whole.start + (whole.end - whole.start) * at // offsets[-1] for at in offsets]
    estimated, tokens = whole.estimated or len(texts) > 1, whole.tokens
    for text, (start, end) in zip(texts, pairwise(edges), strict=True):
        yield replace(whole, text=text, start=start, end=end, estimated=estimated, tokens=tokens)
        # The model's tokens are listed once.
        tokens = None if tokens is None else []
