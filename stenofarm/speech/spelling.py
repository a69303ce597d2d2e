"""How byte-level tokens make words."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from stenofarm.transcript.numbers.english_words import DIGITS
from stenofarm.transcript.writing import bare, starts_word

Decode = Callable[[list[int]], str]

_UNFINISHED = "\ufffd"
_MAX_CHARACTER_BYTES = 4
_SPACES = re.compile(r"[ \t\r\n]+")
_BEFORE_SPACE = re.compile("(?= )")
_PART = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*|[\d$€£¥₹%@&+=°]")


@dataclass(frozen=True)
class SpelledWord:
    """`tokens` are the word's places in the sequence, and `spoken` those less its punctuation."""

    text: str
    tokens: range
    spoken: range


def spell_words(tokens: Sequence[int], decode: Decode) -> list[SpelledWord]:
    """Split at spaces, and in unspaced scripts between tokens. Punctuation joins a word."""
    groups: list[list[tuple[str, range]]] = []
    has_letters = False
    for piece, places in _pieces(tokens, decode):
        if not groups or (has_letters and starts_word(groups[-1][-1][0], piece)):
            groups.append([])
            has_letters = False
        groups[-1].append((piece, places))
        has_letters = has_letters or bool(bare(piece))
        # A mark that stands alone closes the word before, as in French: "Quoi ?"
        if not has_letters and len(groups) > 1 and _closes(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
            has_letters = True
    if not has_letters and groups:
        trailing = groups.pop()
        if groups:
            groups[-1] += trailing
    return [_spelled(group) for group in groups]


def spoken_parts(word: str) -> list[str]:
    """Split a written word into the parts that a speaker may pause between.

    Those are its digits, symbols, spelled letters and runs of letters: "$12" has three, and so
    have "IBM" and "H-E-N". Every word has at least one.
    """
    runs = _PART.findall("".join(c for c in word if unicodedata.category(c)[0] != "M"))
    parts = (list(run) if run.isupper() and run.isalpha() else [run] for run in runs)
    return [part.casefold() for run in parts for part in run] or [word.strip()]


def digits_in(word: str) -> str:
    """Give a word's digits, whether they are figures or English names."""
    return "".join(filter(str.isdigit, (str(DIGITS.get(p, p)) for p in spoken_parts(word))))


def is_dictated(word: str) -> bool:
    """Say whether a word has a digit, or is spelled letter by letter."""
    parts = spoken_parts(word)
    return bool(digits_in(word)) or len(parts) == len("".join(parts)) > 1


def _pieces(tokens: Sequence[int], decode: Decode) -> Iterator[tuple[str, range]]:
    """Give the shortest runs of tokens that spell whole characters."""
    first = 0
    for last in range(1, len(tokens) + 1):
        piece = decode(list(tokens[first:last]))
        may_finish = last < len(tokens) and last - first < 2 * _MAX_CHARACTER_BYTES
        if piece.endswith(_UNFINISHED) and may_finish:
            continue
        # A token may end in a line break, and a fine-tune's own may hold several words.
        for part in _BEFORE_SPACE.split(_SPACES.sub(" ", piece.replace(_UNFINISHED, ""))):
            if part:
                yield part, range(first, last)
        first = last


def _closes(group: list[tuple[str, range]]) -> bool:
    return group[-1][0].strip()[:1] in tuple("?!:;,»%")


def _spelled(group: list[tuple[str, range]]) -> SpelledWord:
    spoken = [places for piece, places in group if bare(piece)]
    return SpelledWord(
        text=_SPACES.sub(" ", "".join(piece for piece, _ in group)).rstrip(),
        tokens=range(group[0][1].start, group[-1][1].stop),
        spoken=range(spoken[0].start, spoken[-1].stop),
    )
