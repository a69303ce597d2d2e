"""The flags that several commands share: model, output format, subtitle limits and job options."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from stenofarm.catalog.auto import AUTO
from stenofarm.catalog.models import FAMILIES, MODELS
from stenofarm.errors import FarmError
from stenofarm.hardware.devices import Accelerator
from stenofarm.options import POLICIES, JobOptions, Panel, options_of
from stenofarm.schemas.request import parse_request, refuse_conflicts
from stenofarm.text.user_input import parse_terms, require_term_list
from stenofarm.transcript.export.subtitles.limits import (
    DEFAULT_LIMITS,
    SUBTITLE_FORMATS,
    USUAL_CHARS_PER_SECOND,
    CueLimits,
)

if TYPE_CHECKING:
    from stenofarm.settings import Settings

DEFAULT_PORT = 8300
AcceleratorFlag = Annotated[
    Accelerator | None, typer.Option(case_sensitive=False, help="Detected, if left out.")
]
PortFlag = Annotated[
    int, typer.Option(min=0, max=65535, help="The API's port. 0 picks a free one.")
]

# Left out of the ledger's digests, so changing one of these does not redo a run.
_NO_EFFECT_ON_TRANSCRIPT = ("priority", "webhook_url", "audio_headers")
_REDACTION_STYLES = ("redact_text", "redact_audio", "redact_audio_format")


class OutputFormat(StrEnum):
    txt = "txt"
    json = "json"
    srt = "srt"
    vtt = "vtt"
    words = "words"


def local_path(flag: str, given: str) -> Path:
    """Return an output path, refusing URLs: `s3://bucket/key` would create a folder `s3:`."""
    if re.match(r"[a-z][a-z0-9+.-]*://", given.lstrip(), re.IGNORECASE):
        message = f"{flag}: stenofarm cannot write to a URL. Give a path on this machine."
        raise FarmError("bad_output", message)
    return Path(given)


def _resolve_model_folder(model: str | None) -> str | None:
    """Make a model's folder absolute, since workers have other working directories."""
    if model and model not in (*MODELS, AUTO, *FAMILIES) and Path(model).expanduser().is_dir():
        return str(Path(model).expanduser().absolute())
    return model


ModelFlag = Annotated[
    str | None,
    typer.Option(
        callback=_resolve_model_folder,
        help="A name such as whisper-small, or a checkpoint's hub name or folder. "
        "By default the farm's, which for a new farm is NVIDIA's parakeet-tdt-0.6b-v3 (2.5 GB), "
        "with whisper-large-v3-turbo for what that cannot do, or qwen3-asr-1.7b on a GPU with "
        "vLLM. Parakeet is under CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/), and "
        "we quantise it on a CPU.",
    ),
]
FormatFlag = Annotated[
    OutputFormat | None, typer.Option(help="By default, by the suffix of -o. Without one, txt.")
]


def settings_with_flags(model: str | None, **options: object) -> "Settings":
    """Load the settings, with each flag that was given overriding the setting of its name."""
    from stenofarm.settings import load_settings

    settings = load_settings()
    names = {
        name: _resolve_model_folder(getattr(settings, name))
        for name in ("model", "aligner", "timing_model", "fallback_model", "language_detector")
    }
    given = {name: value for name, value in {"model": model, **options}.items() if value}
    return settings.model_copy(update=names | given)


def _cue_flag(help: str, default: object) -> Any:
    return typer.Option(help=f"{help} By default {default}.", rich_help_panel="Subtitles")


LineWidthFlag = Annotated[
    int | None,
    _cue_flag("Columns in a line. A wide character fills two.", DEFAULT_LIMITS.max_line_width),
]
LinesFlag = Annotated[int | None, _cue_flag("Lines in a cue.", DEFAULT_LIMITS.max_lines)]
CueSecondsFlag = Annotated[
    float | None, _cue_flag("How long a cue may be shown.", f"{DEFAULT_LIMITS.max_cue_seconds:g}")
]
CharsPerSecondFlag = Annotated[
    float | None, _cue_flag("Reading speed.", f"{USUAL_CHARS_PER_SECOND}, where good breaks allow")
]


def cue_limits(format: OutputFormat, *flags: float | None) -> CueLimits:
    """Validate the subtitle flags before any work is done. They come in `CueLimits`' order."""
    named = zip(CueLimits.model_fields, flags, strict=True)
    given = {name: value for name, value in named if value is not None}
    if given and format not in SUBTITLE_FORMATS:
        message = f"{_flag_name(min(given))} is for subtitles. Add --format srt or --format vtt."
        raise FarmError("invalid_parameter", message)
    try:
        return CueLimits.model_validate(given)
    except ValidationError as error:
        problems = (
            f"{_flag_name(str(problem['loc'][0]))}: {problem['msg']}." for problem in error.errors()
        )
        raise FarmError("invalid_parameter", " ".join(problems)) from None


def _flag_name(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class GivenOptions(dict[str, Any]):
    """The keyword arguments for `Client.submit` that the command line gave."""

    def affecting_transcript(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name not in _NO_EFFECT_ON_TRANSCRIPT}

    @property
    def erases_recording(self) -> bool:
        return JobOptions.model_construct(**self).erases_recording


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `options` parameter with the job flags, and pass their values in it."""
    flags = _job_flags()

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = GivenOptions(
            (flag.name, value)
            for flag in flags
            if (value := arguments.pop(flag.name)) not in (flag.default, "", [])
        )
        command(options=_resolve_flag_values(given), **arguments)

    parameters = [
        item.replace(kind=item.KEYWORD_ONLY)
        for declared in inspect.signature(command).parameters.values()
        for item in (flags if declared.name == "options" else [declared])
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in parameters}
    return run


def _job_flags() -> list[inspect.Parameter]:
    """Return a parameter for each job option, and for the flags that the command resolves."""
    file: dict[str, Any] = {"exists": True, "dir_okay": False}
    header = "'Name: value', for fetching a URL. May be repeated."
    return [
        _parameter("model", ModelFlag),
        *(
            _generated_flag(name, field, option.panel)
            for name, (field, option) in options_of(JobOptions).items()
            if option.panel
        ),
        _flag_parameter(
            "hotwords_file", Path | None, "Words", "Names and terms, one a line.", **file
        ),
        _flag_parameter("script", Path | None, "Words", "Your own text, to be timed.", **file),
        _flag_parameter("audio_header", list[str] | None, "Audio", header),
    ]


def _generated_flag(name: str, field: FieldInfo, panel: Panel) -> inspect.Parameter:
    help = (field.description or "").replace("`", "")
    if field.annotation is bool:
        # A flag that is on by default also gets --no-NAME.
        names = () if field.default else (f"--{name.replace('_', '-')}",)
        return _flag_parameter(name, bool, panel, help, *names).replace(default=field.default)
    kind: Any = field.annotation
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[0]
    if name == "redact":
        # If only the last of several counted, the others' data would stay in the clear.
        help = f"{help} May be repeated."
        return _flag_parameter(name, list[str] | None, panel, help, metavar="POLICIES")
    # Lists are passed as text, which the API splits.
    kind = str if get_origin(kind) in (list, dict) else kind
    limits = {
        limit: getattr(item, bound)
        for item in field.metadata
        for limit, bound in (("min", "ge"), ("max", "le"))
        if hasattr(item, bound)
    }
    return _flag_parameter(name, kind | None, panel, help, case_sensitive=False, **limits)


def _flag_parameter(
    name: str, kind: Any, panel: Panel, help: str, *names: str, **settings: Any
) -> inspect.Parameter:
    flag = typer.Option(*names, help=help, rich_help_panel=panel, **settings)
    return _parameter(name, Annotated[kind, flag])


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=None, annotation=annotation)


def _resolve_flag_values(options: GivenOptions) -> GivenOptions:
    """Read the files that flags name, and parse the headers and the redaction policies."""
    if path := options.pop("hotwords_file", None):
        options["hotwords"] = [*parse_terms(options.get("hotwords", "")), *read_terms(path)]
    if path := options.get("script"):
        # The API treats an empty string as no script.
        options["script"] = read_text(path) or "\n"
    if lines := options.pop("audio_header", None):
        options["audio_headers"] = dict(map(_parse_header, lines))
    _resolve_redaction(options)
    return options


def _resolve_redaction(options: GivenOptions) -> None:
    """Validate the redaction flags before any work is done, and put them in a canonical form.

    Flags that mean the same then have the same digest in the ledger.
    """
    if "redact" not in options:
        if styles := [name for name in _REDACTION_STYLES if name in options]:
            message = f"{_flag_name(styles[0])} masks nothing by itself. Add --redact, such as all."
            raise FarmError("invalid_option", message)
        return
    given = [parse_request({"redact": text or None}).redact for text in options["redact"]]
    # An empty variable in a script must not turn redaction off.
    if not all(given):
        message = f"--redact is empty. Choose from {', '.join(POLICIES)} or all."
        raise FarmError("invalid_option", message)
    request = parse_request({**options, "redact": [name for names in given for name in names]})
    refuse_conflicts(request)
    options["redact"] = sorted(request.policies)
    for name in _REDACTION_STYLES:
        if options.get(name) == JobOptions.model_fields[name].default:
            del options[name]


def _parse_header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise FarmError("invalid_option", "--audio-header: write it as 'Name: value'.")
    return name.strip(), value.strip()


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        message = f"{path} is not plain text in UTF-8. Save it as that, and try again."
        raise FarmError("invalid_option", message) from None


def read_terms(path: Path) -> Sequence[object]:
    """Read a file of hotwords as the API reads an uploaded one."""
    text = read_text(path)
    try:
        require_term_list(text)
    except ValueError as error:
        raise FarmError("invalid_option", f"{path}: {error}.") from None
    return parse_terms(text)
