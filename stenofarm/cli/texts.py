"""The flags of every command that submits a job, generated from `JobOptions`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from stenofarm.cli.options import Model
from stenofarm.errors import FarmError
from stenofarm.options import JobOptions, Panel, options_of
from stenofarm.text.user_input import require_term_list, terms_of

# Left out of the ledger's digests, so changing one of these does not redo a run.
_NO_EFFECT_ON_TRANSCRIPT = ("priority", "webhook_url", "audio_headers")


class GivenOptions(dict[str, Any]):
    """The keyword arguments for `Client.submit` that the command line gave."""

    def affecting_transcript(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name not in _NO_EFFECT_ON_TRANSCRIPT}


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
        _parameter("model", Model),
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
    """Read the files that flags name, and parse the headers."""
    if path := options.pop("hotwords_file", None):
        options["hotwords"] = [*terms_of(options.get("hotwords", "")), *read_terms(path)]
    if path := options.get("script"):
        # The API treats an empty string as no script.
        options["script"] = read_text(path) or "\n"
    if lines := options.pop("audio_header", None):
        options["audio_headers"] = dict(map(_parse_header, lines))
    return options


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
    return terms_of(text)
