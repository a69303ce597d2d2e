"""A word as stitching passes it along. Times are samples from the start of the recording."""

from typing import Any

import msgspec

from stenofarm.timebase import Span
from stenofarm.transcript.chunks import ChunkResult
from stenofarm.transcript.stored import StoredResult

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
