"""Finds phrases in scripts without spaces, with BudouX."""

from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from budoux import Parser

_JAPANESE, _THAI = ("\u3041", "\u30fa"), ("\u0e01", "\u0e5b")
_HAN = ("\u3400", "\u9fff")


def phrase_starts(text: str, language: str) -> set[int] | None:
    """Give the offsets at which phrases start, or None for a script that BudouX does not know.

    The script outranks `language`, as a sentence may quote another.
    """
    if _has(text, _THAI):
        model = "thai"
    elif _has(text, _JAPANESE) or (language == "ja" and _has(text, _HAN)):
        model = "japanese"
    elif _has(text, _HAN):
        model = "traditional_chinese" if _is_traditional(text) else "simplified_chinese"
    else:
        return None
    return set(accumulate(map(len, _parser(model).parse(text))))


def _has(text: str, script: tuple[str, str]) -> bool:
    return any(script[0] <= character <= script[1] for character in text)


def _is_traditional(text: str) -> bool:
    """Big5 lacks the simplified characters, and GB 2312 the traditional ones."""
    return len(text.encode("big5", "ignore")) > len(text.encode("gb2312", "ignore"))


@cache
def _parser(model: str) -> "Parser":
    import budoux

    parser: Parser = getattr(budoux, f"load_default_{model}_parser")()
    return parser
