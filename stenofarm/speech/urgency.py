"""Lets live audio go ahead of batch work, without every layer passing a flag down."""

import threading
from collections.abc import Iterator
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


def give_way() -> None:
    """Call this before work that cannot be interrupted."""
    if not is_urgent():
        with _changed:
            _changed.wait_for(lambda: not _urgent_threads, _MAX_WAIT_SECONDS)
