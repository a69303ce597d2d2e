"""The options of a new job, from JSON or from form fields."""

import json
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any

import httpx2
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
)

from stenofarm.api.errors import describe
from stenofarm.catalog.models import Channels, Pin, RawEncoding, Task
from stenofarm.errors import FarmError
from stenofarm.filters.shipped import SHIPPED
from stenofarm.options.text import (
    MAX_CONTEXT_LENGTH,
    MAX_SCRIPT_LENGTH,
    distinct_terms,
    parse_json,
    split_terms,
    storable_script,
    tidy,
)
from stenofarm.services.sources import is_bucket_url
from stenofarm.transcript.script.paragraphs import check_readable

MAX_METADATA_BYTES = 16 * 2**10
# Of all a job's filters. The most phrases that one takes fit, in any language.
MAX_FILTERS_BYTES = 512 * 2**10
MAX_URL_LENGTH = 8192
MAX_PORT = 65535
MAX_PRIORITY = 100
MAX_LANGUAGES = 100
MAX_FILTERS = 8
MAX_TOP_LOGPROBS = 20
MAX_SPEAKERS = 100
MAX_TRACK = 1000
MAX_RAW_CHANNELS = 8
RAW_RATES = range(4000, 384_001)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OUR_HEADERS = frozenset(
    {"accept-encoding", "connection", "content-length", "host", "range", "te"}
    | {"transfer-encoding", "upgrade"}
)


def _web_url(url: str) -> str:
    try:
        parsed = httpx2.URL(url)
        parsed.raw_host.decode().encode("idna")
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise ValueError(f"this is not a URL ({error})") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("give a whole URL that begins with http:// or https://")
    if not 0 <= (parsed.port or 0) <= MAX_PORT:
        raise ValueError(f"{parsed.port} is not a port")
    return url


def _source_url(url: str) -> str:
    return url if is_bucket_url(url) and url.isprintable() else _web_url(url)


def _from_json_text(value: object) -> object:
    return parse_json(value) if isinstance(value, str) else value


def _folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def storable(metadata: dict[str, Any], most_bytes: int = MAX_METADATA_BYTES) -> dict[str, Any]:
    try:
        text = json.dumps(metadata, ensure_ascii=False, allow_nan=False)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if len(text.encode()) > most_bytes:
        raise ValueError(f"keep it within {most_bytes} bytes")
    if "\\u0000" in text.replace("\\\\", ""):
        raise ValueError("remove the NUL character from it")
    # Nested too deeply, it could be stored but never written out again.
    TypeAdapter(list[Any]).dump_json([[[[[metadata]]]]])
    return metadata


def sendable(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or not (value.isascii() and value.isprintable()):
            raise ValueError(f"{name[:100]!r} must have a plain name and one line of ASCII")
        if name.lower() in _OUR_HEADERS:
            raise ValueError(f"the farm sets {name} itself, so leave it out")
    return storable({name: value.strip() for name, value in headers.items()})


def _named_filters(value: object) -> object:
    """A filter without arguments may be given by its name alone."""
    if isinstance(value, str):
        value = _from_json_text(value) if value.lstrip()[0:1] in ("[", "{") else split_terms(value)
    listed = value if isinstance(value, list) else [value]
    if len(listed) > MAX_FILTERS:
        raise ValueError(f"give at most {MAX_FILTERS}")
    storable({"filters": listed}, MAX_FILTERS_BYTES)
    return [{"name": each.strip()} if isinstance(each, str) else each for each in listed]


def _storable_arguments(arguments: dict[str, Any], earlier: ValidationInfo) -> dict[str, Any]:
    """Our own filters have limits of their own."""
    return arguments if earlier.data.get("name") in SHIPPED else storable(arguments)


def _readable(script: str) -> str:
    check_readable(script := storable_script(script))
    return script


def _not_with_translation(verbatim: bool, earlier: ValidationInfo) -> bool:
    if verbatim and earlier.data.get("task") == "translate":
        raise ValueError("a translation is not word for word, so leave out this or task=translate")
    return verbatim


_Url = Annotated[str, Field(max_length=MAX_URL_LENGTH), AfterValidator(str.strip)]
SpeakerCount = Annotated[int, Field(ge=1, le=MAX_SPEAKERS)]
_Name = Annotated[str, Field(max_length=1024)]


class FilterChoice(BaseModel, extra="forbid"):
    name: Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")]
    arguments: Annotated[dict[str, Any], AfterValidator(_storable_arguments)] = {}


class JobRequest(BaseModel):
    audio_url: Annotated[_Url, AfterValidator(_source_url)] | None = Field(
        None, description="An http(s) or s3 URL. Give this, an upload_id or a file."
    )
    audio_headers: Annotated[
        dict[str, str], BeforeValidator(_from_json_text), AfterValidator(sendable)
    ] = Field({}, description="For fetching an http(s) audio_url. They are never shown again.")
    upload_id: _Name | None = Field(None, description="Of a whole upload from POST /v1/uploads.")
    model: _Name | None = Field(
        None, description="The farm's default, if left out. `auto` chooses by language."
    )
    accelerator: Annotated[Pin, BeforeValidator(_folded)] | None = Field(
        None, description="The only kind of worker that may transcribe it."
    )
    language: _Name | None = Field(None, description="Detected, if left out or `auto`.")
    languages: Annotated[list[_Name], Field(fail_fast=True), BeforeValidator(split_terms)] = Field(
        [], max_length=MAX_LANGUAGES, description="The only languages that may be detected."
    )
    task: Annotated[Task, BeforeValidator(_folded)] = Field(
        "transcribe", description="`translate` writes English, with Whisper."
    )
    prompt: Annotated[str, Field(max_length=MAX_CONTEXT_LENGTH), AfterValidator(tidy)] = Field(
        "", description="Text in the style and on the subject of the recording."
    )
    hotwords: Annotated[
        list[str],
        Field(fail_fast=True),
        BeforeValidator(split_terms),
        AfterValidator(distinct_terms),
    ] = Field([], description="Names and terms that the recording may hold.")
    logits_filters: Annotated[list[FilterChoice], BeforeValidator(_named_filters)] = Field(
        [], max_length=MAX_FILTERS, description="Installed filters that steer the decoder."
    )
    top_logprobs: int | None = Field(
        None,
        ge=0,
        le=MAX_TOP_LOGPROBS,
        description="Give each word's tokens, with so many alternatives for each.",
    )
    word_timestamps: bool = True
    verbatim: Annotated[bool, AfterValidator(_not_with_translation)] = Field(
        False, description="Keep fillers and false starts."
    )
    punctuate: bool = Field(True, description="False gives bare words.")
    itn: bool = Field(False, description="Write spoken numbers as digits, in English and Chinese.")
    script: (
        Annotated[str, Field(max_length=MAX_SCRIPT_LENGTH), AfterValidator(_readable)] | None
    ) = Field(None, description="Your own text, to be timed against the recording.")
    diarize: bool = Field(False, description="Label each word and segment with its speaker.")
    speakers: SpeakerCount | None = Field(None, description="How many there are, if known.")
    min_speakers: SpeakerCount | None = None
    max_speakers: SpeakerCount | None = None
    channels: Annotated[Channels, BeforeValidator(_folded)] = Field(
        "mix", description="`separate` transcribes and labels each channel, as for a call."
    )
    audio_track: int | None = Field(
        None, ge=0, le=MAX_TRACK, description="From 0, among the audio tracks."
    )
    encoding: Annotated[RawEncoding, BeforeValidator(_folded)] | None = Field(
        None, description="Only for audio without a header. Give sample_rate too."
    )
    sample_rate: int | None = Field(None, ge=RAW_RATES[0], le=RAW_RATES[-1])
    channel_count: int | None = Field(
        None, ge=1, le=MAX_RAW_CHANNELS, description="Of audio without a header. 1, if left out."
    )
    vad: bool = Field(True, description="False also transcribes what is not detected as speech.")
    priority: int = Field(
        0, ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="Higher goes first, among your own jobs."
    )
    webhook_url: Annotated[_Url, AfterValidator(_web_url)] | None = None
    metadata: (
        Annotated[dict[str, Any], BeforeValidator(_from_json_text), AfterValidator(storable)] | None
    ) = Field(None, description="A JSON object that comes back with the job.")


def parse_request(fields: Mapping[str, object]) -> JobRequest:
    for name in fields:
        _require_known(name)
    # Forms and generated clients send the options that were left blank.
    given = {name: value for name, value in fields.items() if value not in (None, "", [])}
    try:
        return JobRequest.model_validate(given)
    except ValidationError as error:
        raise FarmError("invalid_option", describe(error.errors())) from None


def _require_known(name: str) -> None:
    known = JobRequest.model_fields
    if name not in known:
        close = get_close_matches(name[:100], known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(known)}."
        raise FarmError("unknown_option", f"There is no option {name[:100]!r}. {hint}")


# MERGED FROM combinations:
# Options that are each valid, and make no sense together.

_G722_RATE = 16_000


def refuse_conflicts(request: JobRequest) -> None:
    """More options cannot mend these, so they hold for the first part of a form too."""
    if conflicts := list(_conflicts(request)):
        raise FarmError("invalid_option", " ".join(conflicts))


def refuse_omissions(request: JobRequest) -> None:
    if request.encoding not in (None, "g722") and not request.sample_rate:
        message = "sample_rate: give it along with encoding, such as 8000 for a telephone."
    elif not request.encoding and (request.sample_rate or request.channel_count):
        message = (
            "encoding: give it for audio without a header. For any other, leave out sample_rate "
            "and channel_count."
        )
    elif request.audio_headers and (not request.audio_url or is_bucket_url(request.audio_url)):
        message = "audio_headers: they are for an http(s) audio_url. Leave them out."
    elif not request.diarize and (request.speakers or request.min_speakers or request.max_speakers):
        message = "diarize: set it to true along with a number of speakers, or leave that out."
    else:
        return
    raise FarmError("invalid_option", message)


def _conflicts(request: JobRequest) -> Iterator[str]:
    if request.top_logprobs is not None and not request.word_timestamps:
        yield "top_logprobs: tokens come with their words, so leave out word_timestamps=false."
    if request.encoding == "g722" and request.sample_rate not in (None, _G722_RATE):
        yield (
            f"sample_rate: G.722 is always {_G722_RATE} Hz, even where SDP says 8000, so leave it "
            "out."
        )
    if request.encoding == "g722" and request.channel_count not in (None, 1):
        yield "channel_count: raw G.722 has one channel, so send each party's file on its own."
    if request.diarize and request.channels == "separate":
        yield "diarize: channels=separate labels each party already, so leave out one of them."
    if request.speakers and (request.min_speakers or request.max_speakers):
        yield "speakers: it is the exact number, so leave out min_speakers and max_speakers."
    if request.max_speakers and (request.min_speakers or 1) > request.max_speakers:
        yield "min_speakers: it must not be more than max_speakers."
    if request.script is not None:
        rewriting = {
            "task=translate": request.task == "translate",
            "channels=separate": request.channels == "separate",
            "itn=true": request.itn,
            "punctuate=false": not request.punctuate,
            "top_logprobs": request.top_logprobs is not None,
        }
        for option in filter(rewriting.get, rewriting):
            yield f"script: it is timed as you wrote it, so leave out {option}."
