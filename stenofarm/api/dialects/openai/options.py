"""Translates OpenAI's form into a `JobRequest` and the options of its response."""

import binascii
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from stenofarm.api.jobs.enrol import Reference
from stenofarm.errors import FarmError
from stenofarm.options import SpeakerName, SpeechTask
from stenofarm.schemas.request import JobRequest, parse_request, validate_options
from stenofarm.text.user_input import MAX_CONTEXT_LENGTH, parse_terms

DEFAULT_ALIAS = "whisper-1"
# Each means the farm's default model.
THEIR_MODELS = re.compile(rf"{DEFAULT_ALIAS}|gpt-([\w.-]+-)?transcribe(-[\w.-]+)?")
NAMES_FIELD, REFERENCES_FIELD = "known_speaker_names", "known_speaker_references"
# As in their API.
_MAX_KNOWN_SPEAKERS = 4
_DATA_URL = re.compile(rb"\s*data:[^,]{0,200};base64,", re.IGNORECASE)
# The fields that come once for each value, with or without brackets after their names.
LIST_FIELDS = ("timestamp_granularities", "include", "keywords", "languages", "redact", NAMES_FIELD)
_MAX_LIST_LENGTH = 2000


def _split_lists(values: list[str]) -> list[object]:
    """Split values that are comma-separated or JSON, from clients that cannot repeat a field."""
    if sum(map(len, values)) > _MAX_LIST_LENGTH:
        raise ValueError(f"keep it within {_MAX_LIST_LENGTH} characters")
    return [
        term.strip() if isinstance(term, str) else term for v in values for term in parse_terms(v)
    ]


class ResponseOptions(BaseModel):
    """The fields that are not options of ours by the same name."""

    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    stream: bool = False
    timestamp_granularities: Annotated[
        list[Literal["word", "segment"]], BeforeValidator(_split_lists)
    ] = ["segment"]
    include: Annotated[list[Literal["logprobs"]], BeforeValidator(_split_lists)] = []
    keywords: list[str] = []
    known_speaker_names: list[SpeakerName] = Field([], max_length=_MAX_KNOWN_SPEAKERS)
    temperature: Annotated[float, Field(ge=0, le=1, description="Decoding is always greedy.")] = 0

    @property
    def is_diarized(self) -> bool:
        return self.response_format == "diarized_json"


def parse_response_options(fields: Mapping[str, Any]) -> ResponseOptions:
    options = validate_options(ResponseOptions, {k: v for k, v in fields.items() if v})
    if options.stream and options.response_format not in ("json", "text", "diarized_json"):
        message = f"stream: it sends text, so leave out response_format={options.response_format}."
        raise FarmError("invalid_option", message)
    return options


def translate(task: SpeechTask, fields: Mapping[str, Any]) -> JobRequest:
    """Return our request. Any field that OpenAI does not have is taken as one of our options."""
    options = parse_response_options(fields)
    ours = {
        name: value
        for name, value in fields.items()
        # We always cut at pauses, whatever the strategy.
        if name not in ResponseOptions.model_fields and not name.startswith("chunking_strategy")
    }
    if THEIR_MODELS.fullmatch(ours.get("model", "").strip()):
        del ours["model"]
    # They take a prompt of any length, and use its end.
    ours["prompt"] = ours.get("prompt", "")[-MAX_CONTEXT_LENGTH:]
    try:
        ours["languages"] = _split_lists(ours.get("languages", []))
    except ValueError as error:
        raise FarmError("invalid_option", f"languages: {error}.") from None
    # Not through `_split_lists`: our own parser refuses a value that names no policy.
    if "redact" in ours:
        ours["redact"] = ",".join(ours["redact"])
    if options.keywords:
        ours["hotwords"] = [
            *parse_request({"hotwords": ours.get("hotwords")}).hotwords,
            *options.keywords,
        ]
    if task == "translate":
        ours["task"] = task
    request = _with_tokens(parse_request(ours), options)
    if not options.is_diarized:
        return request
    return _with_speakers(request, task, has_names=bool(options.known_speaker_names))


def read_references(fields: Mapping[str, Any], data_urls: Sequence[bytes]) -> list[Reference]:
    """Pair each of `known_speaker_names` with the clip in its data URL."""
    options = parse_response_options(fields)
    names = options.known_speaker_names
    if len(names) != len(data_urls):
        message = (
            f"{REFERENCES_FIELD}: give one for each of {NAMES_FIELD}. There are {len(data_urls)} "
            f"reference(s) and {len(names)} name(s)."
        )
        raise FarmError("invalid_option", message)
    if names and not options.is_diarized:
        message = f"{NAMES_FIELD}: they label speakers, so set response_format=diarized_json."
        raise FarmError("invalid_option", message)
    return list(map(Reference, names, map(_decode_data_url, data_urls)))


def _decode_data_url(url: bytes) -> bytes:
    """Return the content of a base64 data URL (RFC 2397). Its media type is not relied on."""
    with suppress(binascii.Error):
        if (head := _DATA_URL.match(url)) and (clip := binascii.a2b_base64(url[head.end() :])):
            return clip
    message = f"{REFERENCES_FIELD}: give each clip as a data URL: data:audio/wav;base64,..."
    raise FarmError("invalid_option", message)


def _with_speakers(request: JobRequest, route: SpeechTask, has_names: bool) -> JobRequest:
    if route == "translate":
        message = "response_format: diarized_json is for /v1/audio/transcriptions."
        raise FarmError("invalid_option", message)
    # Separate channels are speakers already, but only diarization compares voices.
    if request.channels == "separate" and not has_names:
        return request
    if "diarize" in request.model_fields_set and not request.diarize:
        message = "diarize: response_format=diarized_json asks for speakers, so leave it out."
        raise FarmError("invalid_option", message)
    return request.model_copy(update={"diarize": True})


def _with_tokens(request: JobRequest, options: ResponseOptions) -> JobRequest:
    """Ask for tokens if the response has them. They need words, but a segment can do without."""
    is_verbose = options.response_format == "verbose_json"
    needs_words = options.include or (is_verbose and "word" in options.timestamp_granularities)
    if needs_words and not request.word_timestamps:
        message = "word_timestamps: words or logprobs are asked for, so leave it out."
        raise FarmError("invalid_option", message)
    has_tokens = (options.include or is_verbose) and request.word_timestamps and not request.script
    if has_tokens and request.top_logprobs is None:
        return request.model_copy(update={"top_logprobs": 0})
    return request
