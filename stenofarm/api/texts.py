"""Users' own text in a job's options: prompts, hotwords and scripts."""

import json
import re
import unicodedata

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

# A code fence, a comment, or Excel's note of its separator. "#MeToo" and "C#" are terms.
_NOT_TERMS = re.compile(rf"{_FENCE}|(?:#+|//)(?:\s|$)|sep=.$")
_BULLET = re.compile(r"^(?:[-*•]|\d{1,3}[.)]) +", re.MULTILINE)
_JSON = re.compile(r"""^[\[{]\s*(?:["'“‘\[\]{]|$)""", re.MULTILINE)
# A cell in a spreadsheet's quotes, or all up to a separator. "10,000" has none.
_TERM = re.compile(
    r' *(?:"((?:[^"]|"")*)" *(?=[,;\t\n]|$)|((?:[^,;，；、\t\n]|(?<=\d),(?=\d{3}\b))+))'
)
# People put a space after a comma, and spreadsheets do not.
_CELL_END = re.compile(r"[,;](?! )|\t")
_TABLE_ROWS = 3
# Models write these, and a hotword is matched by its tokens.
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def tidy(text: str) -> str:
    """One line, in the composed form that models were trained on."""
    visible = "".join(c if c.isprintable() or c in _JOINERS else " " for c in _UNSEEN.sub("", text))
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def split_terms(value: object) -> object:
    """A form gives terms separated by commas or lines, a JSON array, or both in that order."""
    if not isinstance(value, str):
        return value
    lines = (line.strip() for line in _plain_lines(value))
    text = "\n".join(line for line in lines if not _NOT_TERMS.match(line))
    listed = _JSON.search(text)
    plain = _BULLET.sub("", text[: listed.start() if listed else None]).translate(_STRAIGHT_QUOTES)
    _refuse_table(plain.splitlines())
    terms = _terms(plain)
    return terms + _json_array(text[listed.start() :]) if listed else terms


def distinct_terms(terms: list[str]) -> list[str]:
    tidied = (tidy(term).translate(_STRAIGHT_QUOTES) for term in terms)
    distinct = list(dict.fromkeys(filter(None, tidied)))
    if sum(map(len, distinct)) > MAX_CONTEXT_LENGTH:
        raise ValueError(f"keep them within {MAX_CONTEXT_LENGTH} characters in all")
    return distinct


def storable_script(script: str) -> str:
    lines = (" ".join(_CONTROLS.sub(" ", line).split()) for line in _plain_lines(script))
    text = "\n".join("" if re.match(_FENCE, line) else line for line in lines)
    if not any(map(str.isalnum, text)):
        raise ValueError("it has no words")
    return unicodedata.normalize("NFC", text.strip())


def _plain_lines(text: str) -> list[str]:
    if _NOT_PLAIN.search(text):
        raise ValueError("it is not plain text in UTF-8. Save it as that, and try again")
    return _UNSEEN.sub("", text).splitlines()


def _terms(text: str) -> list[str]:
    return [quoted.replace('""', '"') or bare for quoted, bare in _TERM.findall(text)]


def _refuse_table(lines: list[str]) -> None:
    """A spreadsheet's second column may hold more terms, or else notes or weights."""
    rows = [re.sub('"[^"]*"', "", line) for line in lines if line]
    widths = {len(_CELL_END.findall(row)) for row in rows}
    is_table = len(rows) >= _TABLE_ROWS and len(widths) == 1 and widths != {0}
    if is_table and any(sum(map(bool, _terms(line))) > 1 for line in lines):
        raise ValueError("this is a table. Keep only the column of terms, one on each line")


def _json_array(text: str) -> list[object]:
    try:
        terms = json.loads(text)
    except (ValueError, RecursionError):
        terms = None
    if not isinstance(terms, list):
        raise ValueError('write a JSON array such as ["one", "two"], or a term on each line')
    return terms
