"""Bounds a worker's memory, much of which is the chunks that are encoded and not yet finished."""

import threading
from collections.abc import Sequence

from stenofarm.filters import NamedFilter
from stenofarm.filters.shipped import SHIPPED
from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Family, Hypothesis
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.scheduling import is_urgent, raise_if_cancelled

_CANCELLATION_SECONDS = 0.2


class Rationed:
    """A `Family` whose calls wait, in turn, until their chunks are within `most` in all."""

    def __init__(self, family: Family, most: int) -> None:
        self._family, self._most = family, most
        self._changed = threading.Condition()
        # Each call's thread and chunks, in order of arrival. Those at the front are running.
        self._calls: list[tuple[int, int]] = []

    def decode(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Hypothesis]:
        if is_urgent() or any(_may_hang(options) for _, options in requests):
            return self._family.decode(requests)
        call = threading.get_ident(), min(len(requests), self._most)
        try:
            with self._changed:
                self._calls.append(call)
                while not self._changed.wait_for(lambda: self._fits(call), _CANCELLATION_SECONDS):
                    raise_if_cancelled()
            return self._family.decode(requests)
        finally:
            with self._changed:
                self._calls.remove(call)
                self._changed.notify_all()

    def _fits(self, call: tuple[int, int]) -> bool:
        so_far = self._calls[: self._calls.index(call) + 1]
        return sum(chunks for _, chunks in so_far) <= self._most


def _may_hang(options: RecognitionOptions) -> bool:
    """Someone else's filter may take for ever, and must hold up no other job."""
    return not all(
        isinstance(each, NamedFilter) and each.name in SHIPPED for each in options.logits_filters
    )
