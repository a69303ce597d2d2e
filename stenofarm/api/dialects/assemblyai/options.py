"""Translates AssemblyAI's request into a `JobRequest`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from stenofarm.api.dialects.assemblyai.redaction import MAX_POLICIES, our_policies
from stenofarm.errors import MAX_DESCRIBED_ERRORS, FarmError
from stenofarm.options import MAX_SECONDS, JobOptions, Replacements, SpeakerCount, require_storable
from stenofarm.schemas.request import (
    JobRequest,
    parse_request,
    speaker_faults,
    validate_headers,
    validate_options,
)

# Each means the farm's default model.
_THEIR_MODELS = re.compile(r"best|nano|slam-1|universal(-[\w.-]+)?")
_UPLOAD_URL = re.compile(r"https?://.*/v2/upload/(upl_[0-9a-f]+)")
_WEBHOOKS_OWN_HEADERS = re.compile(r"content-type|webhook-(id|timestamp|signature)", re.IGNORECASE)
# Settings with these prefixes are ignored when their feature is switched off.
_SETTING_PREFIXES = {
    "summarization": "summary_",
    "content_safety": "content_safety_",
    # Of a stream. A recording has these features.
    "redact_pii": "redact_pii_",
    "speaker_labels": "max_speakers",
}
_NESTED_OPTIONS = {
    "language_detection_options": "DetectionOptions",
    "speaker_options": "SpeakerOptions",
    "redact_pii_audio_options": "RedactedAudioOptions",
}
_SPEAKER_FIELDS = ("speaker_labels", "speakers_expected", "speaker_options")
# Our own messages would name options that their clients do not have.
_SPEAKER_FAULTS = {
    "no_diarize": "speaker_labels: set it to true along with a number of speakers.",
    "count_and_bounds": "speakers_expected: it is the exact number, so leave out speaker_options.",
    "min_over_max": "min_speakers_expected: it must not be more than max_speakers_expected.",
}
Texts = Annotated[list[str], Field(fail_fast=True)]
Milliseconds = Annotated[int, Field(ge=0, le=1000 * MAX_SECONDS)]


class OpenOptions(BaseModel, extra="allow"):
    """Keeps undeclared members, each of which is a feature that we do not support."""

    def reject_unsupported(self) -> None:
        extra = self.model_extra or {}
        ignored = tuple(
            start for name, start in _SETTING_PREFIXES.items() if extra.get(name) is False
        )
        # True is a switch of its own.
        on = (
            n
            for n, value in extra.items()
            if value is True or (value and not n.startswith(ignored))
        )
        if names := [name[:100] for name in on][:MAX_DESCRIBED_ERRORS]:
            message = f"This farm does not implement {', '.join(names)}. Leave that out."
            raise FarmError("unsupported_option", message)


class DetectionOptions(OpenOptions, title="Detection"):
    expected_languages: Texts = []
    fallback_language: str | None = None
    # We always write each part of a recording in its own language.
    code_switching: bool | None = None
    on_low_language_confidence: Literal["error"] | None = None


class SpeakerOptions(OpenOptions):
    min_speakers_expected: SpeakerCount | None = None
    max_speakers_expected: SpeakerCount | None = None


class RedactedAudioOptions(OpenOptions):
    override_audio_redaction_method: Literal["silence"] | None = None
    # There is always a copy.
    return_redacted_no_speech_audio: bool | None = None


class TranscriptRequest(OpenOptions):
    audio_url: str = Field(description="An http(s) or s3 URL, or one from POST /v2/upload.")
    speech_model: str | None = None
    speech_models: Texts | None = None
    language_code: str | None = None
    language_codes: Texts | None = None
    language_detection: bool | None = None
    language_detection_options: DetectionOptions | None = None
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
    keyterms_prompt: Texts | None = None
    word_boost: Texts | None = None
    boost_param: Literal["low", "default", "high"] | None = None
    custom_spelling: Replacements = []
    audio_start_from: Milliseconds | None = None
    audio_end_at: Milliseconds | None = None
    temperature: Annotated[float, Field(ge=0, le=1)] | None = None
    redact_pii: bool | None = None
    redact_pii_policies: Annotated[Texts, Field(max_length=MAX_POLICIES)] | None = None
    redact_pii_sub: Literal["hash", "entity_name"] | None = None
    redact_pii_audio: bool | None = None
    redact_pii_audio_quality: Literal["mp3", "wav"] | None = None
    redact_pii_audio_options: RedactedAudioOptions | None = None
    webhook_url: str | None = None
    webhook_auth_header_name: str | None = None
    webhook_auth_header_value: Annotated[str, AfterValidator(str.strip)] | None = None


def request_schema() -> dict[str, Any]:
    """Return the schema with its parts inlined, as OpenAPI resolves a `$ref` from its own root."""
    schema = TranscriptRequest.model_json_schema()
    parts = schema.pop("$defs")
    schema["properties"] |= {name: parts[part] for name, part in _NESTED_OPTIONS.items()}
    return schema


def translate(fields: Mapping[str, Any]) -> tuple[JobRequest, dict[str, Any]]:
    """Return our request, and the dialect data: their options, to echo and for the webhook."""
    given = _without_unset_speaker_fields(_without_nulls(fields))
    theirs = validate_options(TranscriptRequest, _without_unused_redaction_fields(given))
    theirs.reject_unsupported()
    _check_webhook_header(theirs)
    # The rules may be large, and are echoed from the job's own options.
    dropped = {"custom_spelling", *(theirs.model_extra or ())}
    try:
        kept = require_storable(theirs.model_dump(exclude_none=True, exclude=dropped))
    except ValueError as error:
        raise FarmError("invalid_option", f"The options cannot be kept: {error}.") from None
    upload = _UPLOAD_URL.fullmatch(theirs.audio_url.strip())
    ours = {
        **({"upload_id": upload[1]} if upload else {"audio_url": theirs.audio_url}),
        **_languages(theirs),
        **_speakers(theirs),
        **_redaction(theirs),
        **_time_range(theirs),
        "model": _model(theirs),
        "punctuate": theirs.punctuate,
        "itn": theirs.format_text,
        "verbatim": theirs.disfluencies,
        "prompt": theirs.prompt,
        "hotwords": [*(theirs.keyterms_prompt or ()), *(theirs.word_boost or ())],
        "replacements": theirs.custom_spelling,
        "webhook_url": theirs.webhook_url,
    }
    return parse_request(ours), kept


def _without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in fields.items() if value is not None}
    for name in _NESTED_OPTIONS:
        if isinstance(inner := given.get(name), dict):
            given[name] = {k: v for k, v in inner.items() if v is not None}
    return given


def _without_unset_speaker_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Drop speaker fields that are off or 0, which generated clients send for an unset count."""
    is_off = fields.get("speaker_labels") is False
    return {
        name: value
        for name, value in fields.items()
        if name not in _SPEAKER_FIELDS or (value and not is_off)
    }


def _without_unused_redaction_fields(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Drop the settings of a redaction that is switched off. A switch of its own stays."""
    if fields.get("redact_pii") is not False:
        return fields
    return {n: v for n, v in fields.items() if v is True or not n.startswith("redact_pii_")}


def _model(theirs: TranscriptRequest) -> str | None:
    """Return the first model of their order of preference, or None for the default."""
    first = next(iter(theirs.speech_models or ()), theirs.speech_model)
    return None if first is None or _THEIR_MODELS.fullmatch(first) else first


def _languages(theirs: TranscriptRequest) -> dict[str, object]:
    detection = theirs.language_detection_options or DetectionOptions()
    detection.reject_unsupported()
    expected = [each for each in detection.expected_languages if each != "all"]
    # Detection never leaves the candidates, so it has no need of one to fall back on.
    if expected and detection.fallback_language not in (None, "auto", *expected):
        message = "fallback_language: it must be auto, or one of the expected_languages."
        raise FarmError("invalid_option", message)
    candidates = theirs.language_codes or expected
    if theirs.language_detection or theirs.language_codes or not theirs.language_code:
        return {"languages": candidates}
    return {"language": theirs.language_code}


def _speakers(theirs: TranscriptRequest) -> dict[str, Any]:
    bounds = theirs.speaker_options or SpeakerOptions()
    bounds.reject_unsupported()
    ours: dict[str, Any] = {
        "diarize": theirs.speaker_labels,
        "channels": "separate" if theirs.multichannel or theirs.dual_channel else "mix",
        "speakers": theirs.speakers_expected,
        "min_speakers": bounds.min_speakers_expected,
        "max_speakers": bounds.max_speakers_expected,
    }
    if faults := speaker_faults(JobOptions.model_construct(**ours)):
        raise FarmError("invalid_option", _SPEAKER_FAULTS[faults[0]])
    # Their counts are of each channel, and ours of the whole recording.
    is_counted = theirs.speakers_expected or any(bounds.model_dump().values())
    if is_counted and ours["channels"] == "separate":
        name = "speakers_expected" if theirs.speakers_expected else "speaker_options"
        message = f"{name}: this farm cannot count speakers for each channel. Leave it out."
        raise FarmError("unsupported_option", message)
    return ours


def _time_range(theirs: TranscriptRequest) -> dict[str, float | None]:
    # Generated clients send 0 for an end that is not set.
    start, end = theirs.audio_start_from or 0, theirs.audio_end_at or None
    if end and end <= start:
        raise FarmError("invalid_option", "audio_end_at: it must be later than audio_start_from.")
    return {"start": start / 1000, "end": end and end / 1000}


def _redaction(theirs: TranscriptRequest) -> dict[str, object]:
    if not theirs.redact_pii:
        # Any sign that redaction is wanted must not end in a plain transcript.
        for name, value in theirs:
            if value and name.startswith("redact_pii_"):
                raise FarmError("invalid_option", f"redact_pii: set it to true along with {name}.")
        return {}
    audio = theirs.redact_pii_audio_options or RedactedAudioOptions()
    audio.reject_unsupported()
    return {
        "redact": our_policies(theirs.redact_pii_policies or ()),
        "redact_text": "label" if theirs.redact_pii_sub == "entity_name" else "hash",
        "redact_audio": audio.override_audio_redaction_method,
        "redact_audio_format": (theirs.redact_pii_audio_quality or "mp3")
        if theirs.redact_pii_audio
        else None,
    }


def _check_webhook_header(theirs: TranscriptRequest) -> None:
    name, value = theirs.webhook_auth_header_name, theirs.webhook_auth_header_value
    try:
        if bool(name) != bool(value):
            raise ValueError("give it along with webhook_auth_header_value")
        if name and value:
            if _WEBHOOKS_OWN_HEADERS.fullmatch(name):
                raise ValueError(f"the farm sets {name} itself, so choose another")
            validate_headers({name: value})
    except ValueError as error:
        raise FarmError("invalid_option", f"webhook_auth_header_name: {error}.") from None
