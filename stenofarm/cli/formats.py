"""The formats that the commands write, their suffixes, and the flags that choose and shape them."""

import inspect
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic import ValidationError

from stenofarm.cli.parameters import Command, expand_parameter, flag_name, flag_parameter
from stenofarm.errors import FarmError
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.export.subtitles.limits import (
    DEFAULT_LIMITS,
    SUBTITLE_FORMATS,
    USUAL_CHARS_PER_SECOND,
    CueLimits,
    SpeakerStyle,
)
from stenofarm.transcript.types import TranscriptFormat

# The commands make `words` from the JSON.
OutputFormat = Literal[TranscriptFormat, "words"]
SUFFIXES: dict[OutputFormat, str] = {name: each.suffix for name, each in FORMATS.items()}
SUFFIXES["words"] = ".tsv"

_FORMAT_HELP = f"{', '.join(SUFFIXES)}. By default, by the suffix of -o. Without one, txt."
FormatFlag = Annotated[OutputFormat | None, typer.Option(metavar="NAME", help=_FORMAT_HELP)]
FormatsFlag = Annotated[
    list[str] | None,
    typer.Option(
        "--format",
        metavar="NAMES",
        help=f"{_FORMAT_HELP} For a folder or a prefix, give several, as in srt,docx.",
    ),
]


def parse_formats(flags: Iterable[str]) -> list[OutputFormat]:
    """Read `--format`, which may be repeated and have commas."""
    known = {str(name): name for name in SUFFIXES}
    names = [name.strip() for flag in flags for name in flag.split(",")]
    if unknown := [name for name in names if name not in known]:
        message = f"{unknown[0]!r} is not one of {', '.join(SUFFIXES)}."
        raise typer.BadParameter(message, param_hint="--format")
    return [known[name] for name in dict.fromkeys(names)]


def format_of(name: str) -> OutputFormat | None:
    """Return the format with the longest suffix that a file's name ends in."""
    matching = (format for format, suffix in SUFFIXES.items() if _has_suffix(name, suffix))
    return max(matching, key=lambda format: len(SUFFIXES[format]), default=None)


def without_suffix(path: Path, format: OutputFormat) -> Path:
    """Remove the format's suffix, which may be a double one, or else any other."""
    suffix = SUFFIXES[format]
    return path.with_name(
        path.name[: -len(suffix)] if _has_suffix(path.name, suffix) else path.stem
    )


def _has_suffix(name: str, suffix: str) -> bool:
    return name[1:].lower().endswith(suffix)


def is_text(format: OutputFormat) -> bool:
    return format == "words" or FORMATS[format].is_text


def limits_for(format: str, limits: CueLimits) -> CueLimits:
    """Return the limits that apply to one of a run's formats."""
    return limits if format in SUBTITLE_FORMATS else DEFAULT_LIMITS


class CueFlags(dict[str, Any]):
    """The subtitle flags that the command line gave."""

    def limits(self, formats: Sequence[OutputFormat]) -> CueLimits:
        """Validate the flags, so that a mistake is named before any work is done."""
        if self and not set(formats) & set(SUBTITLE_FORMATS):
            message = (
                f"{flag_name(min(self))} is for subtitles. "
                f"Add --format with one of {', '.join(SUBTITLE_FORMATS)}."
            )
            raise FarmError("invalid_parameter", message)
        try:
            return CueLimits.model_validate(self)
        except ValidationError as error:
            problems = (
                f"{flag_name(str(each['loc'][0]))}: {each['msg']}." for each in error.errors()
            )
            raise FarmError("invalid_parameter", " ".join(problems)) from None


def with_cue_flags(command: Command) -> Command:
    """Replace a command's `cues` parameter with the subtitle flags, and pass their values in it."""
    usual = DEFAULT_LIMITS
    flags = [
        _cue_flag(
            "max_line_width",
            int,
            f"Columns in a line. A wide character fills two. By default {usual.max_line_width}.",
        ),
        _cue_flag("max_lines", int, f"Lines in a cue. By default {usual.max_lines}."),
        _cue_flag(
            "max_cue_seconds",
            float,
            f"How long a cue may be shown. By default {usual.max_cue_seconds:g}.",
        ),
        _cue_flag(
            "max_chars_per_second",
            float,
            f"Reading speed. By default {USUAL_CHARS_PER_SECOND}, where good breaks allow.",
        ),
        _cue_flag("min_gap", float, "The least seconds between two cues."),
        _cue_flag("frame_rate", float, "Start and end cues on frames, such as 25 or 29.97."),
        _cue_flag(
            "offset",
            str,
            "Added to every time: seconds, H:MM:SS, or with --frame-rate a timecode such as "
            "10:00:00:00.",
            metavar="TIME",
        ),
        _cue_flag(
            "speaker_style",
            SpeakerStyle,
            "Name the speaker always (the default), at a change, by dashes, or not (none).",
            metavar="STYLE",
        ),
    ]
    return expand_parameter(command, "cues", flags, CueFlags)


def _cue_flag(name: str, kind: Any, help: str, **settings: Any) -> inspect.Parameter:
    return flag_parameter(name, kind | None, "Subtitles", help, **settings)
