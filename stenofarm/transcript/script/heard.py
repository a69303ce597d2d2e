"""The recognised words of a whole recording, held as arrays."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from operator import attrgetter

from stenofarm.timebase import Runs, Span, uncovered
from stenofarm.transcript.chunks import PlacedWord, Result, StoredResult
from stenofarm.transcript.script.words import Lexicon, Words, split_words

# Words that are closer than this leave no room for others between them.
_TOUCHING = 1600


class Heard(Words):
    def __init__(self, lexicon: Lexicon, length: int) -> None:
        super().__init__(lexicon)
        self.length = length
        self.starts, self.ends = array("q"), array("q")
        # For one token of the word.
        self.logprobs = array("f")
        # Time in which anything may have been said, in order.
        self.doubtful: list[Span] = []
        self._sources: list[Result] = []
        self._source_starts = array("q")

    def add(self, words: Iterable[PlacedWord]) -> None:
        source = None
        for word in words:
            if word.source is not source:
                source = word.source
                self._sources.append(_without_words(source))
                self._source_starts.append(len(self))
            self._add_word(word)

    def doubt(self, lost: Iterable[Span]) -> None:
        """Take ordered, separate spans in which words may have been lost."""
        for span in lost:
            words = Runs(bridge=_TOUCHING)
            for index in range(self.first_after(span.start), bisect_left(self.starts, span.end)):
                words.add(self.starts[index], self.ends[index])
            self.doubtful += uncovered(words, span)

    def first_after(self, time: int) -> int:
        return bisect_right(self.ends, time)

    def between(self, start: int, stop: int) -> Span:
        """Give the time from the end of the word before `start` to the start of word `stop`."""
        return Span(
            self.ends[start - 1] if start else 0,
            self.starts[stop] if stop < len(self) else self.length,
        )

    def doubtful_in(self, span: Span) -> list[Span]:
        """`span` must begin and end at words."""
        first = bisect_left(self.doubtful, span.start, key=attrgetter("start"))
        return self.doubtful[first : bisect_left(self.doubtful, span.end, key=attrgetter("start"))]

    def main_language(self) -> str | None:
        counts = Counter(source.language for source in self._sources)
        return max(counts, key=counts.__getitem__, default=None)

    def source(self, index: int) -> Result:
        return self._sources[bisect_right(self._source_starts, index) - 1]

    def _add_word(self, word: PlacedWord) -> None:
        """A token of several Chinese characters is divided, as the script is."""
        pieces = [word.text] if word.text.isascii() else split_words(word.text) or [word.text]
        count, length = len(pieces), word.end - word.start
        edges = [word.start + length * index // count for index in range(count + 1)]
        for piece, (start, end) in zip(pieces, pairwise(edges), strict=True):
            self._add(piece)
            self.starts.append(start)
            self.ends.append(end)
            self.logprobs.append(word.logprob / word.token_count)


def _without_words(result: Result) -> Result:
    return StoredResult(
        words=[],
        language=result.language,
        language_probabilities=result.language_probabilities,
        no_speech_prob=result.no_speech_prob,
    )
