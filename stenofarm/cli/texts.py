"""Reads the text files that a job's options name."""

from pathlib import Path

from stenofarm.errors import PermanentError


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        message = f"{path} is not plain text in UTF-8. Save it as that, and try again."
        raise PermanentError("invalid_option", message) from None
