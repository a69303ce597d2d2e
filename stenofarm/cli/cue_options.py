"""The flags that limit subtitle cues."""

from typing import Annotated, Any

import typer
from pydantic import ValidationError

from stenofarm.cli.options import Format
from stenofarm.errors import FarmError
from stenofarm.transcript.subtitles.limits import (
    DEFAULT_LIMITS,
    SUBTITLE_FORMATS,
    USUAL_CHARS_PER_SECOND,
    CueLimits,
)


def _flag(help: str, default: object) -> Any:
    return typer.Option(help=f"{help} By default {default}.", rich_help_panel="Subtitles")


LineWidth = Annotated[
    int | None,
    _flag("Columns in a line. A wide character fills two.", DEFAULT_LIMITS.max_line_width),
]
Lines = Annotated[int | None, _flag("Lines in a cue.", DEFAULT_LIMITS.max_lines)]
CueSeconds = Annotated[
    float | None, _flag("How long a cue may be shown.", f"{DEFAULT_LIMITS.max_cue_seconds:g}")
]
CharsPerSecond = Annotated[
    float | None, _flag("Reading speed.", f"{USUAL_CHARS_PER_SECOND}, where good breaks allow")
]


def cue_limits(format: Format, *flags: float | None) -> CueLimits:
    """Take the flags in the order above. A mistake in one should not cost a transcription."""
    named = zip(CueLimits.model_fields, flags, strict=True)
    given = {name: value for name, value in named if value is not None}
    if given and format not in SUBTITLE_FORMATS:
        message = f"{_as_flag(min(given))} is for subtitles. Add --format srt or --format vtt."
        raise FarmError("invalid_parameter", message)
    try:
        return CueLimits.model_validate(given)
    except ValidationError as error:
        faults = (f"{_as_flag(str(fault['loc'][0]))}: {fault['msg']}." for fault in error.errors())
        raise FarmError("invalid_parameter", " ".join(faults)) from None


def _as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
