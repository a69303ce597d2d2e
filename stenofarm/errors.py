"""Failures that trying again here cannot mend."""


def first_line(error: BaseException) -> str:
    """Another library's error, for quoting within one of our sentences."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


class FarmError(Exception):
    """Carries a stable `code` for programs, and a `message` with the cause and the way out."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class LimitError(FarmError):
    """A tenant is at one of its limits. The same request may pass after `retry_after` seconds."""

    def __init__(self, code: str, message: str, retry_after: int) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after


class SourceAwayError(FarmError):
    """A recording's host is busy or broke off. It is asked again before the job fails."""


class DiskFullError(FarmError):
    """The farm's data disk is down to its reserve. A job that has its recording waits for room."""


class EngineLostError(Exception):
    """The engine has died or hung. Its worker can do no more, and has to end."""
