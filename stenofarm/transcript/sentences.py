"""Groups timed words into sentences."""

import re
from collections.abc import Iterable, Iterator

from stenofarm.timebase import to_samples
from stenofarm.transcript.placed import PlacedWord
from stenofarm.transcript.writing import has_clause_mark, has_sentence_mark

_LONG_PAUSE = to_samples(2)
# Speech that the model left unpunctuated is broken up, at a clause or a pause if it has one.
_MAX_SENTENCE = to_samples(30)
_CLAUSE_WORTH = to_samples(0.5)
# Titles and initials: a capital follows their full stop, as it would a sentence's.
_ABBREVIATION = re.compile(
    r"\W*(Mr|Mrs|Ms|Messrs|Dr|Dra|Prof|Rev|St|Mt|Sr|Sra|Jr|Mme|Mlle|Hr|Fr|Nr|Gen|Capt|Col|Lt|Sgt"
    r"|Sen|Gov|vs|e\.g|i\.e|[A-HJ-Z]|(?:[A-Z]\.)+[A-Z])\."
)


def find_sentences(words: Iterable[PlacedWord]) -> Iterator[list[PlacedWord]]:
    held: list[PlacedWord] = []
    for word in words:
        if held and _ends(held[-1], word):
            yield held
            held = []
        held.append(word)
        if word.end - held[0].start > _MAX_SENTENCE and len(held) > 1:
            split = _best_break(held)
            yield held[:split]
            held = held[split:]
    if held:
        yield held


def _ends(word: PlacedWord, following: PlacedWord) -> bool:
    if following.start - word.end >= _LONG_PAUSE:
        return True
    if following.source is not word.source and following.source.language != word.source.language:
        return True
    return (
        has_sentence_mark(word.text)
        and not _ABBREVIATION.fullmatch(word.text)
        and not following.text.lstrip()[:1].islower()
    )


def _best_break(words: list[PlacedWord]) -> int:
    last = len(words) - 1
    later_half = range(last, last // 2, -1)
    return max(later_half, key=lambda i: _break_merit(words[i - 1], words[i]))


def _break_merit(word: PlacedWord, following: PlacedWord) -> int:
    is_marked = has_clause_mark(word.text) or has_sentence_mark(word.text)
    return following.start - word.end + _CLAUSE_WORTH * is_marked
