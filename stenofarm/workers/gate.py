"""Lets a task have its process to itself."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOOK_UP_SECONDS = 1


class Gate:
    """Once a task waits to be alone, no other enters."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside = self._loners = 0

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._loners)
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self, while_waiting: Callable[[], None]) -> Iterator[None]:
        """Call this inside `together`. `while_waiting` may raise to give up."""
        with self._changed:
            self._loners += 1
            self._inside -= 1
            self._changed.notify_all()
        try:
            with self._changed:
                try:
                    while not self._changed.wait_for(lambda: not self._inside, _LOOK_UP_SECONDS):
                        while_waiting()
                finally:
                    self._inside += 1
            yield
        finally:
            with self._changed:
                self._loners -= 1
