"""Decides which Chinese numbers are written as digits."""

import re
from collections.abc import Iterator, Set
from decimal import Decimal

from stenofarm.transcript.numbers.chinese_values import DIGITS, NUMERALS, figures, value_of
from stenofarm.transcript.numbers.chinese_words import MEASURE, UNIT, Words
from stenofarm.transcript.numbers.edits import Edit
from stenofarm.transcript.orthography import in_simplified

_NUMERAL = re.compile(f"[{NUMERALS}]+")
_DECIMALS = re.compile(f"点([{DIGITS.replace('两', '')}]+)([万亿]*)(?![十百千点刻])")
_BEFORE_HOUR = re.compile(
    "(?:[上中下]午|[早晚]上|凌晨|清晨|早晨|傍晚|[今昨明][早晚]|夜里|半夜|[日号]|(?:星期|礼拜|周).)$"
)
_AFTER_HOUR = re.compile(f"点(?:钟|整|半(?!点)|[一三]刻|[{DIGITS}十]{{2,3}}分|[五十]分(?!\\w))")
# 一点 is also "a little", and 两点 "two points".
_BEFORE_POINTS = tuple("这那哪第有差好多少快慢早晚大小高低")
# 三点十分 is a time, but 这三点十分重要 is not.
_HOUR_AND_MINUTES = re.compile(f"点[{DIGITS}十]{{1,3}}分")
_MONTH = re.compile(f"(?:[{DIGITS}十]|\\d)月$")
_WEEKDAY = re.compile("(?:星期|礼拜)[一二三四五六]|周[一二三四五六](?![十百千万])|周.(?=十.?点)")
_LUNAR = re.compile("(?:初|[正腊冬]月|[农阴]历.{0,3})$")
_LUNAR_DAY = re.compile(f"月初[{DIGITS}十](?![{NUMERALS}个])")
_VAGUE = re.compile(f"几|^数十[万亿]?[^{NUMERALS}]?$")
_PERCENT_RANGE = re.compile(f"百分之[{NUMERALS}点]+[到至]$")
_DIGIT_RANGE = re.compile(f"(?<![{NUMERALS}点第])([{DIGITS}])[到至]$")
_LINKS = "到至比块米"
_MIN_DIGIT_STRING = 3


def find_numbers(text: str, pauses: Set[int]) -> Iterator[Edit]:
    sentence, done = _Sentence(text), 0
    for start, end in _numerals(sentence.text, pauses):
        goes_on = done and start == done + 1 and sentence.text[done] in _LINKS
        if start >= done and (edit := sentence.read(start, end, bool(goes_on))):
            # Two numbers in a row must not read as one.
            is_adjacent = done and edit.start == done
            yield edit._replace(text=" " + edit.text) if is_adjacent else edit
            done = edit.end


def _numerals(text: str, pauses: Set[int]) -> Iterator[tuple[int, int]]:
    cuts = {weekday.end() for weekday in _WEEKDAY.finditer(text)}
    # A pause before or after 百, 千 or 万 leaves the number unfinished.
    cuts |= {at for at in pauses if not set(text[at - 1 : at + 1]) & set("百千万亿")}
    for run in _NUMERAL.finditer(text):
        start = run.start()
        for end in range(start + 1, run.end() + 1):
            if end in cuts or end == run.end():
                if not any(day.end() == end for day in _WEEKDAY.finditer(text, 0, end + 3)):
                    yield start, end
                start = end


class _Sentence:
    def __init__(self, written: str) -> None:
        # The grammar and the dictionary read simplified characters. Edits change only numerals.
        self._written, self.text = written, in_simplified(written).replace("○", "〇")
        self._words = Words(self.text)

    def read(self, start: int, end: int, goes_on: bool = False) -> Edit | None:
        """`goes_on` says that one of `_LINKS` ties the numeral to digits before it."""
        before, numeral, after = self.text[:start], self.text[start:end], self.text[end:]
        if before.endswith("百分之"):
            return self._percentage(start, end, "百分之")
        if _PERCENT_RANGE.search(before) and not _is_amount(numeral, after):
            return self._percentage(start, end, "")
        is_beside_figures = before[-1:].isdigit() or after[:1].isdigit()
        is_vague = _VAGUE.search(before[-1:] + numeral + after[:1]) or is_beside_figures
        is_fraction = before.endswith("分之") or after.startswith("分之")
        if is_vague or is_fraction or _LUNAR.search(before) or _shares_place(before, numeral):
            return None
        if minutes := self._minutes(start, end):
            return minutes
        if _is_digit_string(numeral, after):
            edit = Edit(start, end, figures(numeral))
        elif (value := value_of(numeral)) is None:
            return None
        elif _is_time(before, value, after):
            return Edit(start, end, f"{value}")
        elif decimal := self._decimal(start, end, value):
            edit = decimal
        elif _counts(before, numeral, value, after) or self._is_linked(end, goes_on):
            edit = Edit(start, end, self._cardinal(start, end, value))
        else:
            return None
        return None if self._words.is_in_set_phrase(edit.start, edit.end) else self._signed(edit)

    def _is_linked(self, end: int, goes_on: bool) -> bool:
        """Both halves of 五到十个 or 三块五 are written alike."""
        if goes_on:
            return end in self._words.bounds or bool(MEASURE.match(self.text, end))
        other = _NUMERAL.match(self.text, end + 1)
        is_range = other and self.text[end] in "到至" and not set(other[0]) & set("百千万亿")
        return bool(other and is_range and self.read(*other.span()))

    def _percentage(self, start: int, end: int, prefix: str) -> Edit | None:
        numeral = self.text[start:end]
        value = 100 if numeral == "百" else value_of(numeral)
        if value is None or self.text[end : end + 1] == "几":
            return None
        decimals = _DECIMALS.match(self.text, end)
        text = f"{value}.{figures(decimals[1])}%" if decimals else f"{value}%"
        return self._signed(Edit(start - len(prefix), decimals.end(1) if decimals else end, text))

    def _minutes(self, start: int, end: int) -> Edit | None:
        before = self.text[:start]
        hour = _NUMERAL.findall(before)[-1:]
        if not hour or not before.endswith(f"{hour[0]}点") or self.text[end : end + 1] == "刻":
            return None
        hour_start = start - 1 - len(hour[0])
        value, minutes = value_of(hour[0]), value_of(self.text[start:end].removeprefix("零"))
        if value is None or minutes is None or minutes > 59:
            return None
        is_time = _is_time(self.text[:hour_start], value, self.text[start - 1 :])
        return Edit(start, end, f"{minutes:0{min(end - start, 2)}}") if is_time else None

    def _decimal(self, start: int, end: int, value: int) -> Edit | None:
        decimals = _DECIMALS.match(self.text, end)
        if not decimals or self.text[:start].endswith("第"):
            return None
        is_measured = decimals[2] or MEASURE.match(self.text, decimals.end())
        # The last digit may begin a word, as in 三点一定 and 有一点三心二意.
        is_doubtful = decimals.end(1) not in self._words.bounds or decimals[1] == "一"
        is_little = value in (1, 2) and self.text[:start].endswith(_BEFORE_POINTS)
        is_final = not self.text[decimals.end() :][:1].isalpha()
        if (is_doubtful or is_little) and not is_measured and not is_final:
            return None
        return Edit(start, decimals.end(1), f"{value}.{figures(decimals[1])}")

    def _cardinal(self, start: int, end: int, value: int) -> str:
        """Round amounts keep their 万 or 亿, as newspapers write them."""
        numeral = self.text[start:end]
        for place, size in (("万亿", 10**12), ("亿", 10**8), ("万", 10**4)):
            step = size if place == "万" else size // 100
            if (at := numeral.find(place)) >= 0 and value % step == 0 and value < size * 10**4:
                return f"{Decimal(value) / size}{self._written[start + at :][: len(place)]}"
        return str(value)

    def _signed(self, edit: Edit) -> Edit:
        """负 is no sign in a word such as 胜负, or in a score such as 三胜五负."""
        start = edit.start - 1
        is_sign = self.text[: edit.start].endswith("负") and start in self._words.bounds
        if is_sign and self.text[start - 1 : start] not in tuple(NUMERALS):
            return Edit(start, edit.end, "-" + edit.text)
        return edit


def _is_amount(numeral: str, after: str) -> bool:
    return bool(set(numeral) & set("千万亿") or MEASURE.match(after))


def _shares_place(before: str, numeral: str) -> bool:
    """两到三千 is from 2000 to 3000, and not from 2."""
    low = _DIGIT_RANGE.search(before)
    if not low or numeral[1:2] not in ("百", "千"):
        return False
    return figures(low[1]) < figures(numeral[0])


def _is_digit_string(numeral: str, after: str) -> bool:
    if numeral.strip(DIGITS.replace("两", "")) or set(numeral) - set(DIGITS):
        return False
    digits = figures(numeral)
    if len(digits) == 2 and after.startswith("年"):
        # 三四年 and 三五年 are guesses at a number of years.
        return int(digits[1]) - int(digits[0]) not in (1, 2) or digits[0] == "0"
    is_doubled = len(digits) == 4 and digits[0] == digits[1] != digits[2] == digits[3]
    return len(digits) >= _MIN_DIGIT_STRING and (not is_doubled or after.startswith("年"))


def _is_time(before: str, hour: int, after: str) -> bool:
    if not after.startswith("点") or hour > 24 or before.endswith(("这", "那", "第")):
        return False
    if _BEFORE_HOUR.search(before):
        return hour != 1 or not after.startswith(("点也", "点都", "点儿", "点点", "点一点"))
    return bool(_AFTER_HOUR.match(after) or (hour > 2 and _HOUR_AND_MINUTES.match(after)))


def _counts(before: str, numeral: str, value: int, after: str) -> bool:
    """One character is as often a word as a number, so it needs something to count."""
    if after.startswith("月") and value <= 12:
        return not _LUNAR_DAY.match(after)
    if after.startswith(("日", "号")) and _MONTH.search(before):
        return True
    if len(numeral) > 1:
        return not before.endswith("双")
    if before.endswith(("零下", "负")) or UNIT.match(after):
        return True
    if value <= 2 or before.endswith("第") or (numeral + after).startswith("四周"):
        return False
    return bool(MEASURE.match(after)) or (after[:1] == "点" and not before.endswith(_BEFORE_POINTS))
