"""AssemblyAI's options, as ours."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from stenofarm.errors import MAX_DESCRIBED_ERRORS, FarmError, describe_validation_errors
from stenofarm.options import SpeakerCount, storable
from stenofarm.schemas.request import JobRequest, parse_request, sendable

# Each means the farm's default model.
_THEIR_MODELS = re.compile(r"best|nano|slam-1|universal(-[\w.-]+)?")
_UPLOAD_URL = re.compile(r"https?://.*/v2/upload/(upl_[0-9a-f]+)")
_WEBHOOKS_OWN_HEADERS = re.compile(r"content-type|webhook-(id|timestamp|signature)", re.IGNORECASE)
# Settings that say nothing once their feature is switched off, by the start of their names.
_SETTINGS_OF = {
    "redact_pii": "redact_pii_",
    "summarization": "summary_",
    "content_safety": "content_safety_",
}
_SPEAKER_FIELDS = ("speaker_labels", "speakers_expected", "speaker_options")
_Texts = Annotated[list[str], Field(fail_fast=True)]


class _Options(BaseModel, extra="allow"):
    """A member that is not declared is a feature that we lack."""

    def refuse_what_we_lack(self) -> None:
        extra = self.model_extra or {}
        idle = tuple(start for name, start in _SETTINGS_OF.items() if extra.get(name) is False)
        # True is a switch of its own, such as redact_pii_audio.
        on = (
            n for n, value in extra.items() if value is True or (value and not n.startswith(idle))
        )
        if names := [name[:100] for name in on][:MAX_DESCRIBED_ERRORS]:
            message = f"This farm does not implement {', '.join(names)}. Leave that out."
            raise FarmError("unsupported_option", message)


class Detection(_Options):
    expected_languages: _Texts = []
    fallback_language: str | None = None
    # We always write each part of a recording in its own language.
    code_switching: bool | None = None
    on_low_language_confidence: Literal["error"] | None = None


class SpeakerOptions(_Options):
    min_speakers_expected: SpeakerCount | None = None
    max_speakers_expected: SpeakerCount | None = None


class TranscriptRequest(_Options):
    audio_url: str = Field(description="An http(s) or s3 URL, or one from POST /v2/upload.")
    speech_model: str | None = None
    speech_models: _Texts | None = None
    language_code: str | None = None
    language_codes: _Texts | None = None
    language_detection: bool | None = None
    language_detection_options: Detection | None = None
    language_confidence_threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    punctuate: bool = True
    format_text: bool = True
    disfluencies: bool | None = None
    multichannel: bool | None = None
    dual_channel: bool | None = None
    speaker_labels: bool | None = None
    speakers_expected: SpeakerCount | None = None
    speaker_options: SpeakerOptions | None = None
    prompt: str | None = None
    keyterms_prompt: _Texts | None = None
    word_boost: _Texts | None = None
    boost_param: Literal["low", "default", "high"] | None = None
    temperature: Annotated[float, Field(ge=0, le=1)] | None = None
    webhook_url: str | None = None
    webhook_auth_header_name: str | None = None
    webhook_auth_header_value: Annotated[str, AfterValidator(str.strip)] | None = None


def translate(fields: Mapping[str, Any]) -> tuple[JobRequest, dict[str, Any]]:
    """Give our options, and what is kept of theirs: for echoing them, and for the webhook."""
    try:
        theirs = TranscriptRequest.model_validate(_without_idle_speakers(_without_nulls(fields)))
        theirs.refuse_what_we_lack()
        _check_webhook_header(theirs)
        kept = storable(theirs.model_dump(exclude_none=True, exclude={*(theirs.model_extra or ())}))
    except ValidationError as error:
        raise FarmError("invalid_option", describe_validation_errors(error.errors())) from None
    except ValueError as error:
        raise FarmError("invalid_option", f"The options cannot be kept: {error}.") from None
    upload = _UPLOAD_URL.fullmatch(theirs.audio_url.strip())
    ours = {
        **({"upload_id": upload[1]} if upload else {"audio_url": theirs.audio_url}),
        **_languages(theirs),
        **_speakers(theirs),
        "model": _model(theirs),
        "punctuate": theirs.punctuate,
        "itn": theirs.format_text,
        "verbatim": theirs.disfluencies,
        "channels": "separate" if theirs.multichannel or theirs.dual_channel else "mix",
        "prompt": theirs.prompt,
        "hotwords": [*(theirs.keyterms_prompt or ()), *(theirs.word_boost or ())],
        "webhook_url": theirs.webhook_url,
    }
    return parse_request(ours), kept


def _without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in fields.items() if value is not None}
    for name in ("language_detection_options", "speaker_options"):
        if isinstance(inner := given.get(name), dict):
            given[name] = {k: v for k, v in inner.items() if v is not None}
    return given


def _without_idle_speakers(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Generated clients send 0 for a count that was not set."""
    is_off = fields.get("speaker_labels") is False
    return {
        name: value
        for name, value in fields.items()
        if name not in _SPEAKER_FIELDS or (value and not is_off)
    }


def _model(theirs: TranscriptRequest) -> str | None:
    """Their list is in order of preference, and the first can always be had."""
    first = next(iter(theirs.speech_models or ()), theirs.speech_model)
    return None if first is None or _THEIR_MODELS.fullmatch(first) else first


def _languages(theirs: TranscriptRequest) -> dict[str, object]:
    detection = theirs.language_detection_options or Detection()
    detection.refuse_what_we_lack()
    expected = [each for each in detection.expected_languages if each != "all"]
    # Detection never leaves the candidates, so it has no need of one to fall back on.
    if expected and detection.fallback_language not in (None, "auto", *expected):
        message = "fallback_language: it must be auto, or one of the expected_languages."
        raise FarmError("invalid_option", message)
    candidates = theirs.language_codes or expected
    if theirs.language_detection or theirs.language_codes or not theirs.language_code:
        return {"languages": candidates}
    return {"language": theirs.language_code}


def _speakers(theirs: TranscriptRequest) -> dict[str, object]:
    """Our own checks would find the same faults, and name options that the client does not have."""
    bounds = theirs.speaker_options or SpeakerOptions()
    bounds.refuse_what_we_lack()
    exactly = theirs.speakers_expected
    least, most = bounds.min_speakers_expected, bounds.max_speakers_expected
    if not theirs.speaker_labels and (exactly or least or most):
        message = "speaker_labels: set it to true along with a number of speakers."
    elif theirs.speaker_labels and (theirs.multichannel or theirs.dual_channel):
        message = (
            "speaker_labels: multichannel makes each channel a speaker. Leave one of them out."
        )
    elif exactly and (least or most):
        message = "speakers_expected: it is the exact number, so leave out speaker_options."
    elif least and most and least > most:
        message = "min_speakers_expected: it must not be more than max_speakers_expected."
    else:
        counts = {"speakers": exactly, "min_speakers": least, "max_speakers": most}
        return {"diarize": theirs.speaker_labels, **counts}
    raise FarmError("invalid_option", message)


def _check_webhook_header(theirs: TranscriptRequest) -> None:
    name, value = theirs.webhook_auth_header_name, theirs.webhook_auth_header_value
    try:
        if bool(name) != bool(value):
            raise ValueError("give it along with webhook_auth_header_value")
        if name and value:
            if _WEBHOOKS_OWN_HEADERS.fullmatch(name):
                raise ValueError(f"the farm sets {name} itself, so choose another")
            sendable({name: value})
    except ValueError as error:
        raise FarmError("invalid_option", f"webhook_auth_header_name: {error}.") from None
