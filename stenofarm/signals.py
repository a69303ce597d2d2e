"""Turns SIGINT, SIGTERM and SIGHUP into one exception, which interrupts blocking calls."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_REPEAT_SECONDS = 0.5


class StopRequested(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = number


@contextmanager
def stop_on_signal() -> Iterator[None]:
    """Raise `StopRequested` in the block when a termination signal arrives.

    An exception from a signal handler can be lost: a destructor swallows it, and a library's
    cleanup may replace it. So SIGALRM raises it again until it leaves the block, but never inside
    the code that is handling it.
    """
    first_signal: int | None = None
    is_leaving = False

    def stop(number: int, _: object) -> None:
        nonlocal first_signal
        is_first, first_signal = first_signal is None, first_signal or number
        if is_leaving:
            return
        if is_first:
            previous[signal.SIGALRM] = signal.signal(signal.SIGALRM, stop)
            signal.setitimer(signal.ITIMER_REAL, _REPEAT_SECONDS, _REPEAT_SECONDS)
        if not _is_handling_stop():
            raise StopRequested(first_signal)

    # `nohup` ignores SIGHUP on purpose.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else set()
    previous = {number: signal.getsignal(number) for number in _SIGNALS if number not in ignored}
    try:
        for number in list(previous):
            signal.signal(number, stop)
        yield
    finally:
        is_leaving = True
        if signal.SIGALRM in previous:
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in previous.items():
            signal.signal(number, handler)
    if first_signal is not None:
        raise StopRequested(first_signal)


def _is_handling_stop() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, StopRequested):
        error = error.__context__
    return error is not None
