"""Splits text into the tokens that search compares, alike for transcripts and queries.

PostgreSQL's own parser depends on the server's locale, and takes a Chinese sentence for one word.
The index holds the result, so a change here needs a migration that clears `jobs.indexed_key`.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

from stenofarm.text.unicode import is_han, is_unspaced

# Latin, Greek and Cyrillic accents, Hebrew's points, Arabic's vowel signs and its tatweel. Writers
# leave these out at will. Other scripts' marks are part of the spelling.
_OPTIONAL_MARKS = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0640\u064b-\u065f\u0670]"
)
# Letters whose accent Unicode does not separate, and apostrophes that it counts as letters.
_PLAIN_LETTERS = str.maketrans("ıłøđ\u02bb\u02bc", "ilod''")
_ASCII_TOKEN = re.compile("[a-z0-9]+")


@lru_cache(maxsize=2**15)
def search_tokens(text: str) -> tuple[str, ...]:
    """Return the words of a text without case, accents or punctuation.

    In scripts without spaces each character is a token. So it is in Korean, which joins particles
    to its nouns. Traditional Chinese characters become simplified.
    """
    if text.isascii():
        return tuple(_ASCII_TOKEN.findall(text.lower()))
    bare = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    spaced = map(_fold_character, unicodedata.normalize("NFKC", bare.translate(_PLAIN_LETTERS)))
    return tuple("".join(spaced).split())


@lru_cache(maxsize=2**14)
def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cf":
        return ""
    if category[0] not in "LMN":
        return " "
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if is_han(character):
        # Twice, as a few simplified characters are also the traditional forms of others.
        return f" {_simplifier()(_simplifier()(character))} "
    return f" {character} " if is_unspaced(character) or "가" <= character <= "힣" else character


@cache
def _simplifier() -> Callable[[str], str]:
    from opencc import OpenCC

    convert: Callable[[str], str] = OpenCC("tw2s").convert
    return convert
