"""Tells the full stop of an abbreviation or an ordinal from one that ends a sentence.

The word lists are yasbd's (https://github.com/speedyk-005/yasbd-lib), as ICU's cover few languages
and lack even German's "ca." and "bzw.". Its splitter is not used, as it sees only text. Many listed
abbreviations are also words ("weg", "pen"), and "57." is an ordinal or a number, so the caller
weighs a full stop's `Binding` against the pause after it.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from anyascii import anyascii

from stenofarm.transcript.subtitles.grammar import little_words

# These write "3." for "third".
_ORDINAL_LANGUAGES = frozenset(
    {"bs", "cs", "da", "de", "et", "eu", "fi", "fo", "hr", "hu", "is", "lb", "lv", "nn", "no"}
    | {"pl", "sk", "sl", "sr", "tr"}
)
# yasbd has no lists for these, and their neighbours' serve.
_BORROWED_LISTS = {"ca": "es", "gl": "pt", "lb": "de", "nn": "da", "no": "da"}
# A year has four digits, and is no ordinal. A day and a month may be written as one word.
_ORDINAL = re.compile(r"(?:\d{1,3}[./–-]+)?\d{1,3}|[IVX]{1,6}")
_DOTTED = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]{1,2}")
_LETTER = re.compile(r"[^\W\d]\.")
_STOPPED = re.compile(r"\W*(\w(?:.*\w)?)\.")
_OPENING_WORD = re.compile(r"\W*(\w+)(?![\w.])")
_VOWEL = re.compile("[aeiouy]")


class Binding(IntEnum):
    """How many signs of a new sentence it takes for a full stop to end one."""

    NONE = 0
    WEAK = 1
    STRONG = 2


@dataclass(frozen=True)
class _Lists:
    """All are in lower case, and lack the last full stop."""

    titles: frozenset[str]
    inline: frozenset[str]
    # Abbreviations only before a number: "No. 5", "Mar. 3".
    numbering: frozenset[str]
    starters: frozenset[str]
    is_complete: bool


def binding(before: str, word: str, after: str, language: str) -> Binding:
    """Give how firmly the full stop of `word` ties it to the word `after` it."""
    if not (stopped := _STOPPED.fullmatch(word)):
        return Binding.NONE
    stem, before = stopped[1], before.strip().lower()
    if language in _ORDINAL_LANGUAGES and _ORDINAL.fullmatch(stem):
        little = little_words(language)
        is_determined = before in little.leaning or before in little.prepositions
        return Binding.STRONG if is_determined else Binding.WEAK
    after = after.lstrip()
    # "z. B."
    if _LETTER.match(word.lstrip(" (")) and (_LETTER.match(after) or _LETTER.fullmatch(before)):
        return Binding.STRONG
    found = _as_abbreviation(stem, after[:1].isdigit(), language)
    # A unit ends a sentence as often as not: "at 5 p.m.", "20 kr."
    is_unit = before[-1:].isdigit() and stem.islower()
    return min(found, Binding.WEAK) if is_unit else found


def is_sentence_starter(word: str, language: str) -> bool:
    """Say whether `word` is a pronoun, an article or the like, with a capital."""
    if not (opening := _OPENING_WORD.match(word)) or not opening[1][0].isupper():
        return False
    lower, little = opening[1].lower(), little_words(language)
    kinds = _lists(language).starters, little.prepositions, little.conjunctions
    return any(lower in kind for kind in kinds)


def _as_abbreviation(stem: str, is_before_number: bool, language: str) -> Binding:
    lists, lower = _lists(language), stem.lower()
    if _DOTTED.fullmatch(stem):
        return Binding.STRONG
    if len(stem) == 1 and stem.isupper():
        return Binding.NONE if (stem, language) == ("I", "en") else Binding.STRONG
    # In a script without capitals, no vowel need be written.
    is_unpronounceable = stem.isalpha() and lower != stem.upper() and not _has_vowel(lower)
    if lower in lists.titles or lower in lists.inline:
        is_title = lower in lists.titles and stem[0].isupper()
        is_sure = is_title or is_unpronounceable or (lower in lists.inline and is_before_number)
        return Binding.STRONG if is_sure else Binding.WEAK
    if lower in lists.numbering and is_before_number:
        return Binding.STRONG if is_unpronounceable else Binding.WEAK
    is_unlisted = is_unpronounceable and not stem.isupper()
    return Binding(is_unlisted and (is_before_number or not lists.is_complete))


def _has_vowel(word: str) -> bool:
    return _VOWEL.search(anyascii(word)) is not None


@cache
def _lists(language: str) -> _Lists:
    from yasbd.rules import get_supported_langs, load_rule
    from yasbd.rules.base import Rules

    is_listed = language in get_supported_langs()
    code = language if is_listed else _BORROWED_LISTS.get(language)
    rules = load_rule(code, ext_registry={}) if code else Rules

    def lowered(*lists: set[str]) -> frozenset[str]:
        return frozenset(word.lower() for words in lists for word in words)

    return _Lists(
        titles=lowered(rules.TITLE_ABBRVS),
        inline=lowered(rules.INLINE_ONLY_ABBRVS),
        numbering=lowered(rules.REFERENCE_ABBRVS, rules.DATE_ABBRVS),
        starters=lowered(rules.COMMON_SENT_STARTERS),
        is_complete=is_listed,
    )
