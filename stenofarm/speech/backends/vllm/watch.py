"""Waits for work that runs elsewhere, and notices when it never will be done."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import Future
from typing import TypeVar

from stenofarm.errors import EngineLostError
from stenofarm.speech.backends.vllm import options
from stenofarm.speech.scheduling import raise_if_cancelled, report_progress

POLL_SECONDS = 0.1

_Result = TypeVar("_Result")


class Watch:
    """Once lost, always lost: an engine that stirs again after a hang is not trusted."""

    def __init__(
        self, name: str, timeout_seconds: float, has_died: Callable[[], bool] = lambda: False
    ) -> None:
        self._name, self._timeout, self._has_died = name, timeout_seconds, has_died
        self._lock = threading.Lock()
        self._callers = 0
        self._last_sign = 0.0
        self._loss: str | None = None

    def note_progress(self) -> None:
        self._last_sign = time.monotonic()

    def lose(self, how: str) -> None:
        self._loss = self._loss or f"{self._name} {how}."

    def check(self) -> None:
        if self._has_died():
            self.lose("has died; its log says why")
        with self._lock:
            if self._callers and time.monotonic() - self._last_sign > self._timeout:
                self.lose(f"has given no output for {self._timeout:g} s ({options.TIMEOUT})")
        if self._loss:
            raise EngineLostError(self._loss)

    def wait(self, work: Sequence[Future[_Result]]) -> list[_Result]:
        """Give every result. Whatever ends the wait early cancels the rest of the work."""
        with self._lock:
            if not self._callers:
                self.note_progress()
            self._callers += 1
        try:
            finished = 0
            while True:
                raise_if_cancelled()
                done, pending = futures.wait(work, POLL_SECONDS, futures.FIRST_EXCEPTION)
                self.check()
                for future in done:
                    future.result()
                if len(done) > finished:
                    finished = len(done)
                    report_progress()
                if not pending:
                    return [future.result() for future in work]
        finally:
            with self._lock:
                self._callers -= 1
            for future in work:
                future.cancel()
