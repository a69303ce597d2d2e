"""The query options that Deepgram's recordings and streams share, and what they mean here."""

import re
from typing import Annotated, Any, TypeVar, get_origin

from pydantic import AfterValidator, BaseModel, Field, ValidationInfo
from starlette.datastructures import QueryParams

from stenofarm.errors import FarmError, suggest_name
from stenofarm.schemas.request import validate_options

# Each means the farm's default model.
_THEIR_MODELS = re.compile(
    r"(nova|enhanced|base|\d-[a-z]+|general|meeting|phonecall|finance|conversationalai|voicemail"
    r"|video)(-[\w.-]+)?|whisper",
    re.IGNORECASE,
)
# The value of `language` for speech that switches between languages.
MULTI = "multi"
_BOOSTED = re.compile(r"(.*):\s*([-+]?(?:\d+\.?\d*|\.\d+))\s*", re.DOTALL)
# Not "no" or "off": those may be a language or a search term.
OFF_VALUES = ("false", "0")


def is_on(values: list[str]) -> bool:
    """Return whether a parameter, which may be a switch or a list, asks for anything."""
    return any(value.strip().lower() not in ("", *OFF_VALUES) for value in values)


def _refuse_if_on(values: list[str], field: ValidationInfo) -> list[str]:
    if is_on(values):
        message = f"This farm does not implement {field.field_name}. Leave that out."
        raise FarmError("unsupported_option", message)
    return values


# A feature that we lack.
Unsupported = Annotated[
    list[str], AfterValidator(_refuse_if_on), Field(description="Refused unless it is false.")
]
_NO_EFFECT = Field(description="Accepted, with no effect.")
Ignored = Annotated[list[str], _NO_EFFECT]


class SharedOptions(BaseModel):
    """The defaults are Deepgram's."""

    model: str = ""
    language: Annotated[str, Field(description="By default en.")] = ""
    keyterm: list[str] = []
    keywords: list[str] = []
    punctuate: bool = False
    smart_format: bool = False
    numerals: bool = False
    filler_words: bool = False
    tag: list[str] = []
    extra: list[str] = []

    version: Ignored = []
    tier: Ignored = []
    mip_opt_out: Ignored = []
    no_delay: Ignored = []
    # It only biases detection, where our `languages` would rule the others out.
    language_hint: Ignored = []

    detect_entities: Unsupported = []
    dictation: Unsupported = []
    measurements: Unsupported = []
    profanity_filter: Unsupported = []
    search: Unsupported = []

    @property
    def our_model(self) -> str | None:
        """The model's name on the farm, or None for its default."""
        name = self.model.strip()
        return None if not name or _THEIR_MODELS.fullmatch(name) else name

    @property
    def our_language(self) -> str | None:
        """The language, or None if it is to be detected."""
        language = self.language.strip() or "en"
        return None if language.lower() == MULTI else language

    @property
    def hotwords(self) -> list[str]:
        return [*self.keyterm, *map(_without_boost, self.keywords)]

    @property
    def is_punctuated(self) -> bool:
        return self.punctuate or self.smart_format

    @property
    def has_digits(self) -> bool:
        return self.numerals or self.smart_format

    @property
    def extra_pairs(self) -> dict[str, str]:
        """The `KEY:VALUE` pairs of `extra`, as an answer's metadata has them."""
        pairs = [pair.partition(":") for pair in self.extra if pair]
        if not all(key and colon for key, colon, _ in pairs):
            raise FarmError("invalid_option", "extra: write each as KEY:VALUE.")
        return {key: value for key, _, value in pairs}


Options = TypeVar("Options", bound=SharedOptions)


def parse_query(model: type[Options], query: QueryParams) -> Options:
    """Validate a query. An unknown parameter is refused if it is on, and a blank is the default."""
    fields: dict[str, Any] = {}
    for name in query:
        values = query.getlist(name)
        if (field := model.model_fields.get(name)) is None:
            if is_on(values):
                hint = suggest_name(name, model.model_fields, "Leave that out. The options are")
                message = f"This farm does not implement {name[:100]!r} here. {hint}"
                raise FarmError("unsupported_option", message)
        elif get_origin(field.annotation) is list:
            fields[name] = values
        elif len(set(values)) > 1:
            raise FarmError("invalid_option", f"{name}: it takes one value. Give it once.")
        elif values[0].strip():
            fields[name] = values[0]
    return validate_options(model, fields)


def _without_boost(keyword: str) -> str:
    """Return the term of `term:boost`. Hotwords have one strength."""
    if not (boosted := _BOOSTED.fullmatch(keyword)):
        return keyword
    if float(boosted[2]) < 0:
        message = (
            "keywords: this farm cannot suppress a word. Leave out those with a boost below 0."
        )
        raise FarmError("unsupported_option", message)
    return boosted[1]
