"""Writes CSV whose text a spreadsheet shows as text.

See https://owasp.org/www-community/attacks/CSV_Injection.
"""

import csv
from collections.abc import Iterable
from io import StringIO

# With their full-width forms, which some East Asian locales also evaluate.
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Return rows as CSV (RFC 4180). Text that would be a formula gets a leading apostrophe."""
    output = StringIO()
    csv.writer(output).writerows(map(_escape_formula, row) for row in rows)
    return output.getvalue()


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
