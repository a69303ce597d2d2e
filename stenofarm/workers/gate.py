"""Lets a task have its process to itself."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Nothing new starts meanwhile. A task that outlasts this, such as a download, is no likely culprit.
STRAGGLER_SECONDS = 60
_LOOK_UP_SECONDS = 1


class Gate:
    """Once a task waits to be alone, no other enters."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside = self._loners = 0
        self._is_taken = False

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
        deadline, has_turn = time.monotonic() + STRAGGLER_SECONDS, False

        def is_clear() -> bool:
            others_left = self._inside == self._loners or time.monotonic() > deadline
            return others_left and not self._is_taken

        try:
            with self._changed:
                self._loners += 1
                self._changed.notify_all()
                while not self._changed.wait_for(is_clear, _LOOK_UP_SECONDS):
                    while_waiting()
                self._is_taken = has_turn = True
            yield
        finally:
            with self._changed:
                self._loners -= 1
                self._is_taken &= not has_turn
