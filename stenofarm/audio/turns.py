"""Threads take turns to decode.

PyAV lets go of the GIL twice for each packet. Threads that decode at once spend more time handing
it to each other than decoding.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_thread = threading.local()


@contextmanager
def decoding() -> Iterator[None]:
    with _lock:
        _thread.has_turn = True
        try:
            yield
        finally:
            _thread.has_turn = False


@contextmanager
def stepping_aside() -> Iterator[None]:
    """For a read, which may wait on the network. A search through junk thus holds up no other."""
    if not getattr(_thread, "has_turn", False):
        yield
        return
    _lock.release()
    try:
        yield
    finally:
        _lock.acquire()
