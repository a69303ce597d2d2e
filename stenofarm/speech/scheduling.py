"""Who may use a worker's model, and when: live priority, cancellation, progress and admission.

Priority and the callbacks are context variables, so that no layer in between has to pass them down.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from stenofarm.filters import NamedFilter
from stenofarm.filters.registry import SHIPPED
from stenofarm.speech.family import DecodeRequest, Family, FamilyWrapper, Hypothesis
from stenofarm.speech.recogniser import RecognitionOptions

# Streams that never let up slow the batch work down, but must not stop it.
_MAX_WAIT_SECONDS = 5
_CANCELLATION_POLL_SECONDS = 0.2

_is_urgent = ContextVar("is_urgent", default=False)
_check: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)
_on_progress: ContextVar[Callable[[], None]] = ContextVar("on_progress", default=lambda: None)
_changed = threading.Condition()
_urgent_threads: list[int] = []


@contextmanager
def live_priority() -> Iterator[None]:
    """Put this thread's model calls, which are for live audio, ahead of batch work."""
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
    """Wait for any live audio. Call this before work that cannot be interrupted."""
    if not is_urgent():
        with _changed:
            _changed.wait_for(lambda: not _urgent_threads, _MAX_WAIT_SECONDS)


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


class ChunkLimiter(FamilyWrapper):
    """Makes calls wait, first come first served, until at most `limit` chunks are being decoded.

    This bounds a worker's memory, much of which is chunks that are encoded and not yet finished.
    """

    def __init__(self, family: Family, limit: int) -> None:
        super().__init__(family)
        self._limit = limit
        self._changed = threading.Condition()
        # Each call's thread and chunks, in order of arrival. Those at the front are running.
        self._calls: list[tuple[int, int]] = []

    def decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        if is_urgent() or any(_may_hang(each.options) for each in requests):
            return self._family.decode(requests)
        call = threading.get_ident(), min(len(requests), self._limit)
        try:
            with self._changed:
                self._calls.append(call)
                while not self._changed.wait_for(
                    lambda: self._fits(call), _CANCELLATION_POLL_SECONDS
                ):
                    raise_if_cancelled()
            return self._family.decode(requests)
        finally:
            with self._changed:
                self._calls.remove(call)
                self._changed.notify_all()

    def _fits(self, call: tuple[int, int]) -> bool:
        up_to_call = self._calls[: self._calls.index(call) + 1]
        return sum(chunks for _, chunks in up_to_call) <= self._limit


def _may_hang(options: RecognitionOptions) -> bool:
    """Someone else's filter may take for ever, and must hold up no other job."""
    return not all(
        isinstance(each, NamedFilter) and each.name in SHIPPED for each in options.logits_filters
    )
