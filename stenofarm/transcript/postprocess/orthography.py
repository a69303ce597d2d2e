"""Chinese and Japanese orthography: full-width punctuation, and a locale's characters by OpenCC."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from stenofarm.options import ChineseLocale, JobOptions
from stenofarm.text.unicode import CHINESE, HAN, KANA

if TYPE_CHECKING:
    from opencc import OpenCC

CONVERTED_LANGUAGES = frozenset({"ja", *CHINESE})

# These change characters only. OpenCC's "s2twp" would also replace the words that were spoken.
_FROM_SIMPLIFIED: dict[ChineseLocale, str] = {"zh-TW": "s2tw", "zh-HK": "s2hk"}

_LETTER = f"[{HAN}{KANA}]"
_CHINESE_MARKS = str.maketrans(",.?!:;()", "，。？！：；（）")
_JAPANESE_MARKS = _CHINESE_MARKS | {ord(","): "、"}
_BRACKETED = re.compile(rf"\((?=[^()]*{_LETTER})[^()]*\)")
_MARK = re.compile(
    # After a character and any closing quotes, but not as in "文件.txt" or "好...".
    rf"""{_LETTER}["'”’」』）》]*(?P<after>[,?!:;]+|\.(?![.A-Za-z0-9]))"""
    rf"""|(?P<before>[,?!:;]+)(?= ?["“「『（《]?{_LETTER})"""
)
_SPACE_BESIDE_MARK = re.compile("(?<=[，、。？！：；）]) | (?=（)")


def convert_texts(texts: Sequence[str], language: str, options: JobOptions) -> list[str]:
    """Return each of a sentence's words with full-width marks, in the locale's characters.

    The sentence is converted whole, as a character's form depends on its phrase: 头发 is 頭髮, and
    发现 is 發現. Hotwords keep the user's own characters.
    """
    if language not in CONVERTED_LANGUAGES:
        return list(texts)
    text = _widen_marks("".join(texts), language)
    if options.chinese_locale and language in CHINESE:
        text = _to_locale(text, options.chinese_locale, options.hotwords)
    # A full-width mark has its space built in.
    spaces = {space.start() for space in _SPACE_BESIDE_MARK.finditer(text)}
    return [
        "".join([text[at] for at in range(start, end) if at not in spaces])
        for start, end in pairwise(accumulate(map(len, texts), initial=0))
    ]


def _widen_marks(text: str, language: str) -> str:
    wide = _JAPANESE_MARKS if language == "ja" else _CHINESE_MARKS

    def widen(found: re.Match[str]) -> str:
        marks = found["after"] or found["before"]
        return found[0].removesuffix(marks) + marks.translate(wide)

    return _MARK.sub(widen, _BRACKETED.sub(lambda found: f"（{found[0][1:-1]}）", text))


def to_simplified(text: str) -> str:
    """Return the text in simplified characters, each at its own offset."""
    return _convert_characters(text, "t2s")


def _to_locale(text: str, locale: ChineseLocale, hotwords: Sequence[str]) -> str:
    # A model may mix the two, and OpenCC knows its phrases only by their simplified forms.
    text = simplified = to_simplified(text)
    if locale in _FROM_SIMPLIFIED:
        text = _convert_characters(simplified, _FROM_SIMPLIFIED[locale])
    for hotword in hotwords:
        if not hotword.isascii():
            for found in re.finditer(re.escape(to_simplified(hotword)), simplified):
                text = text[: found.start()] + hotword + text[found.end() :]
    return text


def _convert_characters(text: str, configuration: str) -> str:
    """Convert one character for one, so that word boundaries and times still hold."""
    convert = _converter(configuration).convert
    whole: str = convert(text)
    return whole if len(whole) == len(text) else "".join([convert(c)[:1] or c for c in text])


@cache
def _converter(configuration: str) -> "OpenCC":
    from opencc import OpenCC

    return OpenCC(configuration)
