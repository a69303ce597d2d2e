"""The flags of every command that submits a job, generated from `JobOptions`."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from stenofarm.cli.options import Model
from stenofarm.cli.texts import read_terms, read_text
from stenofarm.errors import FarmError
from stenofarm.options import JobOptions, Panel, options_of
from stenofarm.text.user_input import terms_of

# What cannot change the words that are written.
_NOT_OF_THE_TRANSCRIPT = ("priority", "webhook_url", "audio_headers")


class GivenOptions(dict[str, Any]):
    """The arguments of `Client.submit` that were given."""

    def of_the_transcript(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name not in _NOT_OF_THE_TRANSCRIPT}


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put the flags in the place of a command's parameter `options`, which then gets them."""
    flags = _flags()

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = GivenOptions(
            (flag.name, value)
            for flag in flags
            if (value := arguments.pop(flag.name)) not in (flag.default, "", [])
        )
        command(options=_with_files_read(given), **arguments)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for each in (flags if own.name == "options" else [own])
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _flags() -> list[inspect.Parameter]:
    """Return a flag for each option, and for those whose value the command has to read."""
    file: dict[str, Any] = {"exists": True, "dir_okay": False}
    header = "'Name: value', for fetching a URL. May be repeated."
    return [
        _parameter("model", Model),
        *(
            _generated_flag(name, field, option.panel)
            for name, (field, option) in options_of(JobOptions).items()
            if option.panel
        ),
        _flag("hotwords_file", Path | None, "Words", "Names and terms, one a line.", **file),
        _flag("script", Path | None, "Words", "Your own text, to be timed.", **file),
        _flag("audio_header", list[str] | None, "Audio", header),
    ]


def _generated_flag(name: str, field: FieldInfo, panel: Panel) -> inspect.Parameter:
    help = (field.description or "").replace("`", "")
    if field.annotation is bool:
        # One that is on by default gets --no-NAME too.
        names = () if field.default else (f"--{name.replace('_', '-')}",)
        return _flag(name, bool, panel, help, *names).replace(default=field.default)
    kind: Any = field.annotation
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[0]
    # The farm splits a list.
    kind = str if get_origin(kind) in (list, dict) else kind
    limits = {
        limit: getattr(each, bound)
        for each in field.metadata
        for limit, bound in (("min", "ge"), ("max", "le"))
        if hasattr(each, bound)
    }
    return _flag(name, kind | None, panel, help, case_sensitive=False, **limits)


def _flag(
    name: str, kind: Any, panel: Panel, help: str, *names: str, **settings: Any
) -> inspect.Parameter:
    flag = typer.Option(*names, help=help, rich_help_panel=panel, **settings)
    return _parameter(name, Annotated[kind, flag])


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=None, annotation=annotation)


def _with_files_read(options: GivenOptions) -> GivenOptions:
    if path := options.pop("hotwords_file", None):
        options["hotwords"] = [*terms_of(options.get("hotwords", "")), *read_terms(path)]
    if path := options.get("script"):
        # The farm would take an empty one for none.
        options["script"] = read_text(path) or "\n"
    if lines := options.pop("audio_header", None):
        options["audio_headers"] = dict(map(_header, lines))
    return options


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise FarmError("invalid_option", "--audio-header: write it as 'Name: value'.")
    return name.strip(), value.strip()
