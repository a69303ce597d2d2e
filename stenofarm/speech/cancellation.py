"""Lets the caller of a long recognition withdraw it, without every layer passing a flag down."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_check: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)


@contextmanager
def cancelled_by(check: Callable[[], None]) -> Iterator[None]:
    """`check` raises once the work that this thread does in the block is no longer wanted."""
    previous = _check.set(check)
    try:
        yield
    finally:
        _check.reset(previous)


def raise_if_cancelled() -> None:
    _check.get()()
