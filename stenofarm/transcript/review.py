"""Finds the chunks whose language, seen beside all the others, may have been misheard."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter

from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import Chunk, ChunkWord, StoredWord

# A language besides the main one is believed if so much of it was heard this clearly,
_CLEAR_SPEECH = to_samples(2)
_CLEAR_PROBABILITY = 0.9
_CLEAR_LOGPROB = -0.8
# or if it was likely for long,
_LIKELY_PROBABILITY = 0.8
_LONG_SPEECH = to_samples(45)
# or if it is also much of the whole. A small model is never sure of some languages.
_LARGE_SHARE = 0.25
# A chunk is named after the language that it begins in, so a change may lie a little earlier.
_CHUNKS_BEFORE_CHANGE = 2


@dataclass(frozen=True)
class Verdict:
    """`chunks` are numbered from 0. They should be heard again, in these `languages` alone."""

    languages: list[str]
    chunks: set[int]


@dataclass(frozen=True, slots=True)
class _Opinion:
    chunk: int
    channel: int | None
    # In the order of their turns.
    languages: tuple[str, ...]
    has_words: bool


class LanguageReview:
    def __init__(self, *, are_expected: bool = False) -> None:
        """Languages that `are_expected` are the user's own candidates, and need less proof."""
        self._are_expected = are_expected
        self._opinions: list[_Opinion] = []
        self._spoken: Counter[str] = Counter()
        self._clear: Counter[str] = Counter()
        self._likely: Counter[str] = Counter()
        self._votes: Counter[str] = Counter()

    def noting(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for index, chunk in enumerate(chunks):
            self._note(index, chunk)
            yield chunk

    def verdict(self) -> Verdict:
        if not (ranked := self._votes.most_common()):
            return Verdict([], set())
        languages = [ranked[0][0], *(code for code, _ in ranked[1:] if self._is_believed(code))]
        doubtful = {each.chunk for each in self._opinions if set(each.languages) - set(languages)}
        trusted = [each for each in self._opinions if each.has_words and each.chunk not in doubtful]
        for channel in {each.channel for each in trusted}:
            doubtful.update(_beside_changes([each for each in trusted if each.channel == channel]))
        return Verdict(languages, doubtful)

    def _note(self, index: int, chunk: Chunk) -> None:
        result = chunk[1]
        turns: list[str] = []
        said: Sequence[ChunkWord | StoredWord] = result.words
        for label, run in groupby(said, attrgetter("language")):
            words, language = list(run), label or result.language
            heard = (
                {label: result.other_languages[label]} if label else result.language_probabilities
            )
            samples = sum([word.end - word.start for word in words])
            logprob = sum([w.logprob for w in words]) / sum([w.token_count for w in words])
            turns.append(language)
            self._spoken[language] += samples
            self._votes.update({code: round(p * samples) for code, p in heard.items()})
            probability = heard.get(language, 0)
            if probability >= _LIKELY_PROBABILITY:
                self._likely[language] += samples
            if probability >= _CLEAR_PROBABILITY and logprob >= _CLEAR_LOGPROB:
                self._clear[language] += samples
        if turns or result.unreliable:
            self._opinions.append(
                _Opinion(index, result.channel, tuple(turns or [result.language]), bool(turns))
            )

    def _is_believed(self, language: str) -> bool:
        clear, likely = self._clear[language], self._likely[language]
        spoken = self._spoken[language]
        if self._are_expected:
            return likely >= _CLEAR_SPEECH or spoken >= _LONG_SPEECH
        much = max(_LONG_SPEECH, _LARGE_SHARE * self._spoken.total())
        return clear >= _CLEAR_SPEECH or likely >= _LONG_SPEECH or spoken >= much


def _beside_changes(opinions: list[_Opinion]) -> Iterator[int]:
    """Give the chunks in which a change may have gone unnoticed."""
    for after, (earlier, later) in enumerate(pairwise(opinions), 1):
        if len({earlier.languages[-1], *later.languages}) > 1:
            near = opinions[max(after - _CHUNKS_BEFORE_CHANGE, 0) : after + 1]
            yield from (each.chunk for each in near if len(each.languages) == 1)
