"""Users' own text in a job's options: prompts, scripts and JSON."""

import json
import re
from typing import Any

from stenofarm.transcript.writing import MAX_MARKS, composed, has_run_of_marks

# For the prompt, and for all the hotwords together. Every chunk pays for them.
MAX_CONTEXT_LENGTH = 2000
# Thirty hours of fast speech.
MAX_SCRIPT_LENGTH = 2_000_000
# Each takes up to a hundred bytes once it is parsed, and may be an error of its own.
MAX_JSON_VALUES = 100_000
# Not printable, but part of the spelling of Persian and Indic words.
_JOINERS = "\u200c\u200d"
# What copying leaves inside words: soft hyphens, marks of no width and a terminal's colours.
_UNSEEN = re.compile(r"[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]|\x1b\[[\d;]*m")
# Controls, and halves of characters. The database can store neither NUL nor those.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# UTF-16 without its mark, and Rich Text, are both valid UTF-8.
_NOT_PLAIN = re.compile(r"\0[^\0]\0|^\{\\rtf")
FENCE = r"(?:```|~~~)\w*$"


def tidy(text: str) -> str:
    """One line, in the composed form that models were trained on."""
    visible = "".join(c if c.isprintable() or c in _JOINERS else " " for c in _UNSEEN.sub("", text))
    return composed(" ".join(visible.split()))


def storable_script(script: str) -> str:
    require_plain(script)
    lines = (" ".join(_CONTROLS.sub(" ", line).split()) for line in visible_lines(script))
    text = "\n".join("" if re.match(FENCE, line) else line for line in lines)
    if not any(map(str.isalnum, text)):
        raise ValueError("it has no words")
    if has_run_of_marks(text):
        raise ValueError(f"a letter has over {MAX_MARKS} combining marks. Remove them")
    return composed(text.strip())


def parse_json(text: str) -> Any:
    """Count the values before any is built. Raise ValueError if there are too many."""
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * MAX_JSON_VALUES)
    outside_strings = "".join(pieces[::2])
    if sum(map(outside_strings.count, ",[{")) > MAX_JSON_VALUES:
        raise ValueError(f"it has over {MAX_JSON_VALUES} values")
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def require_plain(text: str) -> None:
    if _NOT_PLAIN.search(text):
        raise ValueError("it is not plain text in UTF-8. Save it as that, and try again")


def visible_lines(text: str) -> list[str]:
    return _UNSEEN.sub("", text).splitlines()
