"""The forms in which English says a number: times, years, digit strings, ordinals, amounts."""

import re
from typing import NamedTuple

from stenofarm.transcript.numbers import english_words as words
from stenofarm.transcript.numbers.english_values import Phrase, Value

_FIGURES = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_SPOKEN_IN_PAIRS = range(1300, 2100)
_SPOKEN_IN_THOUSANDS = range(2000, 2100)
_MIN_DIGIT_STRING = 3
_LOCAL_NUMBER_DIGITS = 7
_MONTH_DAYS = range(1, 32)


class Reading(NamedTuple):
    """`text` stands for the tokens up to `end`. If it is empty, they stay words."""

    text: str
    end: int


def clock_time(phrase: Phrase, at: int) -> Reading | None:
    hour = phrase.below_hundred(at)
    if not hour or hour.is_ordinal or not 1 <= hour.number <= 12:
        return None
    minute = _pair(phrase, hour.end)
    if not minute or minute.number > 59 or phrase[minute.end] in words.MULTIPLIERS:
        return None
    is_quarter = minute.number in (15, 30, 45) and phrase[at - 1] not in words.BEFORE_NO_CLOCK
    is_cued = is_quarter or phrase[at - 1] in words.BEFORE_CLOCK
    is_counting = phrase[minute.end] in words.COUNTED or phrase[minute.end] in words.SINGLE_UNITS
    is_part_of_string = phrase.digits(at)[1] > minute.end
    if names_time_of_day(phrase, minute.end) or (
        is_cued and not is_counting and not is_part_of_string
    ):
        return Reading(f"{hour.number}:{minute.number:02}", minute.end)
    return None


def year(phrase: Phrase, at: int) -> Reading | None:
    """Rooms, flights and pages are numbered in the same way."""
    century = phrase.below_hundred(at)
    if not century or century.is_ordinal:
        return None
    decade = words.DECADES.get(phrase.going_on(century.end))
    if decade is not None and century.number * 100 in _SPOKEN_IN_PAIRS:
        return Reading(f"{century.number * 100 + decade}s", century.end + 1)
    rest = _pair(phrase, century.end)
    if not rest or phrase[rest.end] in words.COUNTED | words.MULTIPLIERS | {"vision", "hindsight"}:
        return None
    number, before = century.number * 100 + rest.number, phrase[at - 1]
    is_early_year = century.number in (10, 11, 12) and (before == "in" or rest.number > 59)
    is_label = before in words.LABELS and phrase.digits(at)[1] <= rest.end
    if number in _SPOKEN_IN_PAIRS or is_early_year or is_label:
        return Reading(str(number), rest.end)
    return None


def digit_string(phrase: Phrase, at: int) -> Reading | None:
    digits, end = phrase.digits(at)
    if phrase[end] == "hundred" and digits:
        # A free number: "one eight hundred", and then the rest of it.
        rest, end = phrase.digits(end + 1)
        return Reading(f"{digits}00{rest}", end) if len(rest) >= _LOCAL_NUMBER_DIGITS else None
    # "Oh, one two three" and "oh oh oh" lose their commas in some transcripts.
    noughts = sum(phrase[each] in words.NOUGHTS for each in range(at, end))
    is_exclaimed = phrase[at] in words.NOUGHTS and (len(digits) < 5 or noughts == len(digits))
    if len(digits) < _MIN_DIGIT_STRING or is_exclaimed or phrase[end] in words.COUNTED:
        return None
    if phrase[end] in words.MULTIPLIERS:
        return None
    return Reading(digits, end)


def ordinal(phrase: Phrase, at: int) -> Reading | None:
    value = phrase.whole_number(at)
    if not value or not value.is_ordinal:
        return None
    before, after = phrase[at - 1], phrase[value.end]
    if is_date(phrase, at, value) or after in words.RANKED:
        return Reading(_with_suffix(value.number), value.end)
    if phrase[value.end - 1] == "second" and value.number > 2:
        # "A thirty second pause" is a duration.
        if before in words.DETERMINERS or after in ("", "of"):
            return Reading(_with_suffix(value.number), value.end)
        return Reading(f"{value.number - 2:,}", value.end - 1 - (phrase[value.end - 2] == "and"))
    is_fraction = "a" in (before, phrase[at]) or (phrase[at] == "one" and value.end == at + 2)
    if value.number < 10 or (is_fraction and after in ("", "of")) or after == "hour":
        return Reading("", value.end)
    return Reading(_with_suffix(value.number), value.end)


def amount(phrase: Phrase, at: int) -> Reading | None:
    """Give a cardinal or a decimal, without its sign or unit. Millions and more stay a word."""
    if _FIGURES.fullmatch(phrase[at]):
        if phrase[at].isdecimal() and phrase[at + 1] in ("hundred", "thousand"):
            scale = words.SCALES.get(phrase[at + 1], 100)
            is_whole = not phrase.whole_number(at + 2 + (phrase[at + 2] == "and"))
            if is_whole and phrase[at + 2] not in words.SCALES and len(phrase[at]) <= 3:
                return Reading(f"{int(phrase[at]) * scale:,}", at + 2)
        return Reading(phrase[at], at + 1)
    if phrase[at] == "point" or (phrase[at] in words.NOUGHTS and phrase[at + 1] == "point"):
        decimal = _decimals(phrase, at + (phrase[at] != "point"))
        is_noun = phrase[at] == "point" and (
            phrase[decimal.end] not in words.MEASURES
            or phrase[at - 1] in {"this", "that", "which", "some", *words.DETERMINERS}
        )
        return Reading("0" + decimal.text, decimal.end) if decimal.text and not is_noun else None
    value = phrase.whole_number(at)
    if not value or value.is_ordinal:
        return None
    decimal = _decimals(phrase, value.end)
    if decimal.text:
        is_measured = phrase[decimal.end] in words.MEASURES | words.MULTIPLIERS
        if is_measured or (phrase[at - 1], phrase[at]) != ("at", "one"):
            return Reading(f"{value.number:,}{decimal.text}", decimal.end)
    scale = words.SCALES.get(phrase[value.end - 1], 1)
    if scale > 1000 and value.number < scale * 1000:
        return Reading(str(value.number // scale), value.end - 1)
    is_year = value.number in _SPOKEN_IN_THOUSANDS or (
        value.number in _SPOKEN_IN_PAIRS and phrase[at + 1] == "hundred"
    )
    is_plain = (is_year and phrase[value.end] not in words.COUNTED) or phrase[
        at - 1
    ] in words.LABELS
    return Reading(str(value.number) if is_plain else f"{value.number:,}", value.end)


def names_time_of_day(phrase: Phrase, at: int) -> bool:
    following = " ".join(phrase[each] for each in range(at, at + 3))
    return phrase[at] in words.DAY_HALVES or bool(
        re.match(r"[ap] m\b|(in the|this|tomorrow) (morning|afternoon|evening)|tonight", following)
    )


def is_date(phrase: Phrase, at: int, day: Value) -> bool:
    if day.number not in _MONTH_DAYS:
        return False
    if phrase[day.end] == "of" and phrase[day.end + 1] in words.MONTHS:
        return day.is_ordinal
    month = at - 1 - (phrase[at - 1] == "the")
    if phrase[month] not in words.VERB_MONTHS:
        return phrase[month] in words.MONTHS
    is_named = phrase.written(month).istitle() and (month > 0 or month == at - 1)
    return is_named or phrase[month - 1] in words.BEFORE_DATE or bool(year(phrase, day.end))


def _pair(phrase: Phrase, at: int) -> Value | None:
    """Read two digits that follow others: "forty five", or "oh five"."""
    if phrase.going_on(at) in words.NOUGHTS and words.DIGITS.get(phrase[at + 1]):
        return Value(words.DIGITS[phrase[at + 1]], at + 2)
    value = phrase.below_hundred(at) if phrase.going_on(at) else None
    return value if value and value.number >= 10 and not value.is_ordinal else None


def _decimals(phrase: Phrase, at: int) -> Reading:
    if phrase.has_half(at):
        return Reading(".5", at + 3)
    text = ""
    while phrase[at] == "point":
        pair = _pair(phrase, at + 1) if phrase[at + 1] not in words.NOUGHTS else None
        digits, end = (str(pair.number), pair.end) if pair else phrase.digits(at + 1)
        if not digits:
            break
        text, at = f"{text}.{digits}", end
    return Reading(text, at)


def _with_suffix(number: int) -> str:
    suffixes = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number:,}{suffixes.get(number % 10, 'th')}"
