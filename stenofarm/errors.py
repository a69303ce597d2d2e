"""Failures that trying again here cannot mend."""


class PermanentError(Exception):
    """Carries a stable `code` for programs, and a `message` with the cause and the way out."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class EngineLostError(Exception):
    """The engine has died or hung. Its worker can do no more, and has to end."""
