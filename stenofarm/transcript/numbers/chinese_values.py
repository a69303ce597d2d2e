"""Reads the value of Chinese numerals, in simplified characters."""

import re

DIGITS = "零〇一幺二两三四五六七八九"
NUMERALS = DIGITS + "十百千万亿"

_FIGURES = str.maketrans(DIGITS, "0011223456789")
_PLACES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}
# Neighbouring digits, as in 三四百 or 十五六, are a guess, and so have no value.
_BELOW_WAN = re.compile(r"(?:([1-9])千)?0?(?:([1-9])百)?0?(?:([1-9]?)(十))?([1-9])?")


def figures(digits: str) -> str:
    """Give digits that are said one by one."""
    return digits.translate(_FIGURES)


def value_of(numeral: str) -> int | None:
    numeral = figures(numeral)
    # The last place may go unsaid: 一百五 is 150, and 两万五 is 25,000.
    if len(numeral) > 2 and numeral[-1].isdigit() and _PLACES.get(numeral[-2], 0) > 10:
        head = _value(numeral[:-1])
        return head and head + int(numeral[-1]) * _PLACES[numeral[-2]] // 10
    return 0 if numeral == "0" else None if numeral.startswith("0") else _value(numeral)


def _value(numeral: str) -> int | None:
    for place in "亿万":
        head, found, rest = numeral.partition(place)
        if found:
            high, low = _value(head), _value(rest.removeprefix("0")) if rest else 0
            if not high or low is None or low >= _PLACES[place]:
                return None
            return high * _PLACES[place] + low
    if not (match := _BELOW_WAN.fullmatch(numeral)):
        return None
    thousands, hundreds, tens, ten, ones = match.groups()
    places = (thousands, hundreds, ten and (tens or "1"), ones)
    return int("".join(digit or "0" for digit in places)) or None
