"""Decides the language of a whole recording."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter, itemgetter

from stenofarm.transcript.placed import PlacedWord

_MIN_REPORTED_SHARE = 0.001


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

    def shares(self) -> dict[str, float]:
        """Give each language's share of the vote, highest first. Without words there is none."""
        ranked = sorted(self._votes.items(), key=itemgetter(1), reverse=True) if self._total else []
        return {
            language: votes / self._total
            for place, (language, votes) in enumerate(ranked)
            if not place or votes >= _MIN_REPORTED_SHARE * self._total
        }
