"""OpenAI's form fields, as our options and as the answer that is wanted."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from stenofarm.errors import FarmError, describe_validation_errors
from stenofarm.options import Task
from stenofarm.schemas.request import JobRequest, parse_request
from stenofarm.text.user_input import MAX_CONTEXT_LENGTH, parse_terms

DEFAULT_ALIAS = "whisper-1"
# Each means the farm's default model.
_THEIR_MODELS = re.compile(rf"{DEFAULT_ALIAS}|gpt-([\w.-]+-)?transcribe(-[\w.-]+)?")
_LACKING = ("known_speaker_names", "known_speaker_references")
# The fields that come once for each value, with or without brackets after their names.
LISTS = ("timestamp_granularities", "include", "keywords", "languages", *_LACKING)
_MAX_LIST_LENGTH = 2000


def _spread(values: list[str]) -> list[object]:
    """Clients that cannot repeat a field separate its values by commas, or send JSON."""
    if sum(map(len, values)) > _MAX_LIST_LENGTH:
        raise ValueError(f"keep it within {_MAX_LIST_LENGTH} characters")
    return [
        term.strip() if isinstance(term, str) else term for v in values for term in parse_terms(v)
    ]


class Asked(BaseModel):
    """The fields that are not options of ours by the same name."""

    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    stream: bool = False
    timestamp_granularities: Annotated[
        list[Literal["word", "segment"]], BeforeValidator(_spread)
    ] = ["segment"]
    include: Annotated[list[Literal["logprobs"]], BeforeValidator(_spread)] = []
    keywords: list[str] = []
    temperature: Annotated[float, Field(ge=0, le=1, description="Decoding is always greedy.")] = 0

    @property
    def is_diarized(self) -> bool:
        return self.response_format == "diarized_json"


def read_asked(fields: Mapping[str, Any]) -> Asked:
    try:
        asked = Asked.model_validate({name: value for name, value in fields.items() if value})
    except ValidationError as error:
        raise FarmError("invalid_option", describe_validation_errors(error.errors())) from None
    if asked.stream and asked.response_format not in ("json", "text", "diarized_json"):
        message = f"stream: it sends text, so leave out response_format={asked.response_format}."
        raise FarmError("invalid_option", message)
    return asked


def translate(task: Task, fields: Mapping[str, Any]) -> JobRequest:
    """Any field that OpenAI does not have is taken as one of our options."""
    for name in filter(fields.get, _LACKING):
        message = f"This farm does not implement {name}. Leave it out."
        raise FarmError("unsupported_option", message)
    asked = read_asked(fields)
    ours = {
        name: value
        for name, value in fields.items()
        # We always cut at pauses, whatever the strategy.
        if name not in (*Asked.model_fields, *_LACKING) and not name.startswith("chunking_strategy")
    }
    if _THEIR_MODELS.fullmatch(ours.get("model", "").strip()):
        del ours["model"]
    # They take a prompt of any length, and use its end.
    ours["prompt"] = ours.get("prompt", "")[-MAX_CONTEXT_LENGTH:]
    try:
        ours["languages"] = _spread(ours.get("languages", []))
    except ValueError as error:
        raise FarmError("invalid_option", f"languages: {error}.") from None
    if asked.keywords:
        ours["hotwords"] = [
            *parse_request({"hotwords": ours.get("hotwords")}).hotwords,
            *asked.keywords,
        ]
    if task == "translate":
        ours["task"] = task
    request = _with_tokens(parse_request(ours), asked)
    return _with_speakers(request, task) if asked.is_diarized else request


def _with_speakers(request: JobRequest, route: Task) -> JobRequest:
    if route == "translate":
        message = "response_format: diarized_json is for /v1/audio/transcriptions."
        raise FarmError("invalid_option", message)
    # Separate channels are speakers already.
    if request.channels == "separate":
        return request
    if "diarize" in request.model_fields_set and not request.diarize:
        message = "diarize: response_format=diarized_json asks for speakers, so leave it out."
        raise FarmError("invalid_option", message)
    return request.model_copy(update={"diarize": True})


def _with_tokens(request: JobRequest, asked: Asked) -> JobRequest:
    """Tokens come with words. A segment can do without them."""
    is_verbose = asked.response_format == "verbose_json"
    needs_words = asked.include or (is_verbose and "word" in asked.timestamp_granularities)
    if needs_words and not request.word_timestamps:
        message = "word_timestamps: words or logprobs are asked for, so leave it out."
        raise FarmError("invalid_option", message)
    has_tokens = (asked.include or is_verbose) and request.word_timestamps and not request.script
    if has_tokens and request.top_logprobs is None:
        return request.model_copy(update={"top_logprobs": 0})
    return request
