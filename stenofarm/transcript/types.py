"""The transcript as users receive it. Times are seconds, as a player shows them."""

from typing import Literal

from pydantic import BaseModel

GapReason = Literal["no_speech", "undecodable", "unreliable"]
TranscriptFormat = Literal["json", "txt", "srt", "vtt"]


class Word(BaseModel):
    word: str
    start: float
    end: float
    confidence: float


class Segment(BaseModel):
    """A sentence, or as much of one as lies between two long pauses."""

    start: float
    end: float
    text: str
    language: str
    avg_logprob: float
    no_speech_prob: float
    channel: int | None = None
    speaker: str | None = None
    words: list[Word]


class Gap(BaseModel):
    """A stretch of the recording that has no words, and why."""

    start: float
    end: float
    reason: GapReason


class Notice(BaseModel):
    """A warning or an error: `code` is stable, `message` is for people."""

    code: str
    message: str


class Transcript(BaseModel):
    text: str
    language: str | None
    language_probability: float | None
    duration: float
    model: str
    segments: list[Segment]
    gaps: list[Gap]
    warnings: list[Notice]
