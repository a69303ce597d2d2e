"""Joins two hearings of the same seconds, so that each word is kept once."""

from collections.abc import Sequence

from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import PlacedWord

_MAX_DISAGREEMENT = to_samples(0.5)
# A repeated word is told from its twin by time alone, so agreement counts for more than place.
_DISAGREEMENT_COST = 10


def find_seam(
    earlier: Sequence[PlacedWord], later: Sequence[PlacedWord], overlap: Span
) -> tuple[int, int]:
    """Give `(i, j)` such that `earlier[:i]` followed by `later[j:]` says everything once.

    Each chunk is least sure at its own edge, so the seam is a word that both heard near the middle
    of the overlap. Without such a word it is the middle itself.
    """
    if not earlier or not later:
        return len(earlier), 0
    centre = (overlap.start + overlap.end) // 2
    tail = [(i, word) for i, word in enumerate(earlier) if word.end > overlap.start]
    head = [(j, word) for j, word in enumerate(later) if word.start < overlap.end]
    shared = [
        (_DISAGREEMENT_COST * disagreement + abs(_middle(first) - centre), i, j)
        for i, first in tail
        for j, second in head
        if (disagreement := abs(_middle(first) - _middle(second))) <= _MAX_DISAGREEMENT
        and normalise_word(first.text) == normalise_word(second.text)
    ]
    if shared:
        _, i, j = min(shared)
        # The later chunk has heard what follows the word, so its punctuation is the better one,
        # unless it began with the word and took it for the start of a sentence.
        return (i, j) if j else (i + 1, j + 1)

    kept = sum(_middle(word) < max(centre, later[0].start) for word in earlier)
    heard_until = earlier[kept - 1].end if kept else overlap.start
    return kept, sum(_middle(word) < heard_until for word in later)


def _middle(word: PlacedWord) -> int:
    return (word.start + word.end) // 2
