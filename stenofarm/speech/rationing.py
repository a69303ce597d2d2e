"""Bounds a worker's memory, much of which is the chunks that are encoded and not yet finished."""

import threading
from collections.abc import Sequence

from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Attempt, Family
from stenofarm.speech.recogniser import RecognitionOptions


class Rationed:
    """A `Family` whose calls wait, in turn, until their chunks are within `most` in all."""

    def __init__(self, family: Family, most: int) -> None:
        self._family, self._most = family, most
        self._room = threading.Semaphore(most)
        self._turn = threading.Lock()

    def attempt(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Attempt]:
        if not requests or any(options.logits_filters for _, options in requests):
            # A filter may take for ever, and must hold up no other job.
            return self._family.attempt(requests)
        count = min(len(requests), self._most)
        with self._turn:
            for _ in range(count):
                self._room.acquire()
        try:
            return self._family.attempt(requests)
        finally:
            self._room.release(count)
