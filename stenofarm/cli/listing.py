"""Prints what a command lists: a line for each item, or a JSON array."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from typing import Annotated, TypeVar

import typer
from pydantic import BaseModel

from stenofarm.cli.terminal import escape_controls, print_stderr

M = TypeVar("M", bound=BaseModel)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print a JSON array.")]
LimitFlag = Annotated[int, typer.Option(min=1, max=10**9, help="At most so many.")]


def print_listing(
    items: Iterator[M],
    format_item: Callable[[M], str],
    *,
    as_json: bool,
    if_empty: str,
    limit: int | None = None,
    which: str = "newest",
) -> None:
    """Print items as they arrive. Say on stderr if there are none, or more than `limit`."""
    count = 0
    for count, item in enumerate(islice(items, limit), 1):
        if as_json:
            print(
                "[" if count == 1 else ",",
                escape_controls(item.model_dump_json()),
                sep="\n",
                end="",
            )
        else:
            print(format_item(item))
    if as_json:
        print("\n]" if count else "[]")
    elif not count:
        print_stderr(if_empty)
    if next(items, None):
        print_stderr(f"These are the {which} {limit}. For more, raise --limit.")


def local_minute(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def local_second(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
