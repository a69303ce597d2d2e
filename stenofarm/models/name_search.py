"""Finds jobs by a part of their recording's name, whatever its case, normal form or URL encoding.

In the C locale, PostgreSQL knows the case of ASCII alone, and it cannot decode a URL. So the text
becomes a regular expression that lists the ways to write each of its letters.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from sqlalchemy import ColumnElement, case, func

from stenofarm.models.tables import Job

# No letter after this has a case.
_LAST_CASED = 0x1FFFF
# "ss" may be one letter, ß.
_LETTER = re.compile("ss|.", re.DOTALL)
# The last segment of the path. A bucket's key has no query, and no percent-encoding.
_HTTP_NAME = "^[^:]*://[^/?#]*[^?#;]*/([^/?#;]*)"
_KEY_NAME = "([^/]*)$"
# A match neither begins within an escape, nor ends before an accent or a syllable's last consonant.
_NOT_IN_ESCAPE = "(?<!%)(?<!%[0-9A-Fa-f])"
_NOT_IN_LETTER = "(?!%[Cc][Cc]|%[Cc][Dd]%[89Aa]|%[Ee]1%8[67]|%[Ee]3%82%9[9Aa])"


def name_contains(text: str) -> ColumnElement[bool]:
    """Match a job's file name or, if it has none, the name in its URL."""
    letters = [_spellings(letter) for letter in _LETTER.findall(_fold(text))]
    plain = "".join(_any_of(map(re.escape, each)) for each in letters)
    encoded = "".join(_any_of(_url_patterns(each)) for each in letters)

    def has_plain(name: ColumnElement[str | None]) -> ColumnElement[bool]:
        return func.normalize(name).regexp_match(plain)

    http_name = func.substring(Job.audio_url, _HTTP_NAME)
    return case(
        (Job.filename.is_not(None), has_plain(Job.filename.expression)),
        (Job.audio_url.istartswith("s3://"), has_plain(func.substring(Job.audio_url, _KEY_NAME))),
        else_=func.normalize(http_name).regexp_match(_NOT_IN_ESCAPE + encoded + _NOT_IN_LETTER),
    )


def _fold(text: str) -> str:
    """Remove the case. Turkish pairs i with İ and ı with I, so all four count as one letter."""
    dotted = unicodedata.normalize("NFC", text).replace("İ", "i").replace("ı", "i")
    return unicodedata.normalize("NFC", dotted.casefold())


def _spellings(letter: str) -> list[str]:
    """Return a folded letter in each of its cases, in NFC."""
    both = ["SS", "Ss", "sS"] if letter == "ss" else []
    return [letter, *both, *_other_cases().get(letter, ())]


@cache
def _other_cases() -> dict[str, list[str]]:
    cases = defaultdict(list, {"i": ["ı"]})
    for character in map(chr, range(_LAST_CASED + 1)):
        if character.casefold() != character and (folded := _fold(character)) != character:
            cases[folded].append(character)
    return cases


def _url_patterns(spellings: Iterable[str]) -> Iterable[str]:
    for spelling in spellings:
        yield "%(?![0-9A-Fa-f]{2})" if spelling == "%" else re.escape(spelling)
        # No client encodes these.
        if not (spelling.isascii() and spelling.isalnum()):
            for form in (spelling, unicodedata.normalize("NFD", spelling)):
                yield "".join(map(_url_character, form))


def _url_character(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    escapes = "".join(f"%{byte:02X}" for byte in character.encode())
    return re.sub("[A-F]", lambda digit: f"[{digit[0]}{digit[0].lower()}]", escapes)


def _any_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(dict.fromkeys(patterns))})"
