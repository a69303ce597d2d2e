"""Cleans and limits the text that users give: prompts, scripts, JSON and lists of terms."""

import json
import re
from collections.abc import Sequence
from typing import Any

from stenofarm.text.unicode import MAX_MARKS, has_run_of_marks, to_nfc

# For the prompt, and for all the hotwords together. Every chunk pays for them.
MAX_CONTEXT_LENGTH = 2000
# Thirty hours of fast speech.
MAX_SCRIPT_LENGTH = 2_000_000
# Each takes up to a hundred bytes once it is parsed, and may be an error of its own.
MAX_JSON_VALUES = 100_000
# Not printable, but part of the spelling of Persian and Indic words.
_JOINERS = "\u200c\u200d"
# What copying leaves inside words: soft hyphens, marks of no width and a terminal's colours.
_INVISIBLE = re.compile(r"[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]|\x1b\[[\d;]*m")
# Controls, and halves of characters. The database can store neither NUL nor those.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# UTF-16 without its mark, and Rich Text, are both valid UTF-8.
_NOT_PLAIN = re.compile(r"\0[^\0]\0|^\{\\rtf")
FENCE = r"(?:```|~~~)\w*$"

# Of a list as it is sent, with its comments and repeats.
MAX_LIST_LENGTH = 100_000
MAX_TERMS = 10_000
# A code fence, or Excel's note of its separator.
_NOT_TERMS = re.compile(rf"{FENCE}|sep=.$")
# "#MeToo" and "C#" are terms.
_COMMENT = re.compile(r"(?:#+|//)(?:\s|$)")
_BULLET = re.compile(r"^[-*•] +")
_NUMBERED = re.compile(r"^(\d{1,3})[.)] +")
# It may hold a line break.
_QUOTED_CELL = re.compile(r'^"[^"]*"(?=[,;\r\n]|$)', re.MULTILINE)
# A word processor curls them.
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")

_JSON = re.compile(r"""[\[{]\s*(?:["'“‘\[\]{]|$)""")
_LAST_COMMA = re.compile(r",(?=\s*\]$)")

_SEPARATORS = ",;，；、"
# In "10,000" and "1,500 Days", but not in "737,747".
_THOUSANDS = r"(?<=\d),(?=(?:\d{3},){0,4}(?:000\b|\d{3} \w))"
# A quoted cell, or a comma between digits. Neither tells how terms are separated.
_WITHIN_A_TERM = re.compile(r'"[^"]*"|(?<=\d),(?=\d)')
# People put a space after a comma, and spreadsheets do not.
_CELL_END = re.compile(r"[,;](?! )|\t")
_TABLE_ROWS = 3
# A spreadsheet writes an empty row as its separators, or as an empty cell.
_BLANK_LINE = re.compile(r'\n[\s,;"]*\n')


def clean_line(text: str) -> str:
    """Return the text on one line, in the composed form (NFC) that models were trained on."""
    visible = "".join(
        c if c.isprintable() or c in _JOINERS else " " for c in _INVISIBLE.sub("", text)
    )
    return to_nfc(" ".join(visible.split()))


def clean_script(script: str) -> str:
    """Return a script without controls or code fences. Raise ValueError if it is unusable."""
    _require_plain_text(script)
    lines = (" ".join(_CONTROLS.sub(" ", line).split()) for line in _visible_lines(script))
    text = "\n".join("" if re.match(FENCE, line) else line for line in lines)
    if not any(map(str.isalnum, text)):
        raise ValueError("it has no words")
    if has_run_of_marks(text):
        raise ValueError(f"a letter has over {MAX_MARKS} combining marks. Remove them")
    return to_nfc(text.strip())


def parse_json(text: str) -> Any:
    """Parse JSON, but first raise ValueError if it has too many values to build."""
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * MAX_JSON_VALUES)
    outside_strings = "".join(pieces[::2])
    if sum(map(outside_strings.count, ",[{")) > MAX_JSON_VALUES:
        raise ValueError(f"it has over {MAX_JSON_VALUES} values")
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def split_terms(value: object) -> object:
    """Turn text into a list of terms, checking sizes first so that a huge one is not parsed."""
    if isinstance(value, str):
        _require_short([value])
        value = parse_terms(value)
    if isinstance(value, list) and len(value) > MAX_TERMS:
        raise ValueError(f"give at most {MAX_TERMS} terms")
    return value


def parse_terms(text: str) -> Sequence[object]:
    """Read a JSON array, one line of terms with commas, or a term on each line.

    Clients rely on any text being taken, so this refuses none, and drops only what no term holds.
    """
    if (array := _json_array(text)) is not None:
        return array
    lines = _term_lines(text)
    if (strings := _lenient_json_array(lines)) is not None:
        return strings
    terms = [cell for row in _rows(lines) for cell in row]
    # Quotes around all of it are a shell's or a settings file's.
    is_quoted_whole = len(terms) == 1 and "\n" not in text
    return _cells(terms[0], _SEPARATORS) if is_quoted_whole else terms


def require_term_list(text: str) -> None:
    """Raise ValueError for a file in which `parse_terms` would find terms that nobody meant."""
    _require_short([text])
    _require_plain_text(text)
    lines = _term_lines(text)
    if lines and _JSON.match(lines[0]):
        if _lenient_json_array(lines) is None:
            raise ValueError('write a JSON array such as ["one", "two"], or a term on each line')
        return
    _refuse_title(text, lines)
    # A spreadsheet's second column may hold more terms, or else notes or weights.
    widths = {len(_CELL_END.findall(_mask_inner_commas(line))) for line in lines}
    is_table = len(lines) >= _TABLE_ROWS and len(widths) == 1 and widths != {0}
    if is_table and any(len(row) > 1 for row in _rows(lines)):
        raise ValueError("this is a table. Keep only the column of terms, one on each line")


def distinct_terms(terms: list[str]) -> list[str]:
    _require_short(terms)
    distinct = list(dict.fromkeys(filter(None, map(clean_line, terms))))
    if sum(map(len, distinct)) > MAX_CONTEXT_LENGTH:
        raise ValueError(f"keep them within {MAX_CONTEXT_LENGTH} characters in all")
    return distinct


def _require_plain_text(text: str) -> None:
    if _NOT_PLAIN.search(text):
        raise ValueError("it is not plain text in UTF-8. Save it as that, and try again")


def _visible_lines(text: str) -> list[str]:
    return _INVISIBLE.sub("", text).splitlines()


def _require_short(texts: list[str]) -> None:
    if sum(map(len, texts)) > MAX_LIST_LENGTH:
        raise ValueError(f"this is over {MAX_LIST_LENGTH} characters. Give only the terms")


def _term_lines(text: str) -> list[str]:
    """Return the lines without comments and the marks of a list."""
    joined = _QUOTED_CELL.sub(lambda cell: " ".join(cell[0].split()), text)
    lines = (line.strip() for line in _visible_lines(joined))
    if "\n" in text or "\r" in text:
        lines = (line for line in lines if not _COMMENT.match(line))
    filled = (line for line in lines if line.strip(',;" \t') and not _NOT_TERMS.match(line))
    kept = [_BULLET.sub("", line) for line in filled]
    # "1. FC Köln" is a name, unless the numbers count on.
    numbers = [int(found[1]) for found in map(_NUMBERED.match, kept) if found]
    return [_NUMBERED.sub("", line) for line in kept] if numbers[:2] == [1, 2] else kept


def _rows(lines: list[str]) -> list[list[str]]:
    separators = _separators(list(map(_mask_inner_commas, lines)))
    return [_cells(line.translate(_STRAIGHT_QUOTES), separators) for line in lines]


def _mask_inner_commas(line: str) -> str:
    return _WITHIN_A_TERM.sub("_", line.translate(_STRAIGHT_QUOTES))


def _separators(lines: list[str]) -> str:
    """Return the marks that separate terms within these lines. Any other belongs to its term."""
    is_wrapped = all(line.endswith((",", "，", "、")) for line in lines[:-1])
    if is_wrapped or all(line.count(", ") > 1 for line in lines):
        return _SEPARATORS
    tight = [line.replace(", ", " ") for line in lines]
    return "".join(m for m in _SEPARATORS if sum(m in line for line in tight) > len(lines) / 2)


def _cells(line: str, separators: str) -> list[str]:
    """Split at tabs and `separators`, except within a spreadsheet's quotes."""
    ends = f"\t{separators}"
    cell = rf' *(?:"((?:[^"]|"")*)" *(?=[{ends}]|$)|((?:[^{ends}]|{_THOUSANDS})+))'
    found = re.findall(cell, line.rstrip(_SEPARATORS))
    return list(filter(str.strip, (quoted.replace('""', '"') or bare for quoted, bare in found)))


def _refuse_title(text: str, lines: list[str]) -> None:
    """Raise ValueError for a line alone above a list, which may be its title or a term."""
    first, *rest = _BLANK_LINE.split("\n".join(_visible_lines(text)).strip())
    is_above_list = len(rest) == 1 and len(lines) > _TABLE_ROWS and first.strip() == lines[0]
    if is_above_list and " " in lines[0] and len(_rows(lines)[0]) == 1:
        raise ValueError(
            f"{lines[0][:100]!r} may be a title. If it is, begin its line with '# '. "
            "If it is a term, remove the blank line after it"
        )


def _lenient_json_array(lines: list[str]) -> list[str] | None:
    """Read a JSON array of strings that may have a last comma."""
    terms = _json_array(_LAST_COMMA.sub("", "\n".join(lines)))
    strings = [term for term in terms or () if isinstance(term, str)]
    return strings if strings == terms else None


def _json_array(text: str) -> list[object] | None:
    try:
        terms = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return terms if isinstance(terms, list) else None
