"""Spelling rules: reads them as people write them, and finds the words that they change."""

import csv
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from stenofarm.text.unicode import is_unspaced, to_nfc
from stenofarm.text.user_input import FENCE, clean_line, parse_json

# {"from": [phrase, ...], "to": text}
Rule = dict[str, Any]

MAX_PHRASES = 5000
MAX_PHRASE_LENGTH = 200
MAX_RULES_LENGTH = 200_000
# Longer than any valid row, and shorter than the `csv` module's limit on a cell.
_MAX_ROW_LENGTH = 10_000

_HOW_TO_WRITE = (
    'write a rule on each line, as old=new, or JSON such as [{"from": ["old"], "to": "new"}] or '
    '{"old": "new"}'
)
_JSON = re.compile(r"""\s*(?:\{|\[\s*[\[\]{"'])""")
_EQUALS = re.compile("=>?|＝|-+>|→")
_HEADINGS = (("from", "to"), ("old", "new"), ("find", "replace"), ("wrong", "correct"))
# A comment, a code fence, or Excel's note of its separator.
_NO_RULE = re.compile(rf"#(?:\s|$)|{FENCE}|sep=[,;\t]$")

# These match text in which `_character_class` has replaced each character. A token is a word, one
# character of a script without spaces, or one mark of punctuation. "AT&T", "example.com", "3.5",
# "10:30" and "won't" are single words.
_TOKEN = re.compile(r"[a0](?:[a0m]|[.'](?=[a0])|(?<=0),(?=0))*|\Sm*")
_CLASSES = {**dict.fromkeys(".&_@", "."), **dict.fromkeys(",:", ","), **dict.fromkeys("'’", "'")}
# Clitics are tokens of their own, so that a name is found in "Anna's" and "d'Anna".
_CLITICS = re.compile(r"(^(?:l|d|qu)['’]|['’](?:s|d|ll|re|ve)$)", re.IGNORECASE)
# Turkish pairs i with İ and ı with I, and no rule says which language it is in.
_SAME_CHARACTERS = str.maketrans("İı’‐‑", "ii'--")


class Respelling(NamedTuple):
    """`text` takes the place of the words from `first` up to `stop`, with their space and marks."""

    first: int
    stop: int
    text: str


class Replacer:
    """Applies spelling rules to whole words and phrases, whatever their case.

    Matching is leftmost-longest, in a trie of tokens, so its time does not depend on how many rules
    there are. No rule sees another's output.
    """

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._root = _Node()
        for rule in rules:
            for phrase in rule["from"]:
                node = self._root
                for token in _tokenise(phrase):
                    node = node.children.setdefault(token.key, _Node())
                node.replacement = rule["to"]

    def changes(self, words: Sequence[str]) -> Iterator[Respelling]:
        """Yield each run of words that changes, in order.

        Each word has its leading space and its punctuation, and so has the new text.
        """
        text = "".join(words)
        bounds = [0, *accumulate(map(len, words))]
        first = stop = done = 0
        pieces: list[str] = []
        for start, end, replacement in self._matches(text):
            if text[start:end] == replacement:
                continue
            if start >= bounds[stop]:
                if pieces:
                    yield Respelling(first, stop, "".join(pieces) + text[done : bounds[stop]])
                first = bisect_right(bounds, start) - 1
                pieces, done = [], bounds[first]
            pieces += text[done:start], replacement
            stop, done = bisect_left(bounds, end), end
        if pieces:
            yield Respelling(first, stop, "".join(pieces) + text[done : bounds[stop]])

    def _matches(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yield the offsets of each match, and its replacement."""
        tokens, done = list(_tokenise(text)), 0
        for first, token in enumerate(tokens):
            if token.start < done or token.key not in self._root.children:
                continue
            node, replacement = self._root, None
            for at in range(first, len(tokens)):
                if (child := node.children.get(tokens[at].key)) is None:
                    break
                node = child
                if node.replacement is not None:
                    replacement, done = node.replacement, tokens[at].end
            if replacement is not None:
                yield token.start, done, replacement


def parse_rules(value: object) -> list[Rule]:
    """Read a list of rules, an object of old and new spellings, lines of `old=new`, or CSV.

    Return the list, with a list in each `from`. Raise ValueError for a rule that cannot be applied.
    """
    if isinstance(value, str):
        value = _parse_text(value)
    if isinstance(value, dict):
        is_one_rule = value.keys() == {"from", "to"}
        value = [value] if is_one_rule else [{"from": k, "to": v} for k, v in value.items()]
    if not isinstance(value, list):
        raise ValueError(_HOW_TO_WRITE)
    rules: list[Rule] = []
    spellings: dict[tuple[str, ...], str] = {}
    count = length = 0
    for given in value:
        phrases, replacement = _unpack(_parse_line(given) if isinstance(given, str) else given)
        count, length = count + len(phrases), length + sum(map(len, [*phrases, replacement]))
        if count > MAX_PHRASES or length > MAX_RULES_LENGTH:
            raise ValueError(
                f"give at most {MAX_PHRASES} phrases, and {MAX_RULES_LENGTH} characters in all"
            )
        phrases, replacement = list(map(_clean, phrases)), _clean(replacement)
        for phrase in phrases:
            _require_usable(phrase, replacement)
            key = tuple(token.key for token in _tokenise(phrase))
            if (other := spellings.setdefault(key, replacement)) != replacement:
                raise ValueError(f"{phrase!r} becomes both {other!r} and {replacement!r}. Keep one")
        rules.append({"from": phrases, "to": replacement})
    return rules


@dataclass(slots=True)
class _Node:
    children: dict[str, "_Node"] = field(default_factory=dict)
    replacement: str | None = None


class _Token(NamedTuple):
    key: str
    start: int
    end: int


def _tokenise(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer("".join(map(_character_class, text))):
        start = found.start()
        for part in filter(None, _CLITICS.split(text[start : found.end()])):
            yield _Token(_fold(part), start, start := start + len(part))


@lru_cache(maxsize=2**14)
def _character_class(character: str) -> str:
    """Return `a` for a letter of a script with spaces, `0` for a digit and `m` for an accent."""
    category = unicodedata.category(character)
    if character.isspace():
        return " "
    if category[0] == "M" or category == "Cf":
        return "m"
    if category[0] in "LN" and not is_unspaced(character):
        return "a" if category[0] == "L" else "0"
    return _CLASSES.get(character, "?")


def _fold(token: str) -> str:
    if token.isascii():
        return token.lower()
    return to_nfc(to_nfc(token).translate(_SAME_CHARACTERS).casefold())


def _parse_text(text: str) -> object:
    # JSON may write each character as an escape of six.
    if len(text) > 8 * MAX_RULES_LENGTH:
        raise ValueError(f"keep them within {MAX_RULES_LENGTH} characters in all")
    text = text.removeprefix("\ufeff")
    if _JSON.match(text):
        try:
            return parse_json(text)
        except ValueError as error:
            raise ValueError(f"this is not JSON ({error}): {_HOW_TO_WRITE}") from None
    numbered = enumerate(text.splitlines(), 1)
    lines = {n: line for n, line in numbered if line.strip() and not _NO_RULE.match(line.lstrip())}
    if len(lines) > 2 * MAX_PHRASES:
        raise ValueError(f"give at most {MAX_PHRASES} phrases")
    first = next(iter(lines.values()), "")
    # Without a line break, "Anna, Ben" is likelier a list of hotwords than a table's row.
    marks = "\t;," if "\n" in text or "\r" in text else "\t"
    if not _EQUALS.search(first) and (delimiter := next((m for m in marks if m in first), None)):
        return list(_parse_table(lines, delimiter))
    return [_parse_line(line, f"line {number}") for number, line in lines.items()]


def _parse_line(line: str, name: str = "a rule") -> Rule:
    old, *new = _EQUALS.split(line, maxsplit=2)
    if len(new) != 1:
        raise ValueError(f"{name}, {line[:100]!r}, must have one '=': {_HOW_TO_WRITE}")
    return {"from": old, "to": new[0]}


def _parse_table(lines: dict[int, str], delimiter: str) -> Iterator[Rule]:
    """Read a spreadsheet's rows, given by number: old and then new, unless headings say."""
    columns = None
    for index, (number, line) in enumerate(lines.items()):
        row = next(csv.reader([line[:_MAX_ROW_LENGTH]], delimiter=delimiter, skipinitialspace=True))
        cells = [cell.strip() for cell in row]
        if not any(cells) or (not index and (columns := _headed_columns(cells))):
            continue
        old, new = columns or (0, 1)
        if len(cells) <= max(old, new) or (not columns and any(cells[2:])):
            raise ValueError(f"line {number}, {line[:100]!r}, must have two cells: old and new")
        yield {"from": cells[old], "to": cells[new]}


def _headed_columns(cells: list[str]) -> tuple[int, int] | None:
    """Return the columns of the old and the new spelling, if these cells are headings."""
    names = [cell.lower() for cell in cells]
    pairs = (pair for pair in _HEADINGS if set(pair) <= set(names))
    return next(((names.index(old), names.index(new)) for old, new in pairs), None)


def _unpack(rule: object) -> tuple[list[str], str]:
    if isinstance(rule, dict) and rule.keys() == {"from", "to"} and isinstance(rule["to"], str):
        phrases = rule["from"] if isinstance(rule["from"], list) else [rule["from"]]
        if phrases and all(isinstance(phrase, str) for phrase in phrases):
            return phrases, rule["to"]
    raise ValueError(f"each rule needs one or more old spellings and one new one: {_HOW_TO_WRITE}")


def _clean(text: str) -> str:
    if len(text) > MAX_PHRASE_LENGTH:
        raise ValueError(f"keep each side of a rule within {MAX_PHRASE_LENGTH} characters")
    return clean_line(text)


def _require_usable(phrase: str, replacement: str) -> None:
    if not phrase:
        raise ValueError(f"the rule that writes {replacement!r} has nothing to look for")
    if not replacement:
        raise ValueError(f"the rule for {phrase!r} has no new spelling, and cannot remove words")
