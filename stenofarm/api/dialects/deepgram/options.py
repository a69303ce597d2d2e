"""Translates the query of Deepgram's route for recordings into a `JobRequest`."""

# Ruff does not see that `SharedOptions` is a Pydantic model, which copies its defaults.
# ruff: noqa: RUF012

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from stenofarm.api.dialects.deepgram.query import (
    MULTI,
    OFF_VALUES,
    Ignored,
    SharedOptions,
    Unsupported,
    is_on,
)
from stenofarm.api.dialects.deepgram.results import Views
from stenofarm.errors import FarmError
from stenofarm.options import POLICIES, Policy, RawEncoding
from stenofarm.schemas.request import JobRequest, parse_request
from stenofarm.text.replacements import Rule

# Their groups and entity types that one of our policies covers whole.
_POLICIES: dict[str, Policy] = {
    "pci": "card",
    "credit_card": "card",
    "credit_card_expiration": "card",
    "cvv": "card",
    "phone_number": "phone",
    "ssn": "account",
    "account_number": "account",
    "bank_account": "account",
    "routing_number": "account",
    "driver_license": "account",
    "healthcare_number": "account",
    "passport_number": "account",
    "email_address": "email",
    "name": "name",
    "name_given": "name",
    "name_family": "name",
    "location_address": "address",
    "location_zip": "address",
    "dob": "birth_date",
}
# Their groups that promise more than our policies find, and the values that come nearest.
_SUBSTITUTES = {
    "true": "all",
    "pii": "all",
    "phi": "all",
    "numbers": "pci,ssn,phone_number",
    "aggressive_numbers": "pci,ssn,phone_number",
}
_RAW_ENCODINGS: dict[str, RawEncoding] = {
    "linear16": "pcm_s16le",
    "linear32": "pcm_f32le",
    "mulaw": "mulaw",
    "alaw": "alaw",
}
# Our own messages would name options that their clients do not have.
_THEIR_NAMES = {
    "audio_url": "url",
    "channel_count": "channels",
    "hotwords": "keyterm and keywords",
    "languages": "detect_language",
    "metadata": "tag and extra",
    "replacements": "replace",
    "webhook_url": "callback",
}


class RecordingOptions(SharedOptions):
    detect_language: Annotated[list[str], Field(description="true, or the candidates.")] = []
    diarize: bool = False
    diarize_model: Annotated[str, Field(description="Any name turns diarize on.")] = ""
    multichannel: bool = False
    paragraphs: bool = False
    utterances: bool = False
    utt_split: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.8
    redact: list[str] = []
    replace: Annotated[list[str], Field(description="Each is FIND:REPLACEMENT.")] = []
    callback: str = ""
    callback_method: Annotated[Literal["POST", "PUT"], BeforeValidator(str.upper)] = "POST"
    encoding: Annotated[str, Field(description="Of raw audio, along with sample_rate.")] = ""
    sample_rate: int | None = None
    channels: int | None = None
    alternatives: Annotated[int, Field(ge=1, le=1)] = 1

    intents: Unsupported = []
    sentiment: Unsupported = []
    summarize: Unsupported = []
    topics: Unsupported = []
    # These are only settings of the features above.
    custom_intent: Ignored = []
    custom_intent_mode: Ignored = []
    custom_topic: Ignored = []
    custom_topic_mode: Ignored = []
    diarize_version: Ignored = []

    @property
    def has_paragraphs(self) -> bool:
        return self.paragraphs or self.smart_format

    def views(self) -> Views:
        return Views(
            paragraphs=self.has_paragraphs,
            utterance_pause=self.utt_split if self.utterances else None,
            detected_language=is_on(self.detect_language),
            word_languages=is_on(self.detect_language) or self.language.strip().lower() == MULTI,
        )


def translate(theirs: RecordingOptions, url: object = None) -> JobRequest:
    """Return our request. `url` is that of a JSON body."""
    labels = {"tags": [tag for tag in theirs.tag if tag], "extra": theirs.extra_pairs}
    ours = {
        **_languages(theirs),
        **_raw_audio(theirs),
        "audio_url": url,
        "model": theirs.our_model,
        "hotwords": theirs.hotwords,
        "punctuate": theirs.is_punctuated or theirs.paragraphs,
        "itn": theirs.has_digits,
        "verbatim": theirs.filler_words,
        "diarize": theirs.diarize or is_on([theirs.diarize_model]),
        "channels": "separate" if theirs.multichannel else "mix",
        "redact": _policies(theirs.redact),
        "replacements": [_rule(pair) for pair in theirs.replace if pair],
        "webhook_url": theirs.callback,
        "metadata": {name: value for name, value in labels.items() if value} or None,
    }
    try:
        return parse_request(ours)
    except FarmError as error:
        name, colon, rest = error.message.partition(":")
        raise FarmError(error.code, _THEIR_NAMES.get(name, name) + colon + rest) from None


def _languages(theirs: RecordingOptions) -> dict[str, object]:
    if is_on(theirs.detect_language):
        named = _split(theirs.detect_language)
        return {"languages": [each for each in named if each not in ("", "true", "1", *OFF_VALUES)]}
    # Redaction finds speech in other languages only if the job is not pinned to English.
    if is_on(theirs.redact) and not theirs.language:
        return {}
    return {"language": theirs.our_language}


def _split(values: list[str]) -> list[str]:
    """Return the items of a parameter that may be repeated, or have commas."""
    return [item.strip().lower() for value in values for item in value.split(",")]


def _raw_audio(theirs: RecordingOptions) -> dict[str, object]:
    """Return the format of audio without a header. Any other recording describes itself."""
    encoding = _RAW_ENCODINGS.get(theirs.encoding.lower())
    # Their SDK has no `sample_rate` here, so `encoding` alone comes with an ordinary file.
    if not encoding or theirs.sample_rate is None:
        return {}
    return {
        "encoding": encoding,
        "sample_rate": theirs.sample_rate,
        "channel_count": theirs.channels,
    }


def _policies(values: list[str]) -> list[Policy]:
    """Return the policies that cover theirs, or refuse those that none covers."""
    policies: list[Policy] = []
    # A blank is refused too: an empty variable in a script must not turn redaction off.
    for name in _split(values):
        if name == "all":
            policies += POLICIES
        elif name in _POLICIES:
            policies.append(_POLICIES[name])
        elif name not in OFF_VALUES:
            raise _cannot_redact(name)
    return policies


def _cannot_redact(name: str) -> FarmError:
    if substitute := _SUBSTITUTES.get(name):
        masked = ", ".join(_policies([substitute]))
        advice = f"The nearest is redact={substitute}, which masks only: {masked}."
    else:
        advice = f"Choose from all, {', '.join(_POLICIES)}."
    message = f"redact: this farm cannot redact {name[:100]!r}. {advice}"
    return FarmError("unsupported_option", message)


def _rule(pair: str) -> Rule:
    old, _, new = pair.partition(":")
    if not new.strip():
        message = "replace: this farm cannot remove words. Write each as FIND:REPLACEMENT."
        raise FarmError("unsupported_option", message)
    return {"from": [old], "to": new}
