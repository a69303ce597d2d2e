"""Decides the language of a whole recording."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from stenofarm.transcript.placed import PlacedWord


class LanguageVote:
    """Weighs each chunk's opinion by how long its words take, so that music has no say."""

    def __init__(self) -> None:
        self._votes: defaultdict[str, float] = defaultdict(float)
        self._total = 0

    def add(self, words: Iterable[PlacedWord]) -> None:
        for probabilities, run in groupby(words, attrgetter("source.language_probabilities")):
            samples = sum([word.end - word.start for word in run])
            self._total += samples
            for language, probability in probabilities.items():
                self._votes[language] += probability * samples

    def winner(self) -> tuple[str, float] | None:
        """Give the language and its share of the vote, unless there were no words."""
        if not self._votes or not self._total:
            return None
        language = max(self._votes, key=self._votes.__getitem__)
        return language, self._votes[language] / self._total
