"""Gathers what was kept of several hearings into one chunk's result."""

from stenofarm.speech.guards.duplicates import hull, stretched, without_duplicates
from stenofarm.speech.guards.hearing import Hearing, Listener
from stenofarm.text.unicode import normalise_word, spaced_after
from stenofarm.timebase import Span, union
from stenofarm.transcript.chunks import ChunkResult, ChunkWord


class Draft:
    def __init__(self, listener: Listener, first: Hearing) -> None:
        self._listener = listener
        self._first = first.result
        self._words: list[ChunkWord] = []
        self._others: dict[str, float] = {}
        self._fallback_timing = False
        self.unreliable: list[Span] = []

    def insert(self, hearing: Hearing, words: list[ChunkWord], *, fills_hole: bool) -> None:
        if not words:
            return
        before, after = self._around(words[0])
        # A neighbour may have grown into a hole since that was found.
        span = hull(words)
        start = max([span.start, *(word.end for word in before[-1:])])
        end = min([span.end, *(word.start for word in after[:1])])
        if span.length and start < end:
            words = stretched(words, Span(start, end))
        if fills_hole:
            before, words, after = without_duplicates(self._listener, before, words, after)
        if hearing.language != self._first.language:
            self._others.setdefault(hearing.language, hearing.probability)
            words = [word.model_copy(update={"language": hearing.language}) for word in words]
        self._fallback_timing |= hearing.result.fallback_timing
        self._words = _joined(_joined(before, words), after)

    def words_in(self, span: Span) -> list[ChunkWord]:
        return [word for word in self._words if word.start < span.end and word.end > span.start]

    def restore(self, opener: ChunkWord, following: ChunkWord) -> None:
        """Give back their first times to two words that `rejoin_openers` has moved."""
        index = sum(word.start < following.start for word in self._words)
        pair = self._words[index : index + 2]
        if [normalise_word(word.text) for word in pair] == [
            normalise_word(opener.text),
            normalise_word(following.text),
        ]:
            self._words[index] = pair[0].at(opener.start, opener.end)
            self._words[index + 1] = pair[1].at(following.start, pair[1].end)

    def new_among(self, words: list[ChunkWord]) -> list[ChunkWord]:
        """Give those of a retry's words that are not the word before or after its hole."""
        before, after = self._around(words[0]) if words else ([], [])
        if before and normalise_word(words[0].text) == normalise_word(before[-1].text):
            words = words[1:]
        if words and after and normalise_word(words[-1].text) == normalise_word(after[0].text):
            words = words[:-1]
        return words

    def has_replaced(self, strays: list[ChunkWord]) -> bool:
        """Say whether other words now lie over these, or the last words repeat one of them."""
        later = [word for word in self._words if word.end > strays[0].start]
        ending = {normalise_word(word.text) for word in later[-len(strays) - 1 :]}
        return bool(later) and (
            later[0].start < strays[-1].end
            or any(normalise_word(word.text) in ending for word in strays)
        )

    def finished(self) -> ChunkResult:
        update = {
            "words": self._words,
            "unreliable": union(self.unreliable),
            "other_languages": self._others,
            "fallback_timing": self._fallback_timing,
        }
        return self._first.model_copy(update=update)

    def _around(self, word: ChunkWord) -> tuple[list[ChunkWord], list[ChunkWord]]:
        index = sum(each.start < word.start for each in self._words)
        return self._words[:index], self._words[index:]


def _joined(before: list[ChunkWord], after: list[ChunkWord]) -> list[ChunkWord]:
    if not before or not after:
        return before + after
    text = spaced_after(before[-1].text, after[0].text)
    return [*before, after[0].model_copy(update={"text": text}), *after[1:]]
