"""Turns the signals that ask a supervisor to stop into one exception."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StopRequested(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = number


@contextmanager
def stop_on_signal() -> Iterator[None]:
    """Only the first signal raises, so that a second cannot interrupt the clearing up."""
    requested = False

    def stop(number: int, _: object) -> None:
        nonlocal requested
        if not requested:
            requested = True
            raise StopRequested(number)

    # `nohup` ignores SIGHUP on purpose.
    ignored = {signal.SIGHUP} if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else set()
    previous = {number: signal.signal(number, stop) for number in _SIGNALS if number not in ignored}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
