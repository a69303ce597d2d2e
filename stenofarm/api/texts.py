"""Users' own text in a job's options: prompts, hotwords and scripts."""

import json
import re
import unicodedata
from contextlib import suppress

# For the prompt, and for all the hotwords together. Every chunk pays for them.
MAX_CONTEXT_LENGTH = 2000
# Thirty hours of fast speech.
MAX_SCRIPT_LENGTH = 2_000_000
# Not printable, but part of the spelling of Persian and Indic words.
_JOINERS = "\u200c\u200d"


def tidy(text: str) -> str:
    """One line, in the composed form that models were trained on."""
    visible = "".join(c if c.isprintable() or c in _JOINERS else " " for c in text)
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def split_terms(value: object) -> object:
    """A form gives a JSON array, or terms separated by commas or lines."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        if isinstance(terms := json.loads(value), list):
            return terms
    return re.split("[,;，、\r\n]", value)


def distinct_terms(terms: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(filter(None, map(tidy, terms))))
    if sum(map(len, distinct)) > MAX_CONTEXT_LENGTH:
        raise ValueError(f"keep them within {MAX_CONTEXT_LENGTH} characters in all")
    return distinct


def storable_script(script: str) -> str:
    lines = [tidy(line) for line in script.splitlines()]
    if not any(map(str.isalnum, script)):
        raise ValueError("it has no words")
    return "\n".join(lines).strip()
