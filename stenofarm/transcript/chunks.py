"""What a worker makes of one chunk. Times are samples from the start of that chunk.

These are stored as JSON and read by later releases: a new field needs a default, and no field
changes its name or meaning.
"""

from typing import Any

import msgspec
from pydantic import BaseModel, ConfigDict, Field

from stenofarm.timebase import Span
from stenofarm.transcript.types import Token, is_none


class ChunkWord(BaseModel):
    """`text` includes its punctuation, and begins with a space if one comes before it."""

    model_config = ConfigDict(frozen=True)

    text: str
    start: int
    end: int
    # The sum over the word's tokens, so that any run of words has an exact mean.
    logprob: float
    token_count: int = 1
    tokens: list[Token] | None = Field(default=None, exclude_if=is_none)
    # If it is not its chunk's.
    language: str | None = Field(default=None, exclude_if=is_none)

    def shifted(self, samples: int) -> "ChunkWord":
        return self.at(self.start + samples, self.end + samples)

    def at(self, start: int, end: int) -> "ChunkWord":
        return self.model_copy(update={"start": start, "end": end})


class ChunkResult(BaseModel):
    model_config = ConfigDict(frozen=True)

    words: list[ChunkWord]
    # The language that the words were decoded in, and the likeliest few that were heard.
    language: str
    language_probabilities: dict[str, float]
    no_speech_prob: float
    # Speech for which no trustworthy words could be had.
    unreliable: list[Span] = []
    # None if the channels were mixed.
    channel: int | None = None
    # Those that some of the words are in, with the probability that each was heard with.
    other_languages: dict[str, float] = {}
    # The forced aligner does not know the language.
    fallback_timing: bool = False

    def heard_with(self, probability: float) -> "ChunkResult":
        """For a language that the model was told, and so had no doubt of."""
        return self.model_copy(update={"language_probabilities": {self.language: probability}})


def mean_logprob(words: list[ChunkWord]) -> float:
    return sum(word.logprob for word in words) / sum(word.token_count for word in words)


# MERGED FROM stored:
# Reads stored results for stitching, in a fifth of the time that building their models takes.
# These types have the fields and defaults of `ChunkWord` and `ChunkResult`.


class StoredWord(msgspec.Struct, gc=False):
    text: str
    start: int
    end: int
    logprob: float
    token_count: int = 1
    tokens: list[Any] | None = None
    language: str | None = None


class StoredResult(msgspec.Struct):
    words: list[StoredWord]
    language: str
    language_probabilities: dict[str, float]
    no_speech_prob: float
    unreliable: list[Span] = []
    channel: int | None = None
    other_languages: dict[str, float] = {}
    fallback_timing: bool = False


parse_results = msgspec.json.Decoder(list[tuple[Span, StoredResult]]).decode


# MERGED FROM placed:
# A word as stitching passes it along. Times are samples from the start of the recording.

Result = ChunkResult | StoredResult
Chunk = tuple[Span, Result]


# The collector need not watch these, as long as no result refers to one.
class PlacedWord(msgspec.Struct, gc=False):
    """A copy of a `ChunkWord`, which the stages of stitching may edit."""

    text: str
    start: int
    end: int
    logprob: float
    token_count: int
    source: Result
    # Each is a `Token`, or its fields.
    tokens: list[Any] | None = None
    estimated: bool = False


def relabelled(result: Result, language: str, probability: float) -> Result:
    """Give the source for those of a chunk's words that are in another language."""
    return StoredResult(
        [],
        language,
        {language: probability},
        result.no_speech_prob,
        channel=result.channel,
        fallback_timing=result.fallback_timing,
    )


def place(result: Result, offset: int) -> list[PlacedWord]:
    sources: dict[str | None, Result] = {None: result}
    for language, probability in result.other_languages.items():
        sources[language] = relabelled(result, language, probability)
    return [
        PlacedWord(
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
