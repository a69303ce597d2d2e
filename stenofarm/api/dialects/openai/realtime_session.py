"""The settings of a realtime transcription session, and the stream's options that they mean."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, model_validator

from stenofarm.api.dialects.openai.options import DEFAULT_ALIAS, THEIR_MODELS
from stenofarm.errors import FarmError
from stenofarm.options import LiveEncoding
from stenofarm.schemas.request import clamp_pause, validate_options
from stenofarm.text.user_input import MAX_CONTEXT_LENGTH

ONLY_TRANSCRIPTION = "This farm serves only transcription sessions, and no speech-to-speech."
# These have no VAD, so their clients commit each turn without setting `turn_detection` to null.
_MODELS_WITHOUT_VAD = ("gpt-live-transcribe", "gpt-realtime-whisper")
_SPEECH_TO_SPEECH_MODELS = re.compile(r"gpt-([\w.-]+-)?realtime(?!-whisper)(-[\w.-]+)?")
_ENCODINGS: dict[str, tuple[LiveEncoding, int]] = {
    "audio/pcm": ("pcm_s16le", 24_000),
    "audio/pcmu": ("pcm_mulaw", 8000),
    "audio/pcma": ("pcm_alaw", 8000),
}
_BETA_FORMATS = {"pcm16": "audio/pcm", "g711_ulaw": "audio/pcmu", "g711_alaw": "audio/pcma"}
_BETA_INPUT_NAMES = {
    "input_audio_transcription": "transcription",
    "input_audio_noise_reduction": "noise_reduction",
    "turn_detection": "turn_detection",
}
_DEFAULT_SILENCE_MS = 500
_SILENCE_MS_BY_EAGERNESS = {"low": 1500, "high": 300}
# The objects within a session: audio, input, and its members.
_MAX_DEPTH = 3
# A client may send back the session that it was shown.
_READ_ONLY = ("id", "object", "expires_at")
# Null switches these off. Elsewhere it stands for a field that is left out.
_NULLABLE = ("turn_detection", "noise_reduction", "language", "languages", "prompt", "keywords")

_Texts = Annotated[list[str], Field(fail_fast=True)]
_Milliseconds = Annotated[int, Field(ge=0, le=3_600_000)]


def _unsupported(message: str) -> FarmError:
    return FarmError("unsupported_option", message)


class _Settings(BaseModel, extra="forbid", allow_inf_nan=False):
    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, fields: Any) -> Any:
        for name in fields if isinstance(fields, dict) else ():
            if name not in cls.model_fields:
                raise _unsupported(f"This farm does not implement {name[:100]!r}. Leave that out.")
        return fields


class AudioFormat(_Settings):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None

    @model_validator(mode="after")
    def _fix_rate(self) -> "AudioFormat":
        _, rate = _ENCODINGS[self.type]
        if self.rate not in (None, rate):
            raise ValueError(f"the rate of {self.type} is {rate}")
        self.rate = rate if self.type == "audio/pcm" else None
        return self


class Transcription(_Settings):
    model: str = DEFAULT_ALIAS
    language: str | None = None
    languages: _Texts | None = None
    prompt: str | None = None
    keywords: _Texts | None = None
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None


class TurnDetection(_Settings):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    silence_duration_ms: _Milliseconds | None = None
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    # These have no effect.
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    prefix_padding_ms: _Milliseconds | None = None
    create_response: bool | None = None
    interrupt_response: bool | None = None

    @property
    def pause_seconds(self) -> float:
        usual = _SILENCE_MS_BY_EAGERNESS.get(self.eagerness or "", _DEFAULT_SILENCE_MS)
        silence_ms = usual if self.silence_duration_ms is None else self.silence_duration_ms
        return clamp_pause(silence_ms / 1000)


class NoiseReduction(_Settings):
    type: Literal["near_field", "far_field"] | None = None
    strength: float | None = None


class AudioInput(_Settings):
    format: AudioFormat = AudioFormat()
    transcription: Transcription = Transcription()
    turn_detection: TurnDetection | None = TurnDetection(silence_duration_ms=_DEFAULT_SILENCE_MS)
    noise_reduction: NoiseReduction | None = None


class Audio(_Settings):
    input: AudioInput = AudioInput()


class Session(_Settings):
    type: Literal["transcription"] = "transcription"
    audio: Audio = Audio()
    include: _Texts = []

    @property
    def has_vad(self) -> bool:
        return self.audio.input.turn_detection is not None

    def updated(self, changes: object) -> "Session":
        """Return the session after a `session.update`. A field that is left out keeps its value."""
        if not isinstance(changes, dict):
            raise FarmError("invalid_option", "session: give an object.")
        if changes.get("type") == "realtime":
            raise _unsupported(f'{ONLY_TRANSCRIPTION} Set the session\'s type to "transcription".')
        given = {name: value for name, value in changes.items() if name not in _READ_ONLY}
        new = validate_options(Session, _merged(self.model_dump(), given))
        before, after = self.audio.input.transcription, new.audio.input.transcription
        named = (given.get("audio") or {}).get("input") or {}
        if named.get("transcription", {}) is None:
            raise _unsupported("transcription: a transcription session cannot switch it off.")
        if new.include:
            raise _unsupported("include: a stream has no logprobs of tokens. Leave that out.")
        if THEIR_MODELS.fullmatch(after.model) and "diarize" in after.model:
            raise _unsupported("model: a stream has no speakers. Use gpt-transcribe.")
        # Either way of naming languages replaces the other.
        hints = {name for name, value in named.get("transcription", {}).items() if value}
        if "language" in hints and "languages" not in hints:
            after.languages = None
        if "languages" in hints and "language" not in hints:
            after.language = None
        lacks_vad = after.model != before.model and after.model.startswith(_MODELS_WITHOUT_VAD)
        if lacks_vad and "turn_detection" not in named:
            new.audio.input.turn_detection = None
        return new

    def with_model(self, model: str) -> "Session":
        return self.updated({"audio": {"input": {"transcription": {"model": model}}}})

    def stream_fields(self) -> dict[str, object]:
        """Return the options for `LiveSocket.resolve`."""
        audio = self.audio.input
        theirs, (encoding, rate) = audio.transcription, _ENCODINGS[audio.format.type]
        is_default = THEIR_MODELS.fullmatch(theirs.model) or theirs.model.startswith(
            _MODELS_WITHOUT_VAD
        )
        fields: dict[str, object] = {
            "encoding": encoding,
            "sample_rate": rate,
            "model": None if is_default else theirs.model,
            "language": theirs.language,
            "languages": theirs.languages,
            "hotwords": theirs.keywords,
            "context": (theirs.prompt or "")[-MAX_CONTEXT_LENGTH:],
            "speech_events": True,
        }
        if vad := audio.turn_detection:
            fields["pause_seconds"] = vad.pause_seconds
        return fields

    def view(self, session_id: str, is_beta: bool = False) -> dict[str, Any]:
        """Return the session as events and answers show it."""
        head = {"id": session_id, "object": "realtime.transcription_session"}
        audio = dict.fromkeys(AudioInput.model_fields) | self.audio.input.model_dump(
            exclude_none=True
        )
        if not is_beta:
            return {**head, "type": self.type, "audio": {"input": audio}}
        formats = {new: old for old, new in _BETA_FORMATS.items()}
        renamed = {old: audio[new] for old, new in _BETA_INPUT_NAMES.items()}
        return {**head, "input_audio_format": formats[self.audio.input.format.type], **renamed}


def is_speech_to_speech(model: str) -> bool:
    return bool(_SPEECH_TO_SPEECH_MODELS.fullmatch(model))


def from_beta(changes: object) -> object:
    """Return the session of a `transcription_session.update` as `session.update` has it."""
    if not isinstance(changes, dict):
        return changes
    # The answer is text whatever the modalities, and an open session needs no secret.
    rest = {k: v for k, v in changes.items() if k not in ("modalities", "client_secret")}
    audio = {new: rest.pop(old) for old, new in _BETA_INPUT_NAMES.items() if old in rest}
    if (name := rest.pop("input_audio_format", None)) is not None:
        if str(name) not in _BETA_FORMATS:
            message = f"input_audio_format: give one of {', '.join(_BETA_FORMATS)}."
            raise FarmError("invalid_option", message)
        audio["format"] = {"type": _BETA_FORMATS[name]}
    if "audio" in rest:
        raise FarmError("invalid_option", "audio: it belongs in the event session.update.")
    return {**rest, "audio": {"input": audio}}


def _merged(old: Mapping[str, Any], changes: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """Merge objects member by member. One of another `type` replaces the old one whole."""
    is_same_type = changes.get("type") in (None, old.get("type"))
    merged = dict(old) if is_same_type else {}
    for name, value in changes.items():
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            inner = merged.get(name)
            merged[name] = _merged(inner if isinstance(inner, dict) else {}, value, depth + 1)
        elif value is not None or name in _NULLABLE:
            merged[name] = value
    return merged
