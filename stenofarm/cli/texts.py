"""Reads the text files that a job's options name."""

from collections.abc import Sequence
from pathlib import Path

from stenofarm.errors import FarmError
from stenofarm.text.user_input import require_term_list, terms_of


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        message = f"{path} is not plain text in UTF-8. Save it as that, and try again."
        raise FarmError("invalid_option", message) from None


def read_terms(path: Path) -> Sequence[object]:
    """Read it as the API reads a form's file."""
    text = read_text(path)
    try:
        require_term_list(text)
    except ValueError as error:
        raise FarmError("invalid_option", f"{path}: {error}.") from None
    return terms_of(text)
