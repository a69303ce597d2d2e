"""A job's options, declared once.

The API's validation and OpenAPI document, the commands' flags, the client's keywords and the table
in the docs all derive from these fields. A stage reads them from `job.options`.
"""

import json
import math
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from stenofarm.filters import NamedFilter
from stenofarm.filters.registry import SHIPPED
from stenofarm.hardware.devices import Pin
from stenofarm.text.replacements import Rule, parse_rules
from stenofarm.text.user_input import (
    MAX_CONTEXT_LENGTH,
    clean_line,
    distinct_terms,
    parse_json,
    split_terms,
)
from stenofarm.timebase import Span, to_samples

MAX_METADATA_BYTES = 16 * 2**10
# Of all a job's filters. The most phrases that one takes fit, in any language.
MAX_FILTERS_BYTES = 512 * 2**10
MAX_FILTERS = 8
# If they are kept apart, every pair is searched for crosstalk.
MAX_CHANNELS = 8
MAX_SPEAKER_NAME_LENGTH = 64
# Of `start` and `end`: over a hundred days.
MAX_SECONDS = 10**7

SpeechTask = Literal["transcribe", "translate"]
Channels = Literal["mix", "separate"]
# Of audio that has no header.
RawEncoding = Literal[
    "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_u8", "mulaw", "alaw",
    "g722",
]  # fmt: skip
# FFmpeg's names. The last two are G.711.
LiveEncoding = Literal["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"]
LIVE_SAMPLE_BYTES: dict[LiveEncoding, int] = {
    "pcm_s16le": 2,
    "pcm_f32le": 4,
    "pcm_mulaw": 1,
    "pcm_alaw": 1,
}
# The pauses that may close a live utterance. Shorter ones fall within phrases, and even words.
MIN_PAUSE_SECONDS, DEFAULT_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.3, 0.6, 10
# Whose characters Chinese is written in.
ChineseLocale = Literal["zh-CN", "zh-HK", "zh-TW"]
Policy = Literal["card", "phone", "account", "email", "name", "address", "birth_date"]
POLICIES: tuple[Policy, ...] = get_args(Policy)
# The only language whose personal data the rules and the NER model can find.
REDACTION_LANGUAGE = "en"
MaskSound = Literal["beep", "silence"]
MaskedFormat = Literal["flac", "mp3", "wav"]
Panel = Literal["Options", "Words", "Speakers", "Audio", "Privacy"]


@dataclass(frozen=True)
class Option:
    """Marks a field that users may give."""

    # Where `--help` lists its flag. None if no flag is generated for it.
    panel: Panel | None
    # The page under docs/ that says more.
    guide: str | None


def option(
    default: Any, description: str, panel: Panel | None, guide: str | None = None, **limits: Any
) -> Any:
    """Declare an option. `limits` are those of Pydantic's `Field`."""
    field: FieldInfo = Field(default, description=description, **limits)
    field.metadata.append(Option(panel, guide))
    return field


def options_of(model: type[BaseModel]) -> dict[str, tuple[FieldInfo, Option]]:
    """Return the fields that were declared with `option`, by name."""
    return {
        name: (field, mark)
        for name, field in model.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Option)
    }


def require_storable(value: dict[str, Any], most_bytes: int = MAX_METADATA_BYTES) -> dict[str, Any]:
    """Raise ValueError unless PostgreSQL can store this JSON and the API can send it back."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if len(text.encode()) > most_bytes:
        raise ValueError(f"keep it within {most_bytes} bytes")
    if "\\u0000" in text.replace("\\\\", ""):
        raise ValueError("remove the NUL character from it")
    # Nested too deeply, it could be stored but never written out again.
    TypeAdapter(list[Any]).dump_json([[[[[value]]]]])
    return value


def _parse_filters(value: object) -> object:
    """Read a list of filters. One without arguments may be given by its name alone."""
    if isinstance(value, str):
        value = parse_json(value) if value.lstrip()[0:1] in ("[", "{") else split_terms(value)
    listed = value if isinstance(value, list) else [value]
    if len(listed) > MAX_FILTERS:
        raise ValueError(f"give at most {MAX_FILTERS}")
    require_storable({"filters": listed}, MAX_FILTERS_BYTES)
    return [{"name": each.strip()} if isinstance(each, str) else each for each in listed]


def _storable_arguments(arguments: dict[str, Any], earlier: ValidationInfo) -> dict[str, Any]:
    """Limit a third party's filter as metadata is limited. Ours have limits of their own."""
    return arguments if earlier.data.get("name") in SHIPPED else require_storable(arguments)


def _not_with_translation(verbatim: bool, earlier: ValidationInfo) -> bool:
    if verbatim and earlier.data.get("task") == "translate":
        raise ValueError("a translation is not word for word, so leave out this or task=translate")
    return verbatim


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number of seconds")
    return value


def _speaker_name(name: str) -> str:
    if not (name := clean_line(name)):
        raise ValueError("a name must not be blank")
    if len(name) > MAX_SPEAKER_NAME_LENGTH:
        raise ValueError(f"keep a name within {MAX_SPEAKER_NAME_LENGTH} characters")
    return name


def _split_names(value: object) -> object:
    """Read a JSON array, or text with commas. Blanks are kept, as a name's place is its channel."""
    if not isinstance(value, str):
        return value
    if not value.lstrip().startswith("["):
        return re.split("[,，、]", value, maxsplit=MAX_CHANNELS)
    try:
        return parse_json(value)
    except ValueError:
        raise ValueError('write Agent,Customer or a JSON array, ["Agent", "Customer"]') from None


def _distinct_names(names: list[str]) -> list[str]:
    if len({name.casefold() for name in names}) < len(names):
        raise ValueError("give each channel a name of its own")
    return names


def _parse_policies(value: object) -> object:
    terms = split_terms(value)
    if not isinstance(terms, list):
        return terms
    if not terms and isinstance(value, str) and "".join(value.split()) != "[]":
        raise ValueError(
            f"it names no policy. Choose from {', '.join(POLICIES)} or all, or leave it out"
        )
    named = [term.strip().lower() if isinstance(term, str) else term for term in terms]
    if unknown := [name for name in named if name not in (*POLICIES, "all")]:
        raise ValueError(
            f"there is no policy {str(unknown[0])[:100]!r}. "
            f"Choose from {', '.join(POLICIES)} or all"
        )
    return list(dict.fromkeys(named))


_AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Terms = BeforeValidator(split_terms)
Name = Annotated[str, Field(max_length=1024)]
SpeakerCount = Annotated[int, Field(ge=1, le=100)]
SpeakerName = Annotated[Name, AfterValidator(_speaker_name)]
_Seconds = Annotated[
    float, Field(ge=0, le=MAX_SECONDS, allow_inf_nan=False), BeforeValidator(_not_a_switch)
]
_RULE_SCHEMA = {
    "type": "object",
    "properties": {
        "from": {"type": "array", "items": {"type": "string"}, "minItems": 1},
        "to": {"type": "string"},
    },
    "required": ["from", "to"],
    "additionalProperties": False,
}
# Spelling rules, given in any form that `parse_rules` reads. A `Replacer` applies them.
Replacements = Annotated[
    list[Annotated[Rule, WithJsonSchema(_RULE_SCHEMA)]], BeforeValidator(parse_rules)
]


class FilterChoice(BaseModel, extra="forbid", defer_build=True):
    name: Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")]
    arguments: Annotated[dict[str, Any], AfterValidator(_storable_arguments)] = {}


class JobOptions(BaseModel, defer_build=True):
    """What is stored in a job's `options`. `JobRequest` adds what has a column of its own.

    Its validator is built on first use, as most commands only read the fields.
    """

    accelerator: Annotated[Pin, _AnyCase] | None = option(
        None, "The only kind of worker that may transcribe it.", "Options", "operate/fleet.md"
    )
    priority: int = option(
        0,
        "Higher goes first, among your own jobs.",
        "Options",
        "operate/tenants.md#fair-shares",
        ge=-100,
        le=100,
    )

    language: Name | None = option(
        None,
        "An ISO 639 code, a BCP 47 tag or an English name, such as `en`, `deu`, `zh-TW` or "
        "`German`. Detected if left out, `auto` or `und`.",
        "Words",
        "guides/languages.md",
    )
    languages: Annotated[list[Name], Field(fail_fast=True), _Terms] = option(
        [],
        "The only languages that may be detected: a JSON array, or text with commas.",
        "Words",
        "guides/languages.md",
        max_length=100,
    )
    # Taken from the language's tag, and stored only if there is one.
    chinese_locale: SkipJsonSchema[ChineseLocale | None] = Field(
        None, exclude_if=lambda locale: locale is None
    )
    # Set when the farm chose the model, which may then leave speech to its fallback model.
    allow_fallback: SkipJsonSchema[bool] = Field(False, exclude_if=lambda allowed: not allowed)
    task: Annotated[SpeechTask, _AnyCase] = option(
        "transcribe", "`translate` writes English.", "Words", "guides/languages.md#translation"
    )
    prompt: Annotated[str, Field(max_length=MAX_CONTEXT_LENGTH), AfterValidator(clean_line)] = (
        option("", "Text in the style and on the subject of the recording.", "Words")
    )
    hotwords: Annotated[
        list[str], Field(fail_fast=True), _Terms, AfterValidator(distinct_terms)
    ] = option(
        [],
        f"Names and terms, up to {MAX_CONTEXT_LENGTH} characters in all: a JSON array, or text "
        "with commas or a term on each line.",
        "Words",
        "guides/hotwords-and-filters.md#lists-of-terms",
    )
    replacements: Replacements = option(
        [],
        "Spelling rules for whole words and phrases, in any case: `old=new` on each line, or JSON "
        'such as `{"old": "new"}`.',
        "Words",
        "guides/hotwords-and-filters.md#replacements",
        exclude_if=operator.not_,
    )
    logits_filters: Annotated[list[FilterChoice], BeforeValidator(_parse_filters)] = option(
        [],
        "Installed filters that steer the decoder, as JSON.",
        "Words",
        "guides/hotwords-and-filters.md",
        max_length=MAX_FILTERS,
    )
    top_logprobs: int | None = option(
        None,
        "Give each word's tokens, with so many alternatives for each.",
        "Words",
        "guides/hotwords-and-filters.md",
        ge=0,
        le=20,
    )
    word_timestamps: bool = option(True, "If off, each segment's `words` is empty.", None)
    verbatim: Annotated[bool, AfterValidator(_not_with_translation)] = option(
        False,
        "Keep fillers and false starts, and Parakeet's numbers in words.",
        "Words",
        "internals/guards.md#fillers-and-false-starts",
    )
    punctuate: bool = option(True, "If off, the words are bare.", "Words", "guides/numbers.md")
    itn: bool = option(
        False,
        "Write spoken numbers as digits, in English, Chinese and seven European languages. "
        "Parakeet's text has most as digits anyway.",
        "Words",
        "guides/numbers.md",
    )

    diarize: bool = option(
        False, "Label each word and segment with its speaker.", "Speakers", "guides/diarization.md"
    )
    speakers: SpeakerCount | None = option(None, "How many speak, if known.", "Speakers")
    min_speakers: SpeakerCount | None = option(None, "At least so many speak.", "Speakers")
    max_speakers: SpeakerCount | None = option(None, "At most so many speak.", "Speakers")
    channel_names: Annotated[
        list[SpeakerName],
        Field(fail_fast=True),
        BeforeValidator(_split_names),
        AfterValidator(_distinct_names),
    ] = option(
        [],
        "Who is on each channel, in order, such as `Agent,Customer`: a JSON array, or text with "
        "commas. It needs `diarize` or `channels=separate`.",
        "Speakers",
        "guides/audio-input.md#naming-channels",
        max_length=MAX_CHANNELS,
    )

    start: _Seconds = option(
        0,
        "Transcribe from so many seconds into the recording. Times stay the recording's own.",
        "Audio",
        "guides/audio-input.md#part-of-a-recording",
        exclude_if=operator.not_,
    )
    end: _Seconds | None = option(
        None,
        "Transcribe up to so many seconds into the recording.",
        "Audio",
        "guides/audio-input.md#part-of-a-recording",
        exclude_if=lambda end: end is None,
    )
    channels: Annotated[Channels, _AnyCase] = option(
        "mix",
        "`separate` transcribes and labels each channel, as for a call.",
        "Audio",
        "guides/audio-input.md",
    )
    audio_track: int | None = option(
        None,
        "The only audio track to read. By default, every one with speech of its own.",
        "Audio",
        "guides/audio-input.md#several-audio-tracks",
        ge=0,
        le=1000,
    )
    encoding: Annotated[RawEncoding, _AnyCase] | None = option(
        None,
        "Of audio without a header. Except for `g722`, give its sample rate too.",
        "Audio",
        "guides/audio-input.md#raw-audio",
    )
    sample_rate: int | None = option(
        None, "Of audio without a header.", "Audio", ge=4000, le=384_000
    )
    channel_count: int | None = option(
        None, "Of audio without a header. 1, if left out.", "Audio", ge=1, le=MAX_CHANNELS
    )
    vad: bool = option(
        True,
        "If off, what the VAD does not take for speech, such as singing, is transcribed too.",
        "Audio",
        "internals/guards.md#whispers-singing-and-faint-voices",
    )

    redact: Annotated[list[Policy | Literal["all"]], BeforeValidator(_parse_policies)] = option(
        [],
        f"What to mask in the text and the audio: `{'`, `'.join(POLICIES)}` or `all`. A JSON "
        "array, or text with commas. English only. The original recording is not kept.",
        "Privacy",
        "guides/redaction.md",
    )
    redact_text: Annotated[Literal["label", "hash"], _AnyCase] = option(
        "label",
        "`label` makes a masked span one word, such as `[CARD]`. `hash` writes `#` for each letter "
        "or digit.",
        "Privacy",
        "guides/redaction.md#the-transcript",
    )
    redact_audio: Annotated[MaskSound, _AnyCase] = option(
        "beep", "What replaces the masked audio.", "Privacy", "guides/redaction.md#the-audio"
    )
    redact_audio_format: Annotated[MaskedFormat, _AnyCase] = option(
        "flac", "Of the masked copy of the audio.", "Privacy", "guides/redaction.md#the-audio"
    )
    keep_audio: bool = option(
        True,
        "If off, the recording is erased as the job ends, and only the text is kept.",
        "Privacy",
        "guides/redaction.md#dropping-the-audio",
    )

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "JobOptions":
        """Read a job's column, without validation: it passed the limits of its own release.

        An option that its release lacked has the default, and one that this release lacks is
        ignored.
        """
        filters = [FilterChoice.model_construct(**f) for f in stored.get("logits_filters", ())]
        return cls.model_construct(**{**stored, "logits_filters": filters})

    @property
    def named_filters(self) -> tuple[NamedFilter, ...]:
        return tuple(NamedFilter(each.name, each.arguments) for each in self.logits_filters)

    @property
    def policies(self) -> frozenset[Policy]:
        """The policies that `redact` stands for."""
        return frozenset(p for p in POLICIES if p in self.redact or "all" in self.redact)

    @property
    def erases_recording(self) -> bool:
        return bool(self.redact) or not self.keep_audio

    @property
    def time_range(self) -> Span | None:
        """The samples that `start` and `end` ask for, or None if they ask for all.

        It shrinks to whole milliseconds, so that no time in a transcript is rounded out of it.
        """
        if not self.start and self.end is None:
            return None
        end = 2 * MAX_SECONDS if self.end is None else self.end
        first, last = math.ceil(round(self.start * 1000, 3)), math.floor(round(end * 1000, 3))
        return Span(to_samples(first / 1000), to_samples(last / 1000))

    def part_of(self, length: int) -> Span:
        """Return what is transcribed of a recording of so many samples."""
        wanted = self.time_range or Span(0, length)
        return Span(min(wanted.start, length), min(wanted.end, length))

    @property
    def possible_languages(self) -> list[str]:
        """The recording's language, or else the candidates. Empty if it may be any."""
        return [self.language] if self.language else self.languages


def without_hints(stored: dict[str, Any]) -> dict[str, Any]:
    """Blank a redacting job's options that say what is in it, as they may name what is masked."""
    hints = {"prompt": "", "hotwords": [], "logits_filters": []}
    if not stored.get("redact"):
        return stored
    return {name: value for name, value in stored.items() if name != "replacements"} | hints
