"""Users' own text in a job's options: prompts, hotwords and scripts."""

import json
import re
import unicodedata
from collections.abc import Sequence

# For the prompt, and for all the hotwords together. Every chunk pays for them.
MAX_CONTEXT_LENGTH = 2000
# Thirty hours of fast speech.
MAX_SCRIPT_LENGTH = 2_000_000
# Not printable, but part of the spelling of Persian and Indic words.
_JOINERS = "\u200c\u200d"
# What copying leaves inside words: soft hyphens, marks of no width and a terminal's colours.
_UNSEEN = re.compile(r"[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]|\x1b\[[\d;]*m")
# Controls, and halves of characters. The database can store neither NUL nor those.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# UTF-16 without its mark, and Rich Text, are both valid UTF-8.
_NOT_PLAIN = re.compile(r"\0[^\0]\0|^\{\\rtf")
_FENCE = r"(?:```|~~~)\w*$"

# A code fence, or Excel's note of its separator.
_NOT_TERMS = re.compile(rf"{_FENCE}|sep=.$")
# "#MeToo" and "C#" are terms.
_COMMENT = re.compile(r"(?:#+|//)(?:\s|$)")
_BULLET = re.compile(r"^[-*•] +")
_NUMBERED = re.compile(r"^(\d{1,3})[.)] +")
# A cell in a spreadsheet's quotes, or all up to a separator. "000" is no term, so "10,000" is one.
_TERM = re.compile(r' *(?:"((?:[^"]|"")*)" *(?=[,;\n]|$)|((?:[^,;，；、\n]|(?<=\d),(?=000\b))+))')
_LAST_COMMA = re.compile(r",(?=\s*\]$)")


def tidy(text: str) -> str:
    """One line, in the composed form that models were trained on."""
    visible = "".join(c if c.isprintable() or c in _JOINERS else " " for c in _UNSEEN.sub("", text))
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def split_terms(value: object) -> object:
    return terms_of(value) if isinstance(value, str) else value


def terms_of(given: str) -> Sequence[object]:
    """Take a JSON array, or terms separated by commas or lines.

    Clients rely on any text being taken, so this refuses none, and drops only what no term holds.
    """
    if (array := _json_array(given)) is not None:
        return array
    text = "\n".join(term_lines(given))
    if terms := edited_array(text):
        return terms
    cells = split_cells(text)
    # Quotes around all of it are a shell's or a settings file's.
    return split_cells(cells[0]) if len(cells) == 1 else cells


def edited_array(text: str) -> list[str] | None:
    """Read a JSON array of strings that may have a last comma."""
    terms = _json_array(_LAST_COMMA.sub("", text))
    strings = [term for term in terms or () if isinstance(term, str)]
    return strings if strings == terms else None


def term_lines(text: str) -> list[str]:
    """Give the lines without comments and the marks of a list."""
    lines = (line.strip() for line in _lines(text))
    if "\n" in text or "\r" in text:
        lines = (line for line in lines if not _COMMENT.match(line))
    kept = [_BULLET.sub("", line) for line in lines if line and not _NOT_TERMS.match(line)]
    # "1. FC Köln" is a name, unless the numbers count on.
    numbers = [int(found[1]) for found in map(_NUMBERED.match, kept) if found]
    return [_NUMBERED.sub("", line) for line in kept] if numbers[:2] == [1, 2] else kept


def split_cells(text: str) -> list[str]:
    return [quoted.replace('""', '"') or bare for quoted, bare in _TERM.findall(text)]


def distinct_terms(terms: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(filter(None, map(tidy, terms))))
    if sum(map(len, distinct)) > MAX_CONTEXT_LENGTH:
        raise ValueError(f"keep them within {MAX_CONTEXT_LENGTH} characters in all")
    return distinct


def storable_script(script: str) -> str:
    require_plain(script)
    lines = (" ".join(_CONTROLS.sub(" ", line).split()) for line in _lines(script))
    text = "\n".join("" if re.match(_FENCE, line) else line for line in lines)
    if not any(map(str.isalnum, text)):
        raise ValueError("it has no words")
    return unicodedata.normalize("NFC", text.strip())


def require_plain(text: str) -> None:
    if _NOT_PLAIN.search(text):
        raise ValueError("it is not plain text in UTF-8. Save it as that, and try again")


def _lines(text: str) -> list[str]:
    return _UNSEEN.sub("", text).splitlines()


def _json_array(text: str) -> list[object] | None:
    try:
        terms = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return terms if isinstance(terms, list) else None
