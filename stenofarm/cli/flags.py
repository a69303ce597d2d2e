"""The flags that several commands share: the model, the device, the port and the job options."""

import inspect
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from stenofarm.catalog.auto import AUTO
from stenofarm.catalog.models import FAMILIES, MODELS
from stenofarm.cli.parameters import (
    Command,
    expand_parameter,
    flag_name,
    flag_parameter,
    keyword_parameter,
)
from stenofarm.cli.values import parse_metadata, parse_time, read_rules, read_terms, read_text
from stenofarm.errors import FarmError
from stenofarm.hardware.devices import Accelerator
from stenofarm.options import POLICIES, JobOptions, Panel, options_of
from stenofarm.schemas.request import parse_request, refuse_conflicts
from stenofarm.text.user_input import parse_terms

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
# The options whose flags take more than the API does: a type, a metavar, and an end for the help.
_OWN_FLAGS: dict[str, tuple[Any, str, str]] = {
    # If only the last of several counted, the others' data would stay in the clear.
    "redact": (list[str], "POLICIES", "May be repeated."),
    "replacements": (list[str], "RULES", "Or a file of them. May be repeated."),
    "start": (str, "TIME", "Also as M:SS or H:MM:SS."),
    "end": (str, "TIME", "Also as M:SS or H:MM:SS."),
}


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


class GivenOptions(dict[str, Any]):
    """The keyword arguments for `Client.submit` that the command line gave."""

    def affecting_transcript(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name not in _NO_EFFECT_ON_TRANSCRIPT}

    @property
    def erases_recording(self) -> bool:
        return JobOptions.model_construct(**self).erases_recording


def with_job_options(command: Command) -> Command:
    """Replace a command's `options` parameter with the job flags, and pass their values in it."""
    return expand_parameter(command, "options", _job_flags(), _resolve_flag_values)


def _job_flags() -> list[inspect.Parameter]:
    """Return a parameter for each job option, and for the flags that the command resolves."""
    file: dict[str, Any] = {"exists": True, "dir_okay": False}
    header = "'Name: value', for fetching a URL. May be repeated."
    metadata = "Kept with the job, to find it by. Or a JSON object. May be repeated."
    return [
        keyword_parameter("model", ModelFlag),
        *(
            _generated_flag(name, field, option.panel)
            for name, (field, option) in options_of(JobOptions).items()
            if option.panel
        ),
        flag_parameter(
            "hotwords_file", Path | None, "Words", "Names and terms, one a line.", **file
        ),
        flag_parameter("script", Path | None, "Words", "Your own text, to be timed.", **file),
        flag_parameter("audio_header", list[str] | None, "Audio", header),
        flag_parameter("metadata", list[str] | None, "Options", metadata, metavar="KEY=VALUE"),
    ]


def _generated_flag(name: str, field: FieldInfo, panel: Panel) -> inspect.Parameter:
    help = (field.description or "").replace("`", "")
    if field.annotation is bool:
        # A flag that is on by default also gets --no-NAME.
        names = () if field.default else (f"--{name.replace('_', '-')}",)
        return flag_parameter(name, bool, panel, help, *names).replace(default=field.default)
    kind: Any = field.annotation
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[0]
    if name in _OWN_FLAGS:
        kind, metavar, more = _OWN_FLAGS[name]
        return flag_parameter(name, kind | None, panel, f"{help} {more}", metavar=metavar)
    # Lists are passed as text, which the API splits.
    kind = str if get_origin(kind) in (list, dict) else kind
    limits = {
        limit: getattr(item, bound)
        for item in field.metadata
        for limit, bound in (("min", "ge"), ("max", "le"))
        if hasattr(item, bound)
    }
    return flag_parameter(name, kind | None, panel, help, case_sensitive=False, **limits)


def _resolve_flag_values(flags: dict[str, Any]) -> GivenOptions:
    """Read the files that flags name, and parse the values that the API would not."""
    options = GivenOptions((name, value) for name, value in flags.items() if value != "")
    if path := options.pop("hotwords_file", None):
        options["hotwords"] = [*parse_terms(options.get("hotwords", "")), *read_terms(path)]
    if path := options.get("script"):
        # The API treats an empty string as no script.
        options["script"] = read_text(path) or "\n"
    if lines := options.pop("audio_header", None):
        options["audio_headers"] = dict(map(_parse_header, lines))
    if metadata := parse_metadata(options.pop("metadata", ())):
        options["metadata"] = metadata
    if rules := read_rules("--replacements", options.pop("replacements", ())):
        options["replacements"] = rules
    _resolve_range(options)
    _resolve_redaction(options)
    return options


def _resolve_range(options: GivenOptions) -> None:
    """Turn `--start` and `--end` into seconds, so that the same times have the same digest."""
    if start := parse_time("--start", options.pop("start", "0")):
        options["start"] = start
    if "end" in options:
        options["end"] = parse_time("--end", options["end"])
        if options["end"] <= start:
            message = "--end must be later than --start. Both count from the recording's beginning."
            raise FarmError("invalid_option", message)


def _resolve_redaction(options: GivenOptions) -> None:
    """Validate the redaction flags before any work is done, and put them in a canonical form.

    Flags that mean the same then have the same digest in the ledger.
    """
    if "redact" not in options:
        if styles := [name for name in _REDACTION_STYLES if name in options]:
            message = f"{flag_name(styles[0])} masks nothing by itself. Add --redact, such as all."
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
