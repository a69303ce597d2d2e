"""Mends the word times beside speech that a model skipped."""

from collections.abc import Sequence

from stenofarm.timebase import Span
from stenofarm.transcript.chunks import ChunkWord
from stenofarm.transcript.writing import has_clause_mark, has_sentence_mark


def rejoin_openers(words: Sequence[ChunkWord], holes: Sequence[Span]) -> list[ChunkWord]:
    """Move a word that opens a phrase, and stands alone before a hole, to the rest of its phrase.

    A decoder that skips a sentence still looks at that sentence while it writes the first word of
    the next. Left there, the word would be parted from its own when the hole is filled.
    """
    words = list(words)
    for hole in holes:
        index = sum(word.end <= hole.start for word in words) - 1
        if not 0 <= index < len(words) - 1 or _ends_phrase(words[index]):
            continue
        if index == 0 or _ends_phrase(words[index - 1]):
            opener, following = words[index : index + 2]
            middle = (following.start + following.end) // 2
            words[index] = opener.at(following.start, middle)
            words[index + 1] = following.at(middle, following.end)
    return words


def _ends_phrase(word: ChunkWord) -> bool:
    return has_sentence_mark(word.text) or has_clause_mark(word.text)
