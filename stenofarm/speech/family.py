"""What a model family does: one plain attempt at each chunk. The guards judge the outcome."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.speech.backend import FinishReason, Floats, Generation
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.steering.reporting import tokens_of
from stenofarm.speech.tokenizer import SpelledWord
from stenofarm.timebase import Span
from stenofarm.transcript.chunks import ChunkResult, ChunkWord

_REPORTED_LANGUAGES = 5
_NOTHING = Generation((), (), "stop", ())


@dataclass(frozen=True)
class Hypothesis:
    result: ChunkResult
    finish_reason: FinishReason
    # Context that the family gave the model of its own accord.
    lead_in: str = ""
    generation: Generation = _NOTHING
    # The place of each word's first token.
    word_starts: Sequence[int] = ()


class Family(Protocol):
    """A loaded model: audio in, timed hypotheses out. All that guards, live and workers see."""

    @property
    def capabilities(self) -> Capabilities: ...

    def decode(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Hypothesis]:
        """Recognise each chunk and time its words."""


class FamilyWrapper:
    """The base of a `Family` that adds a step around another's `decode`."""

    def __init__(self, family: Family) -> None:
        self._family = family

    @property
    def capabilities(self) -> Capabilities:
        return self._family.capabilities


def likeliest(
    languages: Sequence[str], logprobs: Floats, allowed: Collection[str] = ()
) -> dict[str, float]:
    """Give probabilities among the languages alone, or the `allowed` ones, highest first."""
    if allowed:
        logprobs = logprobs[[language in allowed for language in languages]]
        languages = [language for language in languages if language in allowed]
    weights = np.exp(logprobs - logprobs.max())
    best = np.argsort(-weights, kind="stable")[:_REPORTED_LANGUAGES]
    return {languages[index]: float(weights[index] / weights.sum()) for index in best}


def text_tokens(generation: Generation) -> Sequence[int]:
    return generation.tokens[:-1] if generation.finish_reason == "stop" else generation.tokens


def untimed(words: Sequence[SpelledWord]) -> list[Span]:
    return [Span(0, 0)] * len(words)


def word_starts(words: Sequence[SpelledWord]) -> list[int]:
    return [word.tokens.start for word in words]


def timed_words(
    words: Sequence[SpelledWord], spans: Sequence[Span], generation: Generation
) -> list[ChunkWord]:
    return [
        ChunkWord(
            text=word.text,
            start=span.start,
            end=span.end,
            logprob=sum(generation.logprobs[word.spoken.start : word.spoken.stop]),
            token_count=len(word.spoken),
            tokens=tokens_of(word, generation),
        )
        for word, span in zip(words, spans, strict=True)
    ]
