"""The options of Deepgram's streams, in the query and in `Configure`, and what they mean here."""

# Ruff does not see that `SharedOptions` is a Pydantic model, which copies its defaults.
# ruff: noqa: RUF012

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo

from stenofarm.api.dialects.deepgram.query import Ignored, SharedOptions, is_on
from stenofarm.api.dialects.deepgram.stream_audio import ENCODINGS, AudioFormat
from stenofarm.errors import FarmError
from stenofarm.options import DEFAULT_PAUSE_SECONDS
from stenofarm.schemas.request import clamp_pause

# Deepgram's is 10 ms. Our shortest pause, the nearest to that, loses more words than our default.
_DEFAULT_ENDPOINTING_MS = 1000 * DEFAULT_PAUSE_SECONDS
_MAX_UTTERANCE_END_MS = 3_600_000
# The switches that `Configure` may change.
_FEATURES = ("punctuate", "smart_format", "numerals", "filler_words")


def _refuse_on_stream(values: list[str], field: ValidationInfo) -> list[str]:
    # An empty variable in a script must not turn redaction off.
    if is_on(values) or (field.field_name == "redact" and "" in values):
        raise FarmError(
            "unsupported_option",
            f"This farm does not implement {field.field_name} on a stream. Leave that out, or "
            "send a recording to POST /v1/listen.",
        )
    return values


def _switch_to_milliseconds(value: object) -> object:
    return {"true": _DEFAULT_ENDPOINTING_MS, "false": None}.get(str(value).lower(), value)


RecordingsOnly = Annotated[list[str], AfterValidator(_refuse_on_stream)]


class ConfigureMessage(BaseModel, extra="forbid", strict=True):
    type: Literal["Configure"] = "Configure"
    keyterms: list[str] | None = Field(None, fail_fast=True)
    features: dict[str, bool] | None = Field(None, max_length=100)


class StreamOptions(SharedOptions):
    encoding: str = ""
    sample_rate: int | None = None
    channels: int = 1
    interim_results: bool = False
    # In milliseconds. With None, no result ends a turn.
    endpointing: Annotated[float | None, Field(ge=0), BeforeValidator(_switch_to_milliseconds)] = (
        _DEFAULT_ENDPOINTING_MS
    )
    utterance_end_ms: float | None = Field(None, ge=0, le=_MAX_UTTERANCE_END_MS)
    vad_events: bool = False

    callback_method: Ignored = []

    callback: RecordingsOnly = []
    detect_language: RecordingsOnly = []
    diarize: RecordingsOnly = []
    diarize_model: RecordingsOnly = []
    multichannel: RecordingsOnly = []
    redact: RecordingsOnly = []

    def raw_format(self) -> AudioFormat | None:
        """Return the format of audio without a header, or None if a container is to say it."""
        if not self.encoding:
            return None
        if self.encoding not in ENCODINGS:
            raise FarmError(
                "unsupported_option",
                f"encoding: a stream cannot be {self.encoding[:100]!r}. Send one of "
                f"{', '.join(ENCODINGS)}.",
            )
        if self.sample_rate is None:
            raise FarmError("invalid_option", "sample_rate: give it too, with encoding.")
        return AudioFormat(ENCODINGS[self.encoding], self.sample_rate, self.channels)

    def live_fields(self, audio: AudioFormat | None) -> dict[str, object]:
        """Return the fields of `LiveOptions`."""
        fields: dict[str, object] = {
            **(audio._asdict() if audio else {}),
            "model": self.our_model,
            "language": self.our_language,
            "hotwords": self.hotwords,
            "speech_events": True,
        }
        if self.endpointing is not None:
            fields["pause_seconds"] = clamp_pause(self.endpointing / 1000)
        if self.utterance_end_ms is not None:
            fields["silence_seconds"] = self.utterance_end_ms / 1000
        return fields

    def configured(self, message: ConfigureMessage) -> Self:
        """Return a copy with the message's changes."""
        features = message.features or {}
        for name, is_wanted in features.items():
            if is_wanted and name not in _FEATURES:
                raise FarmError(
                    "unsupported_option",
                    f"features: a stream cannot turn on {name[:100]!r}. It takes "
                    f"{', '.join(_FEATURES)}.",
                )
        switches = {name: features[name] for name in _FEATURES if name in features}
        terms = self.keyterm if message.keyterms is None else message.keyterms
        return self.model_copy(update={**switches, "keyterm": terms})
