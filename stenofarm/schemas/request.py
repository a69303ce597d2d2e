"""What a client sends to start a job or a live stream, and the checks that need no farm."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import httpx2
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from stenofarm.errors import FarmError, describe_validation_errors, suggest_name
from stenofarm.options import (
    DEFAULT_PAUSE_SECONDS,
    MAX_PAUSE_SECONDS,
    MIN_PAUSE_SECONDS,
    ChineseLocale,
    JobOptions,
    LiveEncoding,
    Name,
    option,
    options_of,
    require_storable,
)
from stenofarm.text.user_input import MAX_SCRIPT_LENGTH, clean_script, parse_json
from stenofarm.transcript.script_alignment.paragraphs import check_readable

M = TypeVar("M", bound=BaseModel)

MAX_URL_LENGTH = 8192
MAX_PORT = 65535
_G722_RATE = 16_000
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OUR_HEADERS = frozenset(
    {"accept-encoding", "connection", "content-length", "host", "range", "te"}
    | {"transfer-encoding", "upgrade"}
)
_SPEAKER_CONFLICTS = {
    "count_and_bounds": "speakers: it is the exact number, so leave out min_speakers and "
    "max_speakers.",
    "min_over_max": "min_speakers: it must not be more than max_speakers.",
}


def _validate_http_url(url: str) -> str:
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


def is_bucket_url(url: str) -> bool:
    return url.lower().startswith("s3://")


def _validate_source_url(url: str) -> str:
    return url if is_bucket_url(url) and url.isprintable() else _validate_http_url(url)


def _from_json_text(value: object) -> object:
    return parse_json(value) if isinstance(value, str) else value


def validate_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or not (value.isascii() and value.isprintable()):
            raise ValueError(f"{name[:100]!r} must have a plain name and one line of ASCII")
        if name.lower() in _OUR_HEADERS:
            raise ValueError(f"the farm sets {name} itself, so leave it out")
    return require_storable({name: value.strip() for name, value in headers.items()})


def _validate_script(script: str) -> str:
    check_readable(script := clean_script(script))
    return script


_Url = Annotated[str, Field(max_length=MAX_URL_LENGTH), AfterValidator(str.strip)]
_JsonText = BeforeValidator(_from_json_text)


class JobRequest(JobOptions):
    """A new job: its options, and what is stored apart from them."""

    audio_url: Annotated[_Url, AfterValidator(_validate_source_url)] | None = option(
        None,
        "An `http(s)://` or `s3://bucket/key` URL. Give this, an `upload_id` or a file.",
        None,
        "guides/audio-input.md#fetching",
    )
    audio_headers: Annotated[dict[str, str], _JsonText, AfterValidator(validate_headers)] = option(
        {},
        "A JSON object of headers for fetching an http(s) `audio_url`. They are never shown again.",
        None,
        "operate/tenants.md#credentials",
    )
    upload_id: Name | None = option(None, "Of an upload that has all its parts.", None)
    model: Name | None = option(
        None,
        "A model's name, hub name, or absolute folder on the workers. `auto` chooses by language. "
        "By default, the farm's, and its fallback model for what that cannot do.",
        None,
        "reference/models.md",
    )
    script: (
        Annotated[str, Field(max_length=MAX_SCRIPT_LENGTH), AfterValidator(_validate_script)] | None
    ) = option(
        None,
        "Your own text, to be timed against the recording.",
        None,
        "guides/forced-alignment.md",
    )
    webhook_url: Annotated[_Url, AfterValidator(_validate_http_url)] | None = option(
        None, "Gets a POST when the job ends.", None, "reference/api.md#webhooks"
    )
    metadata: Annotated[dict[str, Any], _JsonText, AfterValidator(require_storable)] | None = (
        option(None, "A JSON object of up to 16 KiB, which comes back with the job.", None)
    )

    def options(self) -> JobOptions:
        return JobOptions.model_construct(**dict(self))


REQUEST_OPTIONS = options_of(JobRequest)


class LiveOptions(BaseModel, extra="forbid"):
    sample_rate: int = Field(16_000, ge=4000, le=192_000)
    encoding: LiveEncoding = "pcm_s16le"
    channels: int = Field(1, ge=1, le=8)
    model: str | None = None
    language: str | None = None
    languages: list[str] = []
    # It comes from the language's tag, and is no option of its own.
    chinese_locale: ChineseLocale | None = None
    # Set when the farm chose the model, and no option either.
    allow_fallback: bool = False
    context: str = ""
    hotwords: list[str] = []
    verbatim: bool = False
    pause_seconds: float = Field(DEFAULT_PAUSE_SECONDS, ge=MIN_PAUSE_SECONDS, le=MAX_PAUSE_SECONDS)
    speech_events: bool = False
    silence_seconds: float | None = Field(None, ge=0, le=3600)
    chunk_seconds: float = Field(1.2, ge=0.2, le=30)
    unfixed_chunks: int = Field(2, ge=0, le=1000)
    unfixed_tokens: int = Field(5, ge=0, le=1000)
    max_new_tokens: int = Field(32, ge=1, le=1000)


def clamp_pause(seconds: float) -> float:
    """Return the nearest `pause_seconds` that a stream can have."""
    return min(max(seconds, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS)


def parse_request(fields: Mapping[str, object]) -> JobRequest:
    for name in fields:
        _require_known(name)
    # Forms and generated clients send the options that were left blank.
    given = {name: value for name, value in fields.items() if value not in (None, "", [])}
    # An empty variable in a script must not turn redaction off.
    if fields.get("redact") == "":
        given["redact"] = ""
    return validate_options(JobRequest, given)


def validate_options(model: type[M], fields: Mapping[str, object]) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise FarmError("invalid_option", describe_validation_errors(error.errors())) from None


def _require_known(name: str) -> None:
    if name not in REQUEST_OPTIONS:
        hint = suggest_name(name, REQUEST_OPTIONS, "The options are")
        raise FarmError("unknown_option", f"There is no option {name[:100]!r}. {hint}")


def refuse_conflicts(request: JobRequest) -> None:
    """Refuse options that exclude each other. This holds for the first part of a form too."""
    if conflicts := list(_conflicts(request)):
        raise FarmError("invalid_option", " ".join(conflicts))


def refuse_omissions(request: JobRequest) -> None:
    """Refuse an option that needs another which the whole request lacks."""
    if request.encoding not in (None, "g722") and not request.sample_rate:
        message = "sample_rate: give it along with encoding, such as 8000 for a telephone."
    elif not request.encoding and (request.sample_rate or request.channel_count):
        message = (
            "encoding: give it for audio without a header. For any other, leave out sample_rate "
            "and channel_count."
        )
    elif request.audio_headers and (not request.audio_url or is_bucket_url(request.audio_url)):
        message = "audio_headers: they are for an http(s) audio_url. Leave them out."
    elif "no_diarize" in speaker_faults(request):
        message = "diarize: set it to true along with a number of speakers, or leave that out."
    elif request.channel_names and not (request.diarize or request.channels == "separate"):
        message = "channel_names: give diarize=true or channels=separate too, or leave them out."
    elif not request.redact and (given := _given_mask_options(request)):
        message = (
            f"{given[0]}: it needs redact, such as redact=card,phone. Nothing is masked without."
        )
    else:
        return
    raise FarmError("invalid_option", message)


def _given_mask_options(request: JobRequest) -> list[str]:
    """Name the options of redaction that were given. A job's own view lists them as defaults."""
    names = ("redact_text", "redact_audio", "redact_audio_format")
    return [name for name in names if getattr(request, name) != REQUEST_OPTIONS[name][0].default]


def speaker_faults(options: JobOptions) -> list[str]:
    """Name the rules on speaker options that are broken. Each dialect words them for itself."""
    least, most = options.min_speakers, options.max_speakers
    is_broken = {
        "no_diarize": not options.diarize and (options.speakers or least or most),
        "count_and_bounds": options.speakers and (least or most),
        "min_over_max": least and most and least > most,
    }
    return list(filter(is_broken.get, is_broken))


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
    yield from filter(None, map(_SPEAKER_CONFLICTS.get, speaker_faults(request)))
    if request.time_range and request.time_range.length <= 0:
        yield (
            f"end: it must be later than start, which is {request.start:.10g} s. Both count from "
            "the beginning of the recording."
        )
    if request.redact and request.task == "translate":
        yield "redact: it covers only English speech, so leave out task=translate."
    if request.script is not None:
        rewriting = {
            "task=translate": request.task == "translate",
            "channels=separate": request.channels == "separate",
            "itn=true": request.itn,
            "replacements": bool(request.replacements),
            "redact": bool(request.redact),
            "punctuate=false": not request.punctuate,
            "top_logprobs": request.top_logprobs is not None,
        }
        for name in filter(rewriting.get, rewriting):
            yield f"script: it is timed as you wrote it, so leave out {name}."
