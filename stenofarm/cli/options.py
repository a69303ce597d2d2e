"""The flags that several commands share: model, output format, subtitle limits and job options."""

import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import ValidationError

from stenofarm.catalog.auto import AUTO
from stenofarm.catalog.models import FAMILIES, MODELS
from stenofarm.errors import FarmError
from stenofarm.hardware.devices import Accelerator
from stenofarm.transcript.subtitles.limits import (
    DEFAULT_LIMITS,
    SUBTITLE_FORMATS,
    USUAL_CHARS_PER_SECOND,
    CueLimits,
)

if TYPE_CHECKING:
    from stenofarm.settings import Settings

DEFAULT_PORT = 8300
Detected = Annotated[
    Accelerator | None, typer.Option(case_sensitive=False, help="Detected, if left out.")
]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The API's port. 0 picks a free one.")]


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


Model = Annotated[
    str | None,
    typer.Option(
        callback=_resolve_model_folder,
        help="A name such as whisper-small, or a checkpoint's hub name or folder. "
        "By default the farm's, which for a new farm is whisper-large-v3-turbo (1.6 GB), "
        "or qwen3-asr-1.7b on a GPU.",
    ),
]
FormatFlag = Annotated[
    OutputFormat | None, typer.Option(help="By default, by the suffix of -o. Without one, txt.")
]


def settings_with(model: str | None, **options: object) -> "Settings":
    """Load the settings, with each flag that was given overriding the setting of its name."""
    from stenofarm.settings import load_settings

    settings = load_settings()
    names = {
        name: _resolve_model_folder(getattr(settings, name))
        for name in ("model", "aligner", "timing_model")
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
