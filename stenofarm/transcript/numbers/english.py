"""Decides which English numbers are written as digits, and adds their signs and units."""

from collections.abc import Iterator, Set

from stenofarm.transcript.numbers import english_forms as forms
from stenofarm.transcript.numbers import english_words as words
from stenofarm.transcript.numbers.edits import Edit
from stenofarm.transcript.numbers.english_forms import Reading
from stenofarm.transcript.numbers.english_values import Phrase, find_phrases

_STARTERS = {*words.CARDINALS, *words.ORDINALS, *words.REPEATS, *words.NOUGHTS, "a", "point"}
_FIXED_FORMS = (forms.clock_time, forms.year, forms.digit_string, forms.ordinal)

# The tokens from the first index up to the second, and what to write for them.
_Change = tuple[int, int, str]


def find_numbers(text: str, pauses: Set[int]) -> Iterator[Edit]:
    for phrase in find_phrases(text, pauses):
        at = 0
        while phrase[at]:
            changes: list[_Change] = []
            following = at + 1
            if phrase[at] in _STARTERS or phrase[at][0].isdigit():
                changes, following = _read(phrase, at)
            for first, last, written in changes:
                start, end = phrase.tokens[first].start(), phrase.tokens[last - 1].end()
                if written != text[start:end]:
                    yield Edit(start, end, written)
            at = following


def _read(phrase: Phrase, at: int) -> tuple[list[_Change], int]:
    """Give the changes for what starts here, and the index to go on from."""
    for form in _FIXED_FORMS:
        if reading := form(phrase, at):
            text, end = reading
            if not text or (form is forms.ordinal and _is_name(phrase, at, end)):
                return [], end
            is_before_year = form is forms.ordinal and forms.year(phrase, end)
            return [(at, end, text + "," * bool(is_before_year and _is_day(phrase, at)))], end
    if not (amount := forms.amount(phrase, at)):
        return [], at + 1
    if _is_end_of_vague_amount(phrase, at):
        return [], amount.end
    if _is_with_fraction(phrase, at):
        return [], amount.end
    if skipped := _end_of_shared_multiplier(phrase, at):
        return [], skipped
    if (end := _end_of_juxtaposed(phrase, amount.end)) > amount.end:
        return [], end
    return _with_unit(phrase, at, amount)


def _with_unit(phrase: Phrase, at: int, amount: Reading) -> tuple[list[_Change], int]:
    text, end = amount
    unit_at = end + (phrase[end] in words.SCALES)
    unit, is_scaled = phrase[unit_at], unit_at > end
    if phrase[at][0].isdigit() and phrase.tokens[at].string[: phrase.tokens[at].start()].endswith(
        ("$", "€", "£")
    ):
        return [(at, end, text)], end
    is_signed = phrase[at - 1] in ("minus", "negative") and _is_sign(phrase, at - 1, unit)
    first, sign = (at - 1, "-") if is_signed else (at, "")
    if not is_scaled and (unit == "percent" or (unit, phrase[end + 1]) == ("per", "cent")):
        end += 1 + (unit == "per")
        return [(first, end, f"{sign}{text}%")], end
    if symbol := words.CURRENCIES.get(unit):
        # In "a hundred dollar bill", the article is the bill's.
        first += phrase[first] == "a" and not unit.endswith("s")
        if is_scaled:
            scale = (end, unit_at + 1, phrase.written(end))
            return [(first, end, sign + symbol + text), scale][first == end :], unit_at + 1
        cents = Reading("", end + 1) if "." in text else _cents(phrase, end + 1)
        return [(first, cents.end, sign + symbol + text + cents.text)], cents.end
    if is_signed or unit in words.MEASURES or _counts(phrase, at, amount):
        return [(first, end, sign + text)], end
    return [], end


def _cents(phrase: Phrase, at: int) -> Reading:
    cents = phrase.below_hundred(at + (phrase[at] == "and"))
    if cents and not cents.is_ordinal and phrase[cents.end] in ("cent", "cents"):
        return Reading(f".{cents.number:02}", cents.end + 1)
    if cents and cents.number >= 10 and phrase.going_on(at) != "and" and not phrase[cents.end]:
        return Reading(f".{cents.number}", cents.end)
    return Reading("", at)


def _is_sign(phrase: Phrase, at: int, unit: str) -> bool:
    """There is none in 'ten minus five', 'plus or minus five' or 'tested negative twice'."""
    if (phrase[at - 2], phrase[at - 1]) == ("plus", "or") or phrase[at - 1] in words.CARDINALS:
        return False
    return not phrase[at - 1] or phrase[at - 1] in words.BEFORE_SIGN or unit.startswith("degree")


def _counts(phrase: Phrase, at: int, amount: Reading) -> bool:
    """Say whether an amount that has no unit is a number, and not a pronoun, idiom or name."""
    text, end = amount
    before, after = phrase[at - 1], phrase[end]
    if phrase[at] == "a" and end <= at + 2:
        is_figurative = after in {"times", "thanks", "of", *words.SCALES}
        return not is_figurative and before not in ("half", "of", "in", "quarter")
    if before in words.LABELS or _is_day(phrase, at) or forms.names_time_of_day(phrase, end):
        return True
    if _is_name(phrase, at, end):
        return False
    if len(text) > 1 or after in words.SCALES:
        return True
    if after in words.FRACTIONS or before in words.BEFORE_PRONOUN:
        return False
    if phrase.is_hyphenated(end) or phrase.is_hyphenated(at):
        return phrase[end + 1] == "old"
    is_hour = before == "past" or (before in ("at", "until", "till") and not after)
    if is_hour or before in ("foot", "feet") or (text == "0" and before in ("below", "above")):
        return True
    if after in words.RANGES | {"in"} and (other := forms.amount(phrase, end + 1)):
        is_measured = phrase[other.end] in words.MEASURES | words.MULTIPLIERS
        if is_measured or (other.text not in ("0", "1", "2") and phrase[end + 1] != "a"):
            return True
    if text == "2":
        is_vague = before == "or" and phrase[at - 2] not in words.CARDINALS.keys() - {"one"}
        return bool(after) and after not in words.FUNCTION_WORDS and not is_vague
    return text not in ("0", "1")


def _is_day(phrase: Phrase, at: int) -> bool:
    day = phrase.below_hundred(at)
    return day is not None and forms.is_date(phrase, at, day) and phrase[day.end] != "of"


def _is_name(phrase: Phrase, at: int, end: int) -> bool:
    """A capital on the number and on a word beside it: "Formula One", "the Seven Sisters"."""

    def names(each: int) -> bool:
        return phrase.written(each).istitle() and phrase[each] not in words.ALWAYS_CAPITAL

    if not phrase.written(at).istitle() or _is_day(phrase, at):
        return False
    if at == 0:
        # The capital may only be the sentence's, as in "Twelve Americans came".
        return names(end) and (names(end + 1) or (end > 1 and names(end - 1)))
    return names(end) or (at > 1 and names(at - 1))


def _is_end_of_vague_amount(phrase: Phrase, at: int) -> bool:
    """As in "a few hundred and fifty"."""
    multiplier = at - 1 - (phrase[at - 1] == "and")
    is_counted = phrase[multiplier - 1] in {"a", "hundred", *words.CARDINALS}
    return phrase[multiplier] in ("hundred", "thousand") and not is_counted


def _is_with_fraction(phrase: Phrase, at: int) -> bool:
    """In "half a million" and "a million and a half", the half is of the million."""
    value = phrase.whole_number(at)
    if not value or phrase[value.end - 1] not in words.MULTIPLIERS:
        return False
    is_part = phrase[at] == "a" and phrase[at - 1 - (phrase[at - 1] == "of")] in words.PARTS
    return is_part or phrase.has_half(value.end)


def _end_of_shared_multiplier(phrase: Phrase, at: int) -> int | None:
    """Skip "three or four hundred", which is not "3 or 400"."""
    low = phrase.below_hundred(at)
    high = low and phrase[low.end] in words.RANGES and phrase.below_hundred(low.end + 1)
    if low and high and low.number < high.number and phrase[high.end] in ("hundred", "thousand"):
        return high.end + 1
    return None


def _end_of_juxtaposed(phrase: Phrase, at: int) -> int:
    """Skip numbers that follow one another in no known form: "fifty fifty", "nine eleven"."""
    while phrase.going_on(at) in words.CARDINALS and (other := forms.amount(phrase, at)):
        # "Two twenty dollar bills" and "three five-year plans" count things.
        is_attribute = phrase[other.end] in ("dollar", "euro") or phrase.is_hyphenated(other.end)
        if is_attribute or forms.year(phrase, at):
            break
        at = other.end
    return at
