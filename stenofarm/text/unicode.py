"""What stitching, timing and subtitles need to know about the world's scripts."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import groupby, pairwise

# Scripts that put no spaces between words: Thai and Lao, Tibetan, Myanmar, Khmer, CJK
# punctuation and kana, Han, and full-width forms.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u31f0-\u31ff"
    "\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003ffff]"
)
# For use in a regular expression's character class.
HAN = "\u3005\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
KANA = "\u3041-\u30fa\u30fc-\u30ff"
CHINESE = ("yue", "zh")
_HAN = re.compile(f"[{HAN}]")
# What opens a speaker's line in a dialogue. "-5" is a number.
DIALOGUE_DASH = re.compile(r"[-‐–—―](?![\d-])")
# Unicode's explicit bidirectional embeddings, overrides and isolates.
BIDI_CONTROLS = re.compile("[\u202a-\u202e\u2066-\u2069]")
_CLOSERS = "\"')]}»«”“’›」』）】》〉 "
_SENTENCE_MARKS = tuple(".!?…。！？｡؟۔।॥։።။។")
_CLAUSE_MARKS = tuple(",;:—–，、；：،؛")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
# The most on one letter in the Stream-Safe Text Format: https://unicode.org/reports/tr15/
MAX_MARKS = 30
# Combining marks are among these, and Python's patterns have no class for them alone.
_LONG_RUN = re.compile(rf"[^\w\x00-\x7f]{{{MAX_MARKS + 1}}}")
_LONG_RUNS = re.compile(rf"[^\w\x00-\x7f]{{{MAX_MARKS + 1},}}")


def to_nfc(text: str) -> str:
    """Return text in NFC, in linear time.

    Normalising sorts each run of combining marks by insertion, which is quadratic. So a run that is
    longer than any language has is normalised in pieces.
    """
    edges = [0, *(run.end() for run in _LONG_RUN.finditer(text)), len(text)]
    return "".join(unicodedata.normalize("NFC", text[a:b]) for a, b in pairwise(edges))


def has_run_of_marks(text: str) -> bool:
    """Return whether more than `MAX_MARKS` combining marks come in a row."""
    return any(
        is_mark and len(list(marks)) > MAX_MARKS
        for run in _LONG_RUNS.findall(text)
        for is_mark, marks in groupby(run, lambda each: unicodedata.category(each)[0] == "M")
    )


def is_unspaced(character: str) -> bool:
    return _UNSPACED.match(character) is not None


def is_han(character: str) -> bool:
    return _HAN.match(character) is not None


def is_right_to_left(text: str) -> bool:
    """Return whether the first word, or most of the words, are in a right-to-left script."""
    if text.isascii():
        return False
    directions = [
        next(
            (kind for kind in map(unicodedata.bidirectional, word) if kind in ("L", "R", "AL")), ""
        )
        for word in text.split()
    ]
    leftward = [kind != "L" for kind in directions if kind]
    return any(leftward[:1]) or 2 * sum(leftward) > len(leftward)


def has_sentence_mark(word: str) -> bool:
    return word.rstrip(_CLOSERS).endswith(_SENTENCE_MARKS)


def has_clause_mark(word: str) -> bool:
    return word.rstrip(_CLOSERS).endswith(_CLAUSE_MARKS)


def normalise_word(word: str) -> str:
    """Return a word without case or punctuation, for comparing two hypotheses of it."""
    return "".join(c for c in word.casefold() if unicodedata.category(c)[0] in "LMN")


def one_line(text: str) -> str:
    """Collapse whitespace and control characters, which would end a line or a cue early."""
    return _BLANKS.sub(" ", text).strip()


def spaced_after(before: str, word: str) -> str:
    """Return `word` with the leading space that it needs after separately decoded text."""
    word = word.lstrip()
    return word if is_unspaced(before[-1:]) and is_unspaced(word[:1]) else f" {word}"


def join_texts(texts: Iterable[str]) -> str:
    """Join texts with spaces, except between characters of unspaced scripts."""
    return "".join(spaced_after(*pair) for pair in pairwise(["", *texts])).lstrip()


def starts_word(before: str, piece: str) -> bool:
    """Return whether `piece` begins a new word. In unspaced scripts every letter does."""
    if piece[0].isspace():
        return True
    category = unicodedata.category(piece[0])
    if category in ("Ps", "Pi"):
        return is_unspaced(piece[0]) or is_unspaced(before[-1:])
    if category[0] not in "LN" or category == "Lm":
        return False
    return is_unspaced(piece[0]) or is_unspaced(before[-1:])


def split_words(text: str) -> list[str]:
    """Split text as a model's is split. Punctuation that stands alone joins a word beside it."""
    words = [""]
    for character in text:
        if any(map(str.isalnum, words[-1])) and starts_word(words[-1], character):
            # An opening mark or a space waits for its letters.
            words.append("")
        words[-1] += character
    if len(words) > 1 and not any(map(str.isalnum, words[-1])):
        words[-2:] = [words[-2] + words[-1]]
    return words if text.strip() else []


def display_width(text: str) -> int:
    """Return the columns that `text` fills: two for a wide character, none for an accent."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
        if unicodedata.category(c) not in ("Mn", "Me", "Cf")
    )
