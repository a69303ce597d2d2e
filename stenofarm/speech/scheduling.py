"""Lets live audio go ahead of batch work, without every layer passing a flag down."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Streams that never let up slow the batch work down, but must not stop it.
_MAX_WAIT_SECONDS = 5

_is_urgent = ContextVar("is_urgent", default=False)
_changed = threading.Condition()
_urgent_threads: list[int] = []


@contextmanager
def urgently() -> Iterator[None]:
    previous = _is_urgent.set(True)
    with _changed:
        _urgent_threads.append(threading.get_ident())
    try:
        yield
    finally:
        _is_urgent.reset(previous)
        with _changed:
            _urgent_threads.remove(threading.get_ident())
            _changed.notify_all()


def is_urgent() -> bool:
    return _is_urgent.get()


def yield_to_live() -> None:
    """Call this before work that cannot be interrupted."""
    if not is_urgent():
        with _changed:
            _changed.wait_for(lambda: not _urgent_threads, _MAX_WAIT_SECONDS)


# MERGED FROM cancellation:
# Lets the caller of a long recognition cancel it and follow its progress.
# The callbacks are context variables, so that no layer in between has to pass them down.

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
