"""Lets commands share a group of flags, which Typer would have each of them declare."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

Command = Callable[..., None]


def expand_parameter(
    command: Command,
    name: str,
    flags: Sequence[inspect.Parameter],
    collect: Callable[[dict[str, Any]], object],
) -> Command:
    """Replace a command's parameter `name` with `flags`.

    The command gets what `collect` makes of those that were given.
    """

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {
            flag.name: value
            for flag in flags
            if (value := arguments.pop(flag.name)) not in (flag.default, [])
        }
        command(**{name: collect(given)}, **arguments)

    parameters = [
        item.replace(kind=item.KEYWORD_ONLY)
        for declared in inspect.signature(command).parameters.values()
        for item in (flags if declared.name == name else [declared])
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in parameters}
    return run


def flag_parameter(
    name: str, kind: Any, panel: str, help: str, *names: str, **settings: Any
) -> inspect.Parameter:
    flag = typer.Option(*names, help=help, rich_help_panel=panel, **settings)
    return keyword_parameter(name, Annotated[kind, flag])


def keyword_parameter(name: str, annotation: Any) -> inspect.Parameter:
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=None, annotation=annotation)


def flag_name(name: str) -> str:
    return f"--{name.replace('_', '-')}"
