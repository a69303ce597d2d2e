"""Resolves a filter's name, to a shipped filter's arguments or an installed filter's factory.

A job's text never names code directly: only an entry point leads to an import.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)

from stenofarm.errors import FarmError
from stenofarm.filters import LogitsFilter, NamedFilter, Vocabulary

_MAX_PHRASES = 1000
_MAX_PHRASE_CHARACTERS = 100
_MAX_STRENGTH = 10

ENTRY_POINT_GROUP = "stenofarm.logits_filters"
_QUOTED_CHARACTERS = 300


def _normalise_phrase(phrase: str) -> str:
    if not any(map(str.isalnum, phrase)):
        raise ValueError("a phrase needs a letter or a digit")
    return " ".join(phrase.split())


_Phrase = Annotated[
    str, StringConstraints(max_length=_MAX_PHRASE_CHARACTERS), AfterValidator(_normalise_phrase)
]


class _Phrases(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    phrases: Annotated[tuple[_Phrase, ...], Field(max_length=_MAX_PHRASES, fail_fast=True)]


class Boost(_Phrases):
    strength: Annotated[float, Field(gt=0, le=_MAX_STRENGTH)] = 1.0


class Suppress(_Phrases):
    pass


SHIPPED: dict[str, type[Boost | Suppress]] = {"boost": Boost, "suppress": Suppress}


def installed_names() -> set[str]:
    return entry_points(group=ENTRY_POINT_GROUP).names


def check_filters(filters: Iterable[NamedFilter], on_workers: Sequence[Collection[str]]) -> None:
    """Refuse unknown filters and invalid shipped ones, without importing any installed filter.

    `on_workers` has the names installed on each worker that could take the job. While there is no
    such worker, any name is accepted.
    """
    offered = set().union(*on_workers)
    for named in filters:
        if shipped_arguments(named) is None and on_workers and named.name not in offered:
            raise _unknown_filter(named.name, "any worker for this model", offered)


def shipped_arguments(named: NamedFilter) -> Boost | Suppress | None:
    """Return a shipped filter's validated arguments, or None for any other filter."""
    if named.name not in SHIPPED:
        return None
    try:
        return SHIPPED[named.name].model_validate(dict(named.arguments))
    except ValidationError as error:
        first = error.errors()[0]
        accepted = " and ".join(SHIPPED[named.name].model_fields)
        problem = f"{'.'.join(map(str, first['loc']))[:100]}: {first['msg']}. It takes {accepted}"
        raise _bad_arguments(named.name, problem) from None


def make_filter(named: NamedFilter, vocabulary: Vocabulary) -> LogitsFilter:
    """Call an installed filter's factory."""
    factory = find_factory(named)
    with as_filter_failure(named.name):
        instance = factory(vocabulary, **named.arguments)
        if not callable(instance):
            raise TypeError(f"its factory gave {type(instance).__name__}, which is not callable")
    return instance


def find_factory(named: NamedFilter) -> Callable[..., LogitsFilter]:
    """Load an installed filter's factory, and check the arguments against its signature."""
    factory = _load_factory(named.name)
    with as_filter_failure(named.name):
        signature = inspect.signature(factory)
    try:
        signature.bind(None, **named.arguments)
    except TypeError as error:
        raise _bad_arguments(named.name, str(error)) from None
    return factory


@contextmanager
def as_filter_failure(name: str) -> Iterator[None]:
    """Turn whatever a filter raises into `filter_failed`, which fails the job, not the worker."""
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
def _load_factory(name: str) -> Callable[..., LogitsFilter]:
    if name not in installed_names():
        raise _unknown_filter(name, "this worker", installed_names())
    with as_filter_failure(name):
        factory: Callable[..., LogitsFilter] = entry_points(group=ENTRY_POINT_GROUP)[name].load()
    return factory


def _unknown_filter(name: str, where: str, installed: Collection[str]) -> FarmError:
    names = ", ".join(sorted({*SHIPPED, *installed}))
    return FarmError(
        "unknown_filter",
        f"logits_filters: {name!r} is not installed on {where}. Choose from {names}, or ask the "
        "operator to install it.",
    )


def _bad_arguments(name: str, problem: str) -> FarmError:
    return FarmError("invalid_option", f"logits_filters: the arguments of {name}: {problem}.")
