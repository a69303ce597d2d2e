"""Lets the caller of a long recognition cancel it and follow its progress.

The callbacks are context variables, so that no layer in between has to pass them down.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_check: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)
_on_progress: ContextVar[Callable[[], None]] = ContextVar("on_progress", default=lambda: None)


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


@contextmanager
def reporting_progress(on_progress: Callable[[], None]) -> Iterator[None]:
    """`on_progress` is called as each of this thread's model calls finishes. It may raise."""
    previous = _on_progress.set(on_progress)
    try:
        yield
    finally:
        _on_progress.reset(previous)


def report_progress() -> None:
    """Call this when work has been done, and not while polling an engine, which may be hung."""
    _on_progress.get()()
