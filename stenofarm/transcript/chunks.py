"""A chunk's recognition result: as workers write it, and as stitching reads it.

Results are stored as JSON and read by later releases: a new field needs a default, and no field
changes its name or meaning. Their times are samples from the start of the chunk.
"""

from collections.abc import Set
from typing import Any

import msgspec
from pydantic import BaseModel, ConfigDict, Field

from stenofarm.timebase import Span
from stenofarm.transcript.types import Entity, Token, is_none

# The ISO 639-2 code for an undetermined language.
UNDETERMINED = "und"


class ChunkWord(BaseModel):
    """A recognised word. `text` has its punctuation, and a leading space if one comes first."""

    model_config = ConfigDict(frozen=True)

    text: str
    start: int
    end: int
    # The sum over the word's tokens, so that any run of words has an exact mean.
    logprob: float
    token_count: int = 1
    tokens: list[Token] | None = Field(default=None, exclude_if=is_none)
    # None if it is the chunk's language.
    language: str | None = Field(default=None, exclude_if=is_none)

    def shifted(self, samples: int) -> "ChunkWord":
        return self.at(self.start + samples, self.end + samples)

    def at(self, start: int, end: int) -> "ChunkWord":
        return self.model_copy(update={"start": start, "end": end})


class ChunkResult(BaseModel):
    model_config = ConfigDict(frozen=True)

    words: list[ChunkWord]
    # The language that the words were decoded in, and the likeliest few that were detected. From
    # a model that names none: the job's or the model's only language, or else `UNDETERMINED`, with
    # a probability of 1 as for any language that was not detected.
    language: str
    language_probabilities: dict[str, float]
    # 0 from a model that has no such score.
    no_speech_prob: float
    # Speech for which no trustworthy words could be had.
    unreliable: list[Span] = []
    # None if the channels were downmixed.
    channel: int | None = None
    # The languages of code-switched words, each with its detected probability.
    other_languages: dict[str, float] = {}
    # The forced aligner does not know the language.
    fallback_timing: bool = False
    # The languages whose words the job's model left to another, each with that model's name.
    fallback_models: dict[str, str] = {}
    # The job's model writes what is said: fillers, false starts and numbers in words.
    spoken_form: bool = False
    # The languages of `unreliable` passages that have no words because the model lacks them.
    untranscribed_languages: list[str] = []

    def with_language_probability(self, probability: float) -> "ChunkResult":
        """Return a copy with the probability of a forced language, which the model gives as 1."""
        return self.model_copy(update={"language_probabilities": {self.language: probability}})


def with_untranscribed_language(result: ChunkResult, known: Set[str]) -> ChunkResult:
    """List a whole chunk's language as untranscribed, if it is not `known` to its model."""
    is_explained = {UNDETERMINED, *known, *result.fallback_models, *result.untranscribed_languages}
    if result.words or not result.unreliable or result.language in is_explained:
        return result
    languages = [result.language, *result.untranscribed_languages]
    return result.model_copy(update={"untranscribed_languages": languages})


def mean_logprob(words: list[ChunkWord]) -> float:
    return sum(word.logprob for word in words) / sum(word.token_count for word in words)


class StoredWord(msgspec.Struct, gc=False):
    """The fields and defaults of `ChunkWord`, for `StoredResult`."""

    text: str
    start: int
    end: int
    logprob: float
    token_count: int = 1
    tokens: list[Any] | None = None
    language: str | None = None


class StoredResult(msgspec.Struct):
    """The fields and defaults of `ChunkResult`, parsed in a fifth of the time.

    A field that is added to one must be added to the other. A test compares them.
    """

    words: list[StoredWord]
    language: str
    language_probabilities: dict[str, float]
    no_speech_prob: float
    unreliable: list[Span] = []
    channel: int | None = None
    other_languages: dict[str, float] = {}
    fallback_timing: bool = False
    fallback_models: dict[str, str] = {}
    spoken_form: bool = False
    untranscribed_languages: list[str] = []


parse_results = msgspec.json.Decoder(list[tuple[Span, StoredResult]]).decode

AnyResult = ChunkResult | StoredResult
SpanResult = tuple[Span, AnyResult]


# The garbage collector need not watch these, as long as no result refers to one.
class TimelineWord(msgspec.Struct, gc=False):
    """A mutable copy of a `ChunkWord`, timed in samples from the start of the recording."""

    text: str
    start: int
    end: int
    logprob: float
    token_count: int
    source: AnyResult
    # Each is a `Token`, or its fields.
    tokens: list[Any] | None = None
    estimated: bool = False
    redacted: Entity | None = None


def with_language(result: AnyResult, language: str, probability: float) -> AnyResult:
    """Return a `source` for those of a chunk's words that are in another language."""
    return StoredResult(
        [],
        language,
        {language: probability},
        result.no_speech_prob,
        channel=result.channel,
        fallback_timing=result.fallback_timing,
        fallback_models=result.fallback_models,
        spoken_form=result.spoken_form,
    )


def is_spoken_form(source: AnyResult) -> bool:
    """Return whether the words in the source's own language are written as they were said."""
    return source.spoken_form and source.language not in source.fallback_models


def written_by(source: AnyResult, model: str) -> str:
    """Return which model wrote the words in the source's own language, in a job for `model`."""
    return source.fallback_models.get(source.language, model)


def to_timeline_words(result: AnyResult, offset: int) -> list[TimelineWord]:
    """Copy a chunk's words onto the recording's timeline. The chunk starts at `offset`."""
    sources: dict[str | None, AnyResult] = {None: result}
    for language, probability in result.other_languages.items():
        sources[language] = with_language(result, language, probability)
    return [
        TimelineWord(
            w.text,
            offset + w.start,
            offset + w.end,
            w.logprob,
            w.token_count,
            sources[w.language],
            w.tokens,
        )
        for w in result.words
    ]
