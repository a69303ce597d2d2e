"""Reads the digits that a passage's words say, and tells dictation from quantities.

A recogniser writes the same dictated digits as "4111", "4-1-1-1", "forty-one eleven",
"for triple one" or even "4,111" and "4:11", so no pattern of groups can be relied on.
"""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import takewhile

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from stenofarm.redaction.lexicon import COMMON, MONTH_NUMBERS
from stenofarm.redaction.passage import Passage, word_set


def _numbered(names: str, start: int = 0, step: int = 1) -> dict[str, str]:
    return {name: str(start + step * at) for at, name in enumerate(names.split())}


_UNITS = _numbered("zero one two three four five six seven eight nine")
_TENS = _numbered("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
_NUMBER_WORDS = {
    **_UNITS,
    **_TENS,
    **_numbered("ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen", 10),
    **{"nineteen": "19", "hundred": "00", "thousand": "000"},
    **dict.fromkeys(["nought", "naught", "zeros", "zeroes"], "0"),
}
# What a recogniser writes for a digit. Such a word counts only beside a certain one.
_HOMOPHONES = {
    word: digit
    for digit, words in {
        "0": "oh o ohs nil null hero",
        "1": "won wan ones",
        "2": "to too tu twos",
        "3": "tree free threes",
        "4": "for fore fours",
        "5": "fife fives",
        "6": "sex sicks sick sixes",
        "7": "sevens",
        "8": "ate eights",
        "9": "niner nein nines",
    }.items()
    for word in words.split()
}
_REPEATS = {"double": 2, "triple": 3, "treble": 3, "quadruple": 4}
# After one of these, a number measures something.
_MEASURES = re.compile(
    r"(?:per ?cent|percentage|basis|bps|[mb]illion|trillion|dollar|buck|cent|pound|pence|euro|quid"
    r"|second|sec|minute|min|hour|day|week|month|quarter|year|times|moment|more|thing|o'clock"
    r"|a\.?m|p\.?m|degree|mg|milligram|gram|kg|kilogram|ml|mile|kilomet(?:er|re)|met(?:er|re)|feet"
    r"|foot|inche|ton(?:ne)?|share|unit|people|customer|employee|store|digit|number)s?"
)
_BEFORE_PRONOUN_ONE = word_set("the this which new old another any each every only last")
# As in "the last four".
_TAIL_LENGTHS = word_set("three four 3 4")
_PART = re.compile(r"\d+|[^\W\d_]+")
_MONEY_OR_SHARE = re.compile(r"[$£€¥₹%]")
_FORMATTED = re.compile(r"\d+[.:]\d+|\d{1,3}(?:,\d{3}){1,2}(?:\.\d+)?|\d\d?[/.-]\d\d?[/.-]\d{2,4}")
_UNCOUNTED = re.compile(r"0\d+|\d{4,}[1-9]")
_YEARS = re.compile(r"(?:(?:19|20)\d\d)+")
_ROUND_AMOUNT = re.compile(r"[1-9]\d{0,2}00+")
# No code, size or price has so many digits in one word.
_LONG_WORD_DIGITS = 7
_MAX_PAUSE_SECONDS = 4
_DOUBTFUL_CONFIDENCE = 0.8
# A telephone loses fricatives: "I" is what it leaves of "five" or "nine", and "or" of "four".
_VOWELS_OF_DIGITS = word_set("i i'm time or all a")
_ONE_SYLLABLE_LETTERS = 4


class Kind(IntEnum):
    """How likely a word is to be part of a dictated number."""

    OTHER = 0
    # It has a currency sign or a measure.
    QUANTITY = 1
    # A homophone, or "double".
    DOUBTFUL = 2
    # Written as a decimal, a time, a date or a code.
    FORMATTED = 3
    PLAIN = 4


@dataclass(frozen=True)
class Group:
    """Number words that one party says in a row."""

    words: range
    digits: str
    # How many of the digits come from plain words.
    certain: int

    @property
    def is_ordinary(self) -> bool:
        """Whether it reads as years or a round amount, which people say all the time."""
        return bool(_YEARS.fullmatch(self.digits) or _ROUND_AMOUNT.fullmatch(self.digits))


def groups(passage: Passage, code_is_due: Container[int]) -> list[Group]:
    """Return the groups. At the indices in `code_is_due`, even "$737" is taken for digits."""
    kinds = [_kind(passage, at, at in code_is_due) for at in range(len(passage.words))]
    found = []
    for run in _runs(passage, kinds):
        if any(kinds[at] > Kind.DOUBTFUL for at in run):
            said = passage.bare[run.start : run.stop]
            # Only dictation has "double", so "944 double 46.95" holds no decimal.
            least = Kind.FORMATTED if _REPEATS.keys() & said else Kind.PLAIN
            plain = [
                w for at, w in zip(run, said, strict=True) if kinds[at] >= least or w in _REPEATS
            ]
            is_measured = kinds[run.stop : run.stop + 1] == [Kind.QUANTITY]
            is_amount = "thousand" in said or ("hundred" in said and is_measured)
            found.append(Group(run, read_digits(said), 0 if is_amount else len(read_digits(plain))))
    return found


def read_digits(words: Sequence[str]) -> str:
    """Return the digits that bare words say: "4110055" for "forty-one 1 double oh double five"."""
    digits, times, after_tens = "", 1, False
    for part in (part for word in words for part in _PART.findall(word)):
        value = part if part.isdecimal() else _NUMBER_WORDS.get(part) or _sounds_like(part)
        if after_tens and part in _UNITS and value != "0":
            digits = digits[:-1]
        digits += value[:1] * times + value[1:]
        times, after_tens = _REPEATS.get(part, 1), part in _TENS
    return digits


def is_numeral(word: str) -> bool:
    """Return whether a bare word has a number in it, and not just the sound of one."""
    return any(part.isdecimal() or part in _NUMBER_WORDS for part in _PART.findall(word))


@lru_cache(maxsize=4096)
def _sounds_like(word: str) -> str:
    """Return the digit that a word may be misheard for: "for", or one letter off, as "Nero"."""
    if word in _HOMOPHONES or word in COMMON or len(word) < 4 or _MEASURES.fullmatch(word):
        return _HOMOPHONES.get(word, "")
    like = (digit for name, digit in _UNITS.items() if Levenshtein.distance(word, name) == 1)
    return next(like, "")


def may_be_misheard(passage: Passage, at: int) -> bool:
    """Return whether a word beside a number may be more of it, as "firty" or "fourne"."""
    word = passage.bare[at]
    if passage.words[at].confidence < _DOUBTFUL_CONFIDENCE or word in _VOWELS_OF_DIGITS:
        return True
    is_odd_syllable = word.isalpha() and len(word) <= _ONE_SYLLABLE_LETTERS and word not in COMMON
    if is_odd_syllable or passage.words[at].text[-1:].isdecimal():
        return True
    return word not in _NUMBER_WORDS and any(
        fuzz.ratio(word, name) >= 80 or (len(word) >= 4 and Levenshtein.distance(word, name) == 1)
        for name in _NUMBER_WORDS
    )


def _runs(passage: Passage, kinds: Sequence[Kind]) -> Iterator[range]:
    words, start = passage.words, 0
    for at in range(1, len(words) + 1):
        is_joined = (
            at < len(words)
            and min(kinds[at - 1], kinds[at]) >= Kind.DOUBTFUL
            and not (kinds[at - 1] == Kind.DOUBTFUL and words[at - 1].text.endswith("?"))
            and words[at].party == words[at - 1].party
            and words[at].start - words[at - 1].end <= _MAX_PAUSE_SECONDS
        )
        if not is_joined:
            yield range(start, at)
            start = at


def _kind(passage: Passage, at: int, code_is_due: bool) -> Kind:
    word = passage.bare[at]
    parts = _PART.findall(word)
    is_number = [part.isdecimal() or part in _NUMBER_WORDS for part in parts]
    is_doubtful = [bool(_sounds_like(part)) or part in _REPEATS for part in parts]
    if not any(is_number):
        return Kind.DOUBTFUL if parts and all(is_doubtful) else Kind.OTHER
    digits = read_digits([word])
    if code_is_due and len(digits) in (3, 4):
        return Kind.PLAIN
    if len(digits.rstrip("0")) < _LONG_WORD_DIGITS and _is_quantity(passage, at):
        return Kind.QUANTITY
    has_letters = not all(map(max, is_number, is_doubtful))
    if has_letters and not any(part.isdecimal() for part in parts):
        return Kind.OTHER
    is_dated = (
        any(each in MONTH_NUMBERS for each in passage.bare[max(at - 2, 0) : at])
        and len(digits) <= 4
    )
    is_code = has_letters and len(digits) < _LONG_WORD_DIGITS - 1
    is_money = _MONEY_OR_SHARE.search(passage.words[at].text)
    is_formatted = _FORMATTED.fullmatch(word) and len(digits) < 10
    return Kind.FORMATTED if is_dated or is_code or is_money or is_formatted else Kind.PLAIN


def _is_quantity(passage: Passage, at: int) -> bool:
    bare = passage.bare
    before = bare[at - 1] if at else ""
    if _has_sign_or_suffix(passage, at) or (before == "last" and bare[at] in _TAIL_LENGTHS):
        return True
    if bare[at] == "one" and before in _BEFORE_PRONOUN_ONE:
        return not read_digits(bare[at + 1 : at + 2])
    # "A hundred and thirty four dollars".
    if bare[at] == "hundred":
        rest = takewhile(lambda word: word == "and" or is_numeral(word), bare[at + 1 : at + 4])
        return _is_measured(passage, at + len(list(rest)))
    # The last of several groups, whatever follows it.
    if at >= 2 and all(each.isdecimal() for each in bare[at - 2 : at + 1]):
        return False
    # The start of a range: "3 to 5 days".
    is_range = bare[at + 1 : at + 2] in (["to"], ["or"]) and read_digits(bare[at + 2 : at + 3])
    if (
        is_range
        and len(bare[at]) <= len(bare[at + 2]) + 2
        and (_has_sign_or_suffix(passage, at + 2) or _is_measured(passage, at + 2))
    ):
        return not read_digits([before])
    return _is_measured(passage, at)


def _has_sign_or_suffix(passage: Passage, at: int) -> bool:
    suffix = _PART.findall(passage.bare[at])[-1]
    return bool(_MONEY_OR_SHARE.search(passage.words[at].text) or _MEASURES.fullmatch(suffix))


def _is_measured(passage: Passage, at: int) -> bool:
    """Return whether the next word is this one's measure. After a stop or a comma, it is not."""
    words = passage.words
    # Nobody counts in "157328", or in "051".
    is_count = not _UNCOUNTED.fullmatch(passage.bare[at])
    is_open = is_count and at + 1 < len(words) and words[at].text[-1:].isalnum()
    is_followed = is_open and words[at + 1].sentence == words[at].sentence
    return is_followed and bool(_MEASURES.fullmatch(passage.bare[at + 1]))
