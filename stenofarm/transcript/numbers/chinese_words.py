"""The Chinese words around a numeral that tell a number from an idiom or a name."""

import re
from functools import cached_property

from stenofarm.transcript.numbers.chinese_values import NUMERALS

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


class Words:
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
    """Take a word as what it has before a number, that number's length, and what it has after."""
    if not head and (not tail or MEASURE.fullmatch(tail)):
        return False
    if tag not in _AMOUNTS:
        return True
    is_long = not head and len(tail) == 1 and length + 1 >= _LONG_SAYING
    return (is_long and tail not in "多余点分") or bool(_SECOND_HALF.fullmatch(tail))
