"""Groups timed words into sentences."""

import re
from collections.abc import Iterator, Sequence

from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import ChunkWord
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


def find_sentences(words: Sequence[ChunkWord], languages: Sequence[str]) -> Iterator[slice]:
    """Give the slice of `words` that each sentence takes. `languages` has one entry a word."""
    first = 0
    for index in range(1, len(words)):
        if languages[index] != languages[index - 1] or _ends(words[index - 1], words[index]):
            yield slice(first, index)
            first = index
        elif words[index].end - words[first].start > _MAX_SENTENCE:
            later_half = range(index, (first + index) // 2, -1)
            split = max(later_half, key=lambda i: _break_merit(words[i - 1], words[i]))
            yield slice(first, split)
            first = split
    if words:
        yield slice(first, len(words))


def _ends(word: ChunkWord, following: ChunkWord) -> bool:
    if following.start - word.end >= _LONG_PAUSE:
        return True
    return (
        has_sentence_mark(word.text)
        and not _ABBREVIATION.fullmatch(word.text)
        and not following.text.lstrip()[:1].islower()
    )


def _break_merit(word: ChunkWord, following: ChunkWord) -> int:
    is_marked = has_clause_mark(word.text) or has_sentence_mark(word.text)
    return following.start - word.end + _CLAUSE_WORTH * is_marked
