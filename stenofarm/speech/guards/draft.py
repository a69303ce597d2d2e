"""Gathers what was kept of several hearings into one chunk's result."""

from stenofarm.speech.guards.hearing import Hearing
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from stenofarm.transcript.spans import union
from stenofarm.transcript.writing import bare, spaced_after

# Two hearings of one word lie this close.
_SAME_WORD = to_samples(0.3)


class Draft:
    def __init__(self, first: Hearing) -> None:
        self._first = first.result
        self._words: list[ChunkWord] = []
        self._others: dict[str, float] = {}
        self._fallback_timing = False
        self.unreliable: list[Span] = []

    def insert(self, hearing: Hearing, words: list[ChunkWord], *, fills_hole: bool) -> None:
        """A hole's edge may hold some of a neighbour's sound, and give that word again."""
        if not words:
            return
        index = sum(word.start < words[0].start for word in self._words)
        before, after = self._words[:index], self._words[index:]
        if fills_hole and before and _is_doubled(before[-1], words[0], words[1:2]):
            words = words[1:]
        if fills_hole and words and after and _is_doubled(words[-1], after[0], words[-2:-1]):
            words = words[:-1]
        if hearing.language != self._first.language:
            self._others.setdefault(hearing.language, hearing.probability)
            words = [word.model_copy(update={"language": hearing.language}) for word in words]
        self._fallback_timing |= hearing.result.fallback_timing
        self._words = _joined(_joined(before, words), after)

    def has_replaced(self, strays: list[ChunkWord]) -> bool:
        """Say whether other words now lie over these, or the last words repeat one of them."""
        later = [word for word in self._words if word.end > strays[0].start]
        ending = {bare(word.text) for word in later[-len(strays) - 1 :]}
        return bool(later) and (
            later[0].start < strays[-1].end or any(bare(word.text) in ending for word in strays)
        )

    def finished(self) -> ChunkResult:
        update = {
            "words": self._words,
            "unreliable": union(self.unreliable),
            "other_languages": self._others,
            "fallback_timing": self._fallback_timing,
        }
        return self._first.model_copy(update=update)


def _is_doubled(first: ChunkWord, second: ChunkWord, beside: list[ChunkWord]) -> bool:
    """A word that one hearing has twice running is being repeated by its speaker."""
    said = bare(first.text)
    is_repeated = any(bare(word.text) == said for word in beside)
    return said == bare(second.text) and second.start - first.end < _SAME_WORD and not is_repeated


def _joined(before: list[ChunkWord], after: list[ChunkWord]) -> list[ChunkWord]:
    if not before or not after:
        return before + after
    text = spaced_after(before[-1].text, after[0].text)
    return [*before, after[0].model_copy(update={"text": text}), *after[1:]]
