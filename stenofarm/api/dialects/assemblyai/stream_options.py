"""The parameters of AssemblyAI's streams, and the stream's options that they mean."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field
from starlette.datastructures import QueryParams

from stenofarm.api.dialects.assemblyai.options import Milliseconds, OpenOptions, Texts
from stenofarm.errors import FarmError
from stenofarm.options import DEFAULT_PAUSE_SECONDS
from stenofarm.schemas.request import clamp_pause, validate_options
from stenofarm.text.user_input import parse_terms

# Each means the farm's default model.
_THEIR_MODELS = re.compile(r"(universal|u3)(-[\w.-]+)?|whisper-rt")
# These write bare words unless `format_turns` is set. The later models always format.
_UNFORMATTED_MODELS = ("universal-streaming", "whisper-rt")
_ENCODINGS = ("pcm_s16le", "pcm_mulaw")
_LISTS = ("keyterms_prompt", "language_codes")
# How a query spells a switch or a list that asks for nothing.
_OFF = ("false", "0", "[]")
# These tune parts of their service that we do not have. LiveKit sends `agent_context` after each
# of an agent's replies, and as our `context` it would send the stream to a slower model.
_NO_EFFECT = (
    *("end_of_turn_confidence_threshold", "vad_threshold", "turn_left_pad_ms", "mode"),
    *("interruption_delay", "continuous_partials", "agent_context", "previous_context_n_turns"),
    *("voice_focus", "voice_focus_threshold"),
    *("noise_suppression_model", "noise_suppression_threshold"),
    # Pipecat sends these. The model and `format_turns` decide what is formatted.
    *("formatted_finals", "word_finalization_max_wait_time"),
)
_OLD_NAMES = {"min_end_of_turn_silence_when_confident": "min_turn_silence"}


class StreamParameters(OpenOptions):
    sample_rate: int = 16_000
    encoding: str = "pcm_s16le"
    speech_model: str = ""
    language_code: str = ""
    language_codes: Texts | None = None
    language_detection: bool = False
    keyterms_prompt: Texts | None = None
    prompt: str = ""
    format_turns: bool = False
    include_partial_turns: bool = True
    min_turn_silence: Milliseconds | None = None
    max_turn_silence: Milliseconds | None = None
    inactivity_timeout: Annotated[int, Field(ge=1, le=3600)] | None = None

    @property
    def always_formats(self) -> bool:
        return not self.speech_model.startswith(_UNFORMATTED_MODELS)

    def updated(self, changes: Mapping[str, Any]) -> "StreamParameters":
        """Return the parameters with these changes. Raise for a feature that we lack."""
        given = {
            _OLD_NAMES.get(name, name): value
            for name, value in changes.items()
            if value is not None and name not in _NO_EFFECT
        }
        # An empty variable in a script must not turn redaction off.
        if given.get("redact_pii") == "":
            given["redact_pii"] = True
        kept = self.model_dump(exclude=set(self.model_extra or ()))
        new = validate_options(StreamParameters, kept | given)
        new.reject_unsupported()
        if new.encoding not in _ENCODINGS:
            message = f"encoding: this farm takes {' or '.join(_ENCODINGS)} on a stream."
            raise FarmError("unsupported_option", message)
        return new

    def stream_fields(self) -> dict[str, object]:
        """Return the options for `LiveSocket.resolve`."""
        is_default = _THEIR_MODELS.fullmatch(self.speech_model)
        return {
            "sample_rate": self.sample_rate,
            "encoding": self.encoding,
            "model": None if is_default else self.speech_model,
            **self._languages(),
            "hotwords": self.keyterms_prompt,
            "context": self.prompt,
            "speech_events": True,
            "pause_seconds": self._pause_seconds(),
        }

    def _languages(self) -> dict[str, object]:
        named = [self.language_code] if self.language_codes is None else self.language_codes
        codes = [code for code in named if code not in ("", "multi")]
        if not codes and self.speech_model == "universal-streaming-english":
            codes = ["en"]
        return {"language": codes[0]} if len(codes) == 1 else {"languages": codes}

    def _pause_seconds(self) -> float:
        """Return our usual pause, moved into the client's range. Theirs varies within that."""
        pause = DEFAULT_PAUSE_SECONDS
        if self.max_turn_silence is not None:
            pause = min(pause, self.max_turn_silence / 1000)
        return clamp_pause(max(pause, (self.min_turn_silence or 0) / 1000))


def parse_query(query: QueryParams) -> StreamParameters:
    fields: dict[str, Any] = {}
    for name in query:
        values = list(dict.fromkeys(v for v in query.getlist(name) if v or name == "redact_pii"))
        if name == "token" or not values:
            continue
        if name in _LISTS:
            fields[name] = [term for value in values for term in parse_terms(value)]
        elif len(values) > 1:
            raise FarmError("invalid_option", f"{name[:100]}: it takes one value. Give it once.")
        elif name in StreamParameters.model_fields or name in _OLD_NAMES:
            fields[name] = values[0]
        else:
            fields[name] = values[0].lower() not in _OFF and values[0]
    return StreamParameters().updated(fields)
