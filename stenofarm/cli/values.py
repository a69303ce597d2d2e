"""Reads the values of flags: times, pairs, metadata, and the files that flags name."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from stenofarm.errors import FarmError
from stenofarm.text.replacements import Rule, parse_rules
from stenofarm.text.user_input import parse_json, parse_terms, require_term_list

_TIME = re.compile(
    r"(?:(?:(\d+):(?=[0-5]\d:))?(\d+):(?=[0-5]\d(?!\d)))?(\d+(?:\.\d*)?|\.\d+)", re.ASCII
)
# What tells rules from the name of a file that is not there.
_RULE_MARKS = re.compile(r"[=＝→\[{\n]|->")


def parse_time(flag: str, text: str) -> float:
    """Return the seconds in `90.5`, `1:30.5` or `0:01:30.5`."""
    if not (found := _TIME.fullmatch(text.strip())):
        message = f"{flag}: {text!r} is not a time. Give seconds, M:SS or H:MM:SS, such as 1:30.5."
        raise FarmError("invalid_option", message)
    hours, minutes, seconds = (float(part or 0) for part in found.groups())
    return round(hours * 3600 + minutes * 60 + seconds, 6)


def format_time(seconds: float) -> str:
    """Write a time in a recording, as `parse_time` reads it."""
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    hours, minutes = divmod(minutes, 60)
    whole = f"{hours}:{minutes:02}" if hours else minutes
    return f"{whole}:{hundredths / 100:05.2f}"


def parse_pairs(flag: str, texts: Iterable[str], form: str) -> dict[str, str]:
    """Read values such as `key=value`. `form` shows the user how to write one."""
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (equals and (key := key.strip())):
            raise FarmError("invalid_option", f"{flag}: write {text!r} as {form}.")
        if pairs.setdefault(key, value) != value:
            raise FarmError("invalid_option", f"{flag}: {key!r} has two values. Give one.")
    return pairs


def parse_metadata(texts: Iterable[str]) -> dict[str, Any]:
    """Read `--metadata`: each is `KEY=VALUE`, whose value is text, or a JSON object."""
    metadata: dict[str, Any] = {}
    pairs = []
    for text in texts:
        if not text.lstrip().startswith("{"):
            pairs.append(text)
            continue
        try:
            metadata |= parse_json(text)
        except ValueError as error:
            message = f"--metadata: this is not JSON ({error}). Mend it, or write KEY=VALUE."
            raise FarmError("invalid_option", message) from None
    return metadata | parse_pairs("--metadata", pairs, "KEY=VALUE")


def read_rules(flag: str, values: Iterable[str]) -> list[Rule]:
    """Read spelling rules. Each value is a file's path, or else rules such as `old=new`."""
    rules = []
    for value in filter(None, values):
        # Unlike `Path.exists`, this takes text that is too long for a name.
        is_file = os.access(value, os.F_OK)
        if not (is_file or _RULE_MARKS.search(value)):
            message = f"{flag}: there is no file {value!r}. Give one, or a rule as old=new."
            raise FarmError("invalid_option", message)
        text = read_text(Path(value)) if is_file else value
        found = _checked_rules(value if is_file else flag, text)
        if is_file and not found:
            raise FarmError("invalid_option", f"{value} has no rules. Write old=new on each line.")
        rules += found
    # Together, two values may contradict each other.
    return _checked_rules(flag, rules)


def _checked_rules(origin: str, rules: object) -> list[Rule]:
    try:
        return parse_rules(rules)
    except ValueError as error:
        raise FarmError("invalid_option", f"{origin}: {error}.") from None


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        message = f"{path} is not plain text in UTF-8. Save it as that, and try again."
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
    raise FarmError("invalid_option", message)


def read_terms(path: Path) -> Sequence[object]:
    """Read a file of hotwords as the API reads an uploaded one."""
    text = read_text(path)
    try:
        require_term_list(text)
    except ValueError as error:
        raise FarmError("invalid_option", f"{path}: {error}.") from None
    return parse_terms(text)
