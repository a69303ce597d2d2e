"""The text of an utterance that is still being spoken.

Each step decodes all of its audio again. What earlier steps have settled is forced as a prefix.
"""

from dataclasses import dataclass, replace
from math import inf

from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Attempt, Family, text_tokens
from stenofarm.speech.guards.inventions import DOUBTFUL_NO_SPEECH_PROB
from stenofarm.speech.guards.loops import find_loop
from stenofarm.speech.recogniser import RecognitionOptions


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
        self._steps = 0

    def step(self, samples: Floats, is_hurried: bool = False) -> Partial:
        pace = self._pace
        # A late step has more to say.
        chunks = max(round((len(samples) - self.heard) / pace.chunk), 1)
        asked = replace(
            self.options, draft_tokens=chunks * pace.max_new_tokens, is_hurried=is_hurried
        )
        (attempt,) = self._family.attempt([(samples, asked)])
        self.heard, self._steps = len(samples), self._steps + 1
        words = attempt.result.words[: self._sound_words(attempt)]
        if self._steps >= pace.unfixed_chunks:
            self._settle(attempt, len(words))
        texts = [word.text for word in words]
        settled, tentative = (
            "".join(t) for t in (texts[: self.settled_words], texts[self.settled_words :])
        )
        return Partial(settled.lstrip(), tentative if settled else tentative.lstrip())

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
        count = max(
            (i for i in range(1, len(starts)) if starts[i - 1] < starts[i] <= last_fixed), default=0
        )
        if count > self.settled_words:
            prefix = attempt.generation.part(0, starts[count])
            self.options = replace(self.options, prefix=prefix, language=attempt.result.language)
            self.settled_words, self.settled_by = count, self.heard
