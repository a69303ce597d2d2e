"""The text of an utterance that is still being spoken.

Each step decodes all of its audio again. What earlier steps have settled is forced as a prefix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Attempt, Family, text_tokens
from stenofarm.speech.guards.inventions import DOUBTFUL_NO_SPEECH_PROB
from stenofarm.speech.guards.loops import find_loop
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.spelling import digits_in, is_dictated
from stenofarm.transcript.chunks import ChunkWord
from stenofarm.transcript.writing import bare

# The digits that follow show the model that "take" was "six". A longer run is no card number.
_MAX_OPEN_DIGITS = 24
# The model gives such a word less than an even chance.
_DOUBTFUL_WORD_LOGPROB = -0.7


@dataclass(frozen=True)
class Pace:
    chunk: int
    unfixed_chunks: int
    unfixed_tokens: int
    max_new_tokens: int
    # If hearing an utterance takes longer than this, its drafts are hurried.
    patience_seconds: float = inf


@dataclass(frozen=True)
class Partial:
    """`tentative` has any space that comes between the two."""

    settled: str = ""
    tentative: str = ""


class Draft:
    def __init__(self, family: Family, options: RecognitionOptions, pace: Pace) -> None:
        self._family, self._pace = family, pace
        # With the prefix and its language, once there is one.
        self.options = options
        self.settled_words = 0
        # The samples that the last step heard, and the step that last settled a word.
        self.heard = self.settled_by = 0
        # No word settles before there are so many samples.
        self.settles_from = 0
        self._steps = 0
        self._settled_text = ""
        self._last_words: list[str] = []
        # Those that would have settled, but for an open number or a doubtful word.
        self._open_tokens = 0

    def step(self, samples: Floats, is_hurried: bool = False) -> Partial:
        pace = self._pace
        # A late step has more to say.
        chunks = max(round((len(samples) - self.heard) / pace.chunk), 1)
        budget = chunks * pace.max_new_tokens + self._open_tokens
        asked = replace(self.options, draft_tokens=budget, is_hurried=is_hurried)
        (attempt,) = self._family.attempt([(samples, asked)])
        self.heard, self._steps = len(samples), self._steps + 1
        words = attempt.result.words[: self._sound_words(attempt)]
        if self._steps >= pace.unfixed_chunks:
            self._settle(attempt, len(words))
        self._last_words = [bare(word.text) for word in words]
        return self.partial(words)

    def partial(self, words: Sequence[ChunkWord]) -> Partial:
        """Take a hypothesis that goes on from the settled words."""
        settled = self._settled_text
        tentative = "".join(word.text for word in words[self.settled_words :])
        return Partial(settled, tentative if settled else tentative.lstrip())

    def _sound_words(self, attempt: Attempt) -> int:
        result = attempt.result
        if result.no_speech_prob > DOUBTFUL_NO_SPEECH_PROB:
            return self.settled_words
        loop = find_loop(result.words)
        return len(result.words) if loop is None else max(loop, self.settled_words)

    def _settle(self, attempt: Attempt, sound_words: int) -> None:
        """Only whole words settle, and so only whole characters. The last may be cut short."""
        starts = attempt.word_starts[:sound_words]
        last_fixed = len(text_tokens(attempt.generation)) - self._pace.unfixed_tokens
        # A token may hold the end of one word and the start of the next.
        ends = [i for i in range(1, len(starts)) if starts[i - 1] < starts[i] <= last_fixed]
        words = attempt.result.words[:sound_words]
        most = min(_start_of_open_number(words), self._first_doubtful(words))
        if self.heard < self.settles_from:
            most = 0
        count = max((i for i in ends if i <= most), default=0)
        open_from = max(count, self.settled_words)
        self._open_tokens = (
            starts[ends[-1]] - starts[open_from] if ends and ends[-1] > open_from else 0
        )
        if count > self.settled_words:
            prefix = attempt.generation.part(0, starts[count])
            self.options = replace(self.options, prefix=prefix, language=attempt.result.language)
            self.settled_words, self.settled_by = count, self.heard
            self._settled_text = "".join(word.text for word in words[:count]).lstrip()

    def _first_doubtful(self, words: Sequence[ChunkWord]) -> int:
        """Give the index of the first new word that is doubtful and that the last step lacked.

        It may settle once two steps agree on it, as in LocalAgreement (arxiv.org/abs/2005.11185).
        """
        last = self._last_words[self.settled_words :]
        for index, word in enumerate(words[self.settled_words :], self.settled_words):
            if word.logprob < _DOUBTFUL_WORD_LOGPROB and bare(word.text) not in last:
                return index
        return len(words)


def ends_in_number(words: Sequence[ChunkWord]) -> bool:
    """Say whether the last words are digits or letters that more may follow.

    The very last may be one that was misheard.
    """
    texts = [word.text for word in words[-4:]]
    is_spelled = len(texts) > 1 and all(
        len(bare(text)) == 1 and text.isascii() for text in texts[-2:]
    )
    return is_spelled or any(map(is_dictated, texts[-1:])) or sum(map(is_dictated, texts)) > 1


def _start_of_open_number(words: Sequence[ChunkWord]) -> int:
    """Give the index of the first word of a number that is being read, or else of the end.

    A word among the digits, or just before them, may be one that was misheard.
    """
    if not ends_in_number(words):
        return len(words)
    start = len(words)
    while any(digits_in(word.text) for word in words[max(start - 3, 0) : start]):
        start -= 1
    digits = sum(len(digits_in(word.text)) for word in words[start:])
    return max(start - 2, 0) if digits <= _MAX_OPEN_DIGITS else len(words)
