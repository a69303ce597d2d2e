"""The options of a new job, from JSON or from form fields."""

import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated, Any

import httpx2
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from stenofarm.api.problems import describe
from stenofarm.catalog import Pin
from stenofarm.errors import PermanentError
from stenofarm.sources import is_bucket_url

MAX_METADATA_BYTES = 16 * 2**10
MAX_URL_LENGTH = 8192
MAX_PORT = 65535
MAX_PRIORITY = 100
# For the prompt, and for all the hotwords together. Every chunk pays for them.
MAX_CONTEXT_LENGTH = 2000
# Not printable, but part of the spelling of Persian and Indic words.
_JOINERS = "\u200c\u200d"

# Options of later releases, each with the one value that asks for nothing new, if it has one.
_NOT_IMPLEMENTED: dict[str, object] = {
    "task": "transcribe",
    "punctuate": True,
    "itn": False,
    "channels": "mix",
    "diarize": False,
    **dict.fromkeys(("languages", "audio_track", "script", "logits_filters")),
}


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
    return json.loads(value) if isinstance(value, str) else value


def _folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _storable(metadata: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(metadata, ensure_ascii=False, allow_nan=False)
    if len(text.encode()) > MAX_METADATA_BYTES:
        raise ValueError(f"keep it within {MAX_METADATA_BYTES} bytes")
    if "\\u0000" in text.replace("\\\\", ""):
        raise ValueError("remove the NUL character from it")
    # Nested too deeply, it could be stored but never written out again.
    TypeAdapter(list[Any]).dump_json([[[[[metadata]]]]])
    return metadata


def _tidy(text: str) -> str:
    """One line, in the composed form that models were trained on."""
    visible = "".join(c if c.isprintable() or c in _JOINERS else " " for c in text)
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def _split_terms(value: object) -> object:
    """A form gives a JSON array, or terms separated by commas or lines."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        if isinstance(terms := json.loads(value), list):
            return terms
    return re.split("[,;，、\r\n]", value)


def _distinct_terms(terms: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(filter(None, map(_tidy, terms))))
    if sum(map(len, distinct)) > MAX_CONTEXT_LENGTH:
        raise ValueError(f"keep them within {MAX_CONTEXT_LENGTH} characters in all")
    return distinct


_Url = Annotated[str, Field(max_length=MAX_URL_LENGTH), AfterValidator(str.strip)]
_Name = Annotated[str, Field(max_length=1024)]


class JobRequest(BaseModel):
    audio_url: Annotated[_Url, AfterValidator(_source_url)] | None = Field(
        None, description="An http(s) or s3 URL. Give this, an upload_id or a file."
    )
    upload_id: _Name | None = Field(None, description="Of a whole upload from POST /v1/uploads.")
    model: _Name | None = Field(
        None, description="The farm's default, if left out. `auto` chooses by language."
    )
    accelerator: Annotated[Pin, BeforeValidator(_folded)] | None = Field(
        None, description="The only kind of worker that may transcribe it."
    )
    language: _Name | None = Field(None, description="Detected, if left out or `auto`.")
    prompt: Annotated[str, Field(max_length=MAX_CONTEXT_LENGTH), AfterValidator(_tidy)] = Field(
        "", description="Text in the style and on the subject of the recording."
    )
    hotwords: Annotated[
        list[str], BeforeValidator(_split_terms), AfterValidator(_distinct_terms)
    ] = Field([], description="Names and terms that the recording may hold.")
    word_timestamps: bool = True
    priority: int = Field(
        0, ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="Higher goes first, among your own jobs."
    )
    webhook_url: Annotated[_Url, AfterValidator(_web_url)] | None = None
    metadata: (
        Annotated[dict[str, Any], BeforeValidator(_from_json_text), AfterValidator(_storable)]
        | None
    ) = Field(None, description="A JSON object that comes back with the job.")


def parse_request(fields: Mapping[str, object]) -> JobRequest:
    for name in fields:
        _require_known(name)
    # Forms and generated clients send the options that were left blank.
    given = {name: value for name, value in fields.items() if value not in (None, "", [])}
    for name in given.keys() & _NOT_IMPLEMENTED.keys():
        _require_neutral(name, given.pop(name))
    try:
        return JobRequest.model_validate(given)
    except ValidationError as error:
        raise PermanentError("invalid_option", describe(error.errors())) from None
    except RecursionError:
        raise PermanentError("invalid_option", "metadata: it is nested too deeply.") from None


def _require_known(name: str) -> None:
    known = JobRequest.model_fields
    if name not in known and name not in _NOT_IMPLEMENTED:
        close = get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(known)}."
        raise PermanentError("unknown_option", f"There is no option {name[:100]!r}. {hint}")


def _require_neutral(name: str, value: object) -> None:
    neutral = _NOT_IMPLEMENTED[name]
    try:
        if TypeAdapter(type(neutral)).validate_python(value) == neutral:
            return
    except ValidationError:
        pass
    raise PermanentError(
        "unsupported_option", f"This release does not implement {name} as given. Leave it out."
    )
