"""The Chinese grammar of inverse text normalisation.

It decides which numerals are written as digits, reads their values, and leaves idioms and names
alone by jieba's dictionary.
"""

import re
from collections.abc import Iterator, Set
from decimal import Decimal
from functools import cached_property

from stenofarm.transcript.postprocess.orthography import to_simplified
from stenofarm.transcript.postprocess.timed_edits import TextEdit

DIGITS = "零〇一幺二两三四五六七八九"
NUMERALS = DIGITS + "十百千万亿"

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

_FIGURES = str.maketrans(DIGITS, "0011223456789")
_PLACES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}
# Neighbouring digits, as in 三四百 or 十五六, are a guess, and so have no value.
_BELOW_WAN = re.compile(r"(?:([1-9])千)?0?(?:([1-9])百)?0?(?:([1-9]?)(十))?([1-9])?")

# Even 一 and 两 are numbers before these.
UNIT = re.compile(
    "[美欧日港]?元|块钱|英[镑里尺寸]|岁|公里|[千厘毫]?米|公斤|[千毫]?克|吨|毫升|平方|摄氏度|个百分点"
)
MEASURE = re.compile(
    f"[多余]?(?:{UNIT.pattern}|周年|世纪|年[级代]?|小时|分钟|秒钟?|个月?"
    "|[天周人名位次倍度块斤条张只辆间层楼种场页届家本件台项份套号毛])"
)
# The dictionary's tags for amounts and times.
_AMOUNTS = ("m", "mq", "t")
# Those that are sayings go on like 三天两头, or are as long as 十万八千里.
_SECOND_HALF = re.compile(f"[^{NUMERALS}点][{NUMERALS}][^日号月分角毛{NUMERALS}]|月天")
_LONG_SAYING = 5
# And how its tags for idioms, set phrases and names begin.
_SET_PHRASES = "iln"


def find_numbers(text: str, pauses: Set[int]) -> Iterator[TextEdit]:
    """Yield an edit for each number to write as digits. `pauses` are offsets in `text`."""
    sentence, done = _SentenceParser(text), 0
    for start, end in _find_numerals(sentence.text, pauses):
        continues = done and start == done + 1 and sentence.text[done] in _LINKS
        if start >= done and (edit := sentence.edit_numeral(start, end, bool(continues))):
            # Two numbers in a row must not read as one.
            is_adjacent = done and edit.start == done
            yield edit._replace(text=" " + edit.text) if is_adjacent else edit
            done = edit.end


def _find_numerals(text: str, pauses: Set[int]) -> Iterator[tuple[int, int]]:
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


class _SentenceParser:
    def __init__(self, written: str) -> None:
        # The grammar and the dictionary read simplified characters. Edits change only numerals.
        self._written, self.text = written, to_simplified(written).replace("○", "〇")
        self._words = _SegmentedText(self.text)

    def edit_numeral(self, start: int, end: int, continues: bool = False) -> TextEdit | None:
        """Return a numeral's edit, if any. It `continues` digits if `_LINKS` ties it to them."""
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
            edit = TextEdit(start, end, _to_figures(numeral))
        elif (value := _parse_numeral(numeral)) is None:
            return None
        elif _is_time(before, value, after):
            return TextEdit(start, end, f"{value}")
        elif decimal := self._decimal(start, end, value):
            edit = decimal
        elif _is_quantity(before, numeral, value, after) or self._is_linked(end, continues):
            edit = TextEdit(start, end, self._cardinal(start, end, value))
        else:
            return None
        return None if self._words.is_in_set_phrase(edit.start, edit.end) else self._add_sign(edit)

    def _is_linked(self, end: int, continues: bool) -> bool:
        """Return whether it is half of a pair that is written alike, as in 五到十个 or 三块五."""
        if continues:
            return end in self._words.bounds or bool(MEASURE.match(self.text, end))
        other = _NUMERAL.match(self.text, end + 1)
        is_range = other and self.text[end] in "到至" and not set(other[0]) & set("百千万亿")
        return bool(other and is_range and self.edit_numeral(*other.span()))

    def _percentage(self, start: int, end: int, prefix: str) -> TextEdit | None:
        numeral = self.text[start:end]
        value = 100 if numeral == "百" else _parse_numeral(numeral)
        if value is None or self.text[end : end + 1] == "几":
            return None
        decimals = _DECIMALS.match(self.text, end)
        text = f"{value}.{_to_figures(decimals[1])}%" if decimals else f"{value}%"
        return self._add_sign(
            TextEdit(start - len(prefix), decimals.end(1) if decimals else end, text)
        )

    def _minutes(self, start: int, end: int) -> TextEdit | None:
        before = self.text[:start]
        hour = _NUMERAL.findall(before)[-1:]
        if not hour or not before.endswith(f"{hour[0]}点") or self.text[end : end + 1] == "刻":
            return None
        hour_start = start - 1 - len(hour[0])
        value, minutes = (
            _parse_numeral(hour[0]),
            _parse_numeral(self.text[start:end].removeprefix("零")),
        )
        if value is None or minutes is None or minutes > 59:
            return None
        is_time = _is_time(self.text[:hour_start], value, self.text[start - 1 :])
        return TextEdit(start, end, f"{minutes:0{min(end - start, 2)}}") if is_time else None

    def _decimal(self, start: int, end: int, value: int) -> TextEdit | None:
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
        return TextEdit(start, decimals.end(1), f"{value}.{_to_figures(decimals[1])}")

    def _cardinal(self, start: int, end: int, value: int) -> str:
        """Write a whole number. Round amounts keep their 万 or 亿, as in newspapers."""
        numeral = self.text[start:end]
        for place, size in (("万亿", 10**12), ("亿", 10**8), ("万", 10**4)):
            step = size if place == "万" else size // 100
            if (at := numeral.find(place)) >= 0 and value % step == 0 and value < size * 10**4:
                return f"{Decimal(value) / size}{self._written[start + at :][: len(place)]}"
        return str(value)

    def _add_sign(self, edit: TextEdit) -> TextEdit:
        """Turn a 负 before it into a sign, unless in a word (胜负) or a score (三胜五负)."""
        start = edit.start - 1
        is_sign = self.text[: edit.start].endswith("负") and start in self._words.bounds
        if is_sign and self.text[start - 1 : start] not in tuple(NUMERALS):
            return TextEdit(start, edit.end, "-" + edit.text)
        return edit


def _is_amount(numeral: str, after: str) -> bool:
    return bool(set(numeral) & set("千万亿") or MEASURE.match(after))


def _shares_place(before: str, numeral: str) -> bool:
    """Return whether a range shares one place word: 两到三千 is from 2000, and not from 2."""
    low = _DIGIT_RANGE.search(before)
    if not low or numeral[1:2] not in ("百", "千"):
        return False
    return _to_figures(low[1]) < _to_figures(numeral[0])


def _is_digit_string(numeral: str, after: str) -> bool:
    if numeral.strip(DIGITS.replace("两", "")) or set(numeral) - set(DIGITS):
        return False
    digits = _to_figures(numeral)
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


def _is_quantity(before: str, numeral: str, value: int, after: str) -> bool:
    """Return whether it counts something. One character alone is as often a word as a number."""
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


def _to_figures(digits: str) -> str:
    """Return digits that are said one by one."""
    return digits.translate(_FIGURES)


def _parse_numeral(numeral: str) -> int | None:
    """Return the value of a numeral in simplified characters, if it has exactly one."""
    numeral = _to_figures(numeral)
    # The last place may go unsaid: 一百五 is 150, and 两万五 is 25,000.
    if len(numeral) > 2 and numeral[-1].isdigit() and _PLACES.get(numeral[-2], 0) > 10:
        head = _parse_places(numeral[:-1])
        return head and head + int(numeral[-1]) * _PLACES[numeral[-2]] // 10
    return 0 if numeral == "0" else None if numeral.startswith("0") else _parse_places(numeral)


def _parse_places(numeral: str) -> int | None:
    for place in "亿万":
        head, found, rest = numeral.partition(place)
        if found:
            high, low = _parse_places(head), _parse_places(rest.removeprefix("0")) if rest else 0
            if not high or low is None or low >= _PLACES[place]:
                return None
            return high * _PLACES[place] + low
    if not (match := _BELOW_WAN.fullmatch(numeral)):
        return None
    thousands, hundreds, tens, ten, ones = match.groups()
    places = (thousands, hundreds, ten and (tens or "1"), ones)
    return int("".join(digit or "0" for digit in places)) or None


class _SegmentedText:
    """A sentence as jieba's dictionary divides it."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def bounds(self) -> set[int]:
        return {0, *(end for _, end, _ in self._tagged)}

    def is_in_set_phrase(self, first: int, last: int) -> bool:
        for start, end, tag in self._tagged:
            if start <= first and last <= end:
                head, tail = self._text[start:first].removeprefix("第"), self._text[last:end]
                return _is_set_phrase(head, last - first, tail, tag)
        return any(
            tag[0] in _SET_PHRASES and (start < first < end or start < last < end)
            for start, end, tag in self._tagged
            if end - start > 2
        )

    @cached_property
    def _tagged(self) -> list[tuple[int, int, str]]:
        # The dictionary takes 30 MB, so only a sentence with a number loads it.
        import rjieba

        tagged, start = [], 0
        for word, tag in rjieba.tag(self._text, False):
            tagged.append((start, start + len(word), tag))
            start += len(word)
        return tagged


def _is_set_phrase(head: str, length: int, tail: str, tag: str) -> bool:
    """Judge a word by what it has before a number, that number's length, and what it has after."""
    if not head and (not tail or MEASURE.fullmatch(tail)):
        return False
    if tag not in _AMOUNTS:
        return True
    is_long = not head and len(tail) == 1 and length + 1 >= _LONG_SAYING
    return (is_long and tail not in "多余点分") or bool(_SECOND_HALF.fullmatch(tail))
