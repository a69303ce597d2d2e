"""Removes punctuation and capitals from a sentence, for `punctuate=false`."""

import re
import unicodedata

from msgspec.structs import replace

from stenofarm.text.unicode import is_unspaced
from stenofarm.transcript.chunks import TimelineWord

# Marks that are read out, or are part of a script's spelling.
_KEPT_MARKS = frozenset("%‰％&@#§་")
# And those that are so between two letters or digits: don't, well-known, and/or, example.com.
_JOINING_MARKS = frozenset("'’-‐‑./_·・־׳״")
_IN_NUMBERS = frozenset(",:–．：")
_INITIALS = re.compile(r"(?<![\w.])(?:[^\W\d]\.){2,}(?!\w)")
_DOTLESS = str.maketrans("İI", "iı")


def strip_punctuation(words: list[TimelineWord]) -> list[TimelineWord]:
    """Return bare words in lower case. One that is all punctuation is dropped."""
    text = "".join([word.text for word in words])
    dots = _places_in_initials(text)
    kept: list[TimelineWord] = []
    offset, pending_space = 0, ""
    for word in words:
        spelled = word.text
        if not spelled.lstrip().isalnum():
            places = range(offset, offset + len(spelled))
            spelled = "".join([_strip_mark(text, at, at in dots) for at in places])
        offset += len(word.text)
        spelled = pending_space + spelled
        pending_space = " " * spelled.endswith(" ")
        if parts := spelled.split():
            spelled = " " * spelled[0].isspace() + " ".join(parts)
            kept.append(replace(word, text=_lower(spelled, word.source.language)))
    return kept


def bare_text(text: str, language: str) -> str:
    """Return a text as `strip_punctuation` would write its words."""
    dots = _places_in_initials(text)
    stripped = "".join([_strip_mark(text, at, at in dots) for at in range(len(text))])
    return _lower(" ".join(stripped.split()), language)


def _places_in_initials(text: str) -> set[int]:
    return {at for initials in _INITIALS.finditer(text) for at in range(*initials.span())}


def _strip_mark(text: str, at: int, is_in_initials: bool) -> str:
    """Return what the character at `at` becomes: itself, a space or nothing."""
    mark = text[at]
    if unicodedata.category(mark)[0] != "P" or mark in _KEPT_MARKS:
        return mark
    before, after = text[at - 1 : at], text[at + 1 : at + 2]
    if is_in_initials:
        return ""
    if mark in _IN_NUMBERS and before.isdigit() and after.isdigit():
        return mark
    if mark in _JOINING_MARKS and _is_word_character(before) and _is_word_character(after):
        is_full_stop = mark == "." and (is_unspaced(before) or is_unspaced(after))
        return "" if is_full_stop else mark
    # A sign or a bare decimal point.
    starts_number = after.isdigit() or (after and unicodedata.category(after) == "Sc")
    if mark in "-." and starts_number and not before.strip('("“ '):
        return mark
    # What the mark kept apart stays apart: "yes—no".
    is_between = _is_spaced_word_character(after) and _is_spaced_word_character(
        _letter_before(text, at)
    )
    return " " * is_between


def _letter_before(text: str, at: int) -> str:
    return next((c for c in reversed(text[:at]) if unicodedata.category(c)[0] != "P"), "")


def _is_word_character(character: str) -> bool:
    return bool(character) and unicodedata.category(character)[0] in "LMN"


def _is_spaced_word_character(character: str) -> bool:
    return _is_word_character(character) and not is_unspaced(character)


def _lower(text: str, language: str) -> str:
    return (text.translate(_DOTLESS) if language in ("tr", "az") else text).lower()
