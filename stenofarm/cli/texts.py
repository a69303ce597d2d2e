"""Reads the text files that a job's options name."""

import re
from pathlib import Path

from stenofarm.api.texts import edited_array, require_plain, split_cells, term_lines
from stenofarm.errors import PermanentError

_JSON = re.compile(r"""[\[{]\s*(?:["'“‘\[\]{]|$)""")
# People put a space after a comma, and spreadsheets do not.
_CELL_END = re.compile(r"[,;](?! )")
_TABLE_ROWS = 3
# A spreadsheet writes an empty row as its separators, or as an empty cell.
_BLANK_LINE = re.compile(r'\n[\s,;"]*\n')
# A word processor curls them.
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        message = f"{path} is not plain text in UTF-8. Save it as that, and try again."
        raise PermanentError("invalid_option", message) from None


def read_terms(path: Path) -> list[str]:
    """Unlike the API, refuse a file that would give terms which nobody meant."""
    text = read_text(path)
    try:
        require_plain(text)
        lines = term_lines(text)
        _refuse_title(text, lines)
        terms = _terms(lines)
    except ValueError as error:
        raise PermanentError("invalid_option", f"{path}: {error}.") from None
    return [term.translate(_STRAIGHT_QUOTES) for term in terms]


def _refuse_title(text: str, lines: list[str]) -> None:
    """A line that stands alone above a list may be its title, or one of its terms."""
    first, *rest = _BLANK_LINE.split(text.strip())
    is_above_list = len(rest) == 1 and len(lines) > _TABLE_ROWS and first.strip() == lines[0]
    if is_above_list and " " in lines[0] and len(split_cells(lines[0])) == 1:
        raise ValueError(
            f"{lines[0][:100]!r} may be a title. If it is, begin its line with '# '. "
            "If it is a term, remove the blank line after it"
        )


def _terms(lines: list[str]) -> list[str]:
    if lines and _JSON.match(lines[0]):
        if (terms := edited_array("\n".join(lines))) is None:
            raise ValueError('write a JSON array such as ["one", "two"], or a term on each line')
        return terms
    rows = [line.translate(_STRAIGHT_QUOTES).replace("\t", ";") for line in lines]
    # A spreadsheet's second column may hold more terms, or else notes or weights.
    widths = {len(_CELL_END.findall(re.sub('"[^"]*"', "", row))) for row in rows}
    is_table = len(rows) >= _TABLE_ROWS and len(widths) == 1 and widths != {0}
    if is_table and any(sum(map(bool, split_cells(row))) > 1 for row in rows):
        raise ValueError("this is a table. Keep only the column of terms, one on each line")
    return split_cells("\n".join(rows))
