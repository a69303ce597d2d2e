"""The transcript as users receive it. Times are seconds, as a player shows them."""

import operator
from typing import Literal

from pydantic import BaseModel, Field

GapReason = Literal["no_speech", "undecodable", "unreliable", "outside_range"]
# What a masked word was. `unchecked` is speech in a language that redaction does not cover.
Entity = Literal[
    "card_number", "card_expiry", "card_code", "phone", "account", "email", "name", "address",
    "birth_date", "unchecked",
]  # fmt: skip
TranscriptFormat = Literal[
    "json", "txt", "srt", "vtt", "paragraphs", "paragraphs_txt", "docx", "csv", "words_csv", "ttml",
    "ass", "rttm", "podcast",
]  # fmt: skip


def is_none(value: object) -> bool:
    return value is None


class Alternative(BaseModel):
    token: str
    id: int
    logprob: float


class Token(Alternative):
    """One decoding step. `alternatives` are its likeliest tokens, best first."""

    alternatives: list[Alternative] = []


class Word(BaseModel):
    word: str
    start: float
    end: float
    confidence: float
    speaker: str | None = Field(default=None, exclude_if=is_none)
    # Its time is inferred from the words around it.
    estimated: bool = Field(default=False, exclude_if=operator.not_)
    # A correction wrote it.
    edited: bool = Field(default=False, exclude_if=operator.not_)
    tokens: list[Token] | None = Field(default=None, exclude_if=is_none)
    redacted: Entity | None = Field(default=None, exclude_if=is_none)


class Segment(BaseModel):
    """A sentence, or as much of one as one speaker says between two long pauses."""

    start: float
    end: float
    text: str
    language: str
    avg_logprob: float
    no_speech_prob: float
    channel: int | None = None
    speaker: str | None = None
    # `speaker` is the name of a voice or a channel, and not one of our letters.
    speaker_named: bool = Field(default=False, exclude_if=operator.not_)
    # Only where the job's model may leave speech to its fallback model.
    model: str | None = Field(default=None, exclude_if=is_none)
    words: list[Word]


class Gap(BaseModel):
    """A stretch of the recording that has no words, and why."""

    start: float
    end: float
    reason: GapReason


# The code of the warning that a transcript has no speakers, as finding them failed.
LACKS_SPEAKERS = "diarization_failed"


class Notice(BaseModel):
    """A warning or an error: `code` is stable, `message` is for people."""

    code: str
    message: str


class Unspoken(BaseModel):
    """A passage of the script that is not in the audio. It would have come `at` this time."""

    text: str
    at: float


class Unscripted(BaseModel):
    """Speech that is not in the script, as it was recognised."""

    start: float
    end: float
    text: str


class Transcript(BaseModel):
    text: str
    language: str | None
    language_probability: float | None
    duration: float
    # The first of `models`, which are those that wrote it, most speech first.
    model: str
    models: list[str] = Field(default_factory=lambda fields: [fields.get("model")])
    segments: list[Segment]
    gaps: list[Gap]
    warnings: list[Notice]
    language_probabilities: dict[str, float] = {}
    audio_track: int | None = None
    revision: int = Field(default=0, exclude_if=operator.not_)
    unspoken: list[Unspoken] | None = Field(default=None, exclude_if=is_none)
    unscripted: list[Unscripted] | None = Field(default=None, exclude_if=is_none)


class Media(BaseModel, frozen=True):
    """What decoding learnt of a recording. It is stored, so fields need defaults."""

    # The first that was read: from 0, among the audio tracks.
    track: int | None = None
    # How many were chunked separately, or None if they were downmixed.
    channels: int | None = None
    notices: list[Notice] = []
    # Only the job's time range was chunked. `jobs_time_range_check` reads this.
    is_cropped: bool = Field(default=False, exclude_if=operator.not_)
