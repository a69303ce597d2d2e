"""From the name that a job gives to a filter. Only an entry point can lead to code."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points

from pydantic import ValidationError

from stenofarm.errors import FarmError
from stenofarm.filters.shipped import SHIPPED, Boost, Suppress
from stenofarm.filters.types import LogitsFilter, NamedFilter, Vocabulary

GROUP = "stenofarm.logits_filters"
_QUOTED_CHARACTERS = 300


def installed_names() -> set[str]:
    return entry_points(group=GROUP).names


def check_filters(filters: Iterable[NamedFilter], on_workers: Sequence[Collection[str]]) -> None:
    """Refuse what is sure to fail, without importing any installed filter.

    `on_workers` has the names on each worker that could take the job. While there is none,
    any name may be right.
    """
    offered = set().union(*on_workers)
    for named in filters:
        if shipped_arguments(named) is None and on_workers and named.name not in offered:
            raise _unknown(named.name, "any worker for this model", offered)


def shipped_arguments(named: NamedFilter) -> Boost | Suppress | None:
    """Give None for a filter that is not one of ours."""
    if named.name not in SHIPPED:
        return None
    try:
        return SHIPPED[named.name].model_validate(dict(named.arguments))
    except ValidationError as error:
        first = error.errors()[0]
        takes = " and ".join(SHIPPED[named.name].model_fields)
        problem = f"{'.'.join(map(str, first['loc']))[:100]}: {first['msg']}. It takes {takes}"
        raise _bad_arguments(named.name, problem) from None


def make_filter(named: NamedFilter, vocabulary: Vocabulary) -> LogitsFilter:
    """Call an installed filter's factory."""
    factory = find_factory(named)
    with blaming(named.name):
        made = factory(vocabulary, **named.arguments)
        if not callable(made):
            raise TypeError(f"its factory gave {type(made).__name__}, which is not callable")
    return made


def find_factory(named: NamedFilter) -> Callable[..., LogitsFilter]:
    factory = _load(named.name)
    with blaming(named.name):
        signature = inspect.signature(factory)
    try:
        signature.bind(None, **named.arguments)
    except TypeError as error:
        raise _bad_arguments(named.name, str(error)) from None
    return factory


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Whatever a filter raises is its own job's failure, and never the worker's."""
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        cause = f"{type(error).__name__}: {error}"[:_QUOTED_CHARACTERS].rstrip(". ")
        # The message is stored, and Postgres takes no NUL or lone surrogate.
        cause = "".join(c if c.isprintable() else " " for c in cause)
        raise FarmError(
            "filter_failed",
            f"The logits filter {name!r} failed ({cause}). Mend it or its arguments, or leave it "
            "out.",
        ) from error


@cache
def _load(name: str) -> Callable[..., LogitsFilter]:
    if name not in installed_names():
        raise _unknown(name, "this worker", installed_names())
    with blaming(name):
        factory: Callable[..., LogitsFilter] = entry_points(group=GROUP)[name].load()
    return factory


def _unknown(name: str, where: str, installed: Collection[str]) -> FarmError:
    names = ", ".join(sorted({*SHIPPED, *installed}))
    return FarmError(
        "unknown_filter",
        f"logits_filters: {name!r} is not installed on {where}. Choose from {names}, or ask the "
        "operator to install it.",
    )


def _bad_arguments(name: str, problem: str) -> FarmError:
    return FarmError("invalid_option", f"logits_filters: the arguments of {name}: {problem}.")
