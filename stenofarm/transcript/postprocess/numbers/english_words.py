"""English number words, the context words that tell a number from an idiom, and their values."""

import re
from collections.abc import Set
from typing import NamedTuple


def _counting(words: str, first: int, step: int = 1) -> dict[str, int]:
    return {word: first + index * step for index, word in enumerate(words.split())}


DIGITS = _counting("zero one two three four five six seven eight nine", 0)


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


NOUGHTS = _set("oh o nought")
REPEATS = {"double": 2, "triple": 3}
CARDINALS = (
    DIGITS
    | _counting("ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen", 10)
    | {"nineteen": 19}
    | _counting("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
)
ORDINALS = (
    _counting("first second third fourth fifth sixth seventh eighth ninth tenth eleventh", 1)
    | _counting("twelfth thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth", 12)
    | _counting("nineteenth twentieth", 19)
    | _counting("thirtieth fortieth fiftieth sixtieth seventieth eightieth ninetieth", 30, 10)
)
DECADES = _counting(
    "hundreds tens twenties thirties forties fifties sixties seventies eighties nineties", 0, 10
)
SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
MULTIPLIERS = frozenset({"hundred", *SCALES})
PARTS = _set("half quarter quarters third thirds")
FRACTIONS = (
    PARTS
    | _set("halves hundredths thousandths")
    | {word + plural for word, value in ORDINALS.items() if value > 3 for plural in ("", "s")}
)

CURRENCIES = {"dollar": "$", "dollars": "$", "euro": "€", "euros": "€"}
# Even "one" is a number before these.
MEASURES = frozenset(CURRENCIES) | {
    word + plural
    for word in _set(
        "percent cent pound yen yuan degree o'clock inch mile meter metre kilometer kilometre "
        "centimeter centimetre millimeter millimetre gram kilogram kilo ounce ton liter litre "
        "gallon volt watt hertz byte kilobyte megabyte gigabyte terabyte"
    )
    for plural in ("", "s")
}
# "Fifteen twenty minutes" is a guess, and no year.
COUNTED = MEASURES | _set("seconds minutes hours days weeks months years times people feet")
# Nor is "two thirty minute breaks" a time.
SINGLE_UNITS = _set("second minute hour day week month year foot")
# What a number after these names is counted in digits, however small.
LABELS = _set(
    "chapter page room number section figure table version episode season gate platform flight "
    "route highway line item article verse volume level grade extension apartment"
)
# And so is what an ordinal before these names.
RANKED = _set("century centuries floor grade anniversary birthday edition")
MONTHS = _set(
    "january february march april may june july august september october november december"
)
VERB_MONTHS = _set("march may")

BEFORE_DATE = _set("on of by since until till from for before after in")
BEFORE_CLOCK = _set("at by until till from to before after around about since between it's is was")
BEFORE_NO_CLOCK = LABELS | _set("in cost costs paid pay")
DAY_HALVES = _set("am pm a.m p.m")
BEFORE_SIGN = _set(
    "is was are were be been it's that's to of at about around and or from than by equals get got "
    "hit reached between a say"
)
DETERMINERS = _set("the my your his her its our their")
RANGES = _set("to or and through")
# "Two" before one of these counts nothing: "the two of us", "two by two".
FUNCTION_WORDS = _set(
    "of by and or to in on at for from with is are was were have had has will would can that who "
    "the a i you he she it we they but so as"
)
# A small number after these is a pronoun, or half of a set phrase: "you two", "high five".
BEFORE_PRONOUN = _set("the these those you us we high cloud")
# Their capital does not make a name of a number beside them.
ALWAYS_CAPITAL = MONTHS | _set(
    "i i'm i've i'll i'd monday tuesday wednesday thursday friday saturday sunday am pm a.m p.m"
)

_TOKEN = re.compile(r"\b[ap]\.m\b|\d+(?:[.,:]\d+)*\w*|\w+(?:['’]\w+)*", re.IGNORECASE)
# A speaker who hesitates before or after one of these has not finished the number.
_UNFINISHED = MULTIPLIERS | {"point", "and"}
_NUMBER_WORDS = {"a", "hundred", *CARDINALS}


class Value(NamedTuple):
    number: int
    # The index of the token after it.
    end: int
    is_ordinal: bool = False


class Phrase:
    """Tokens that no punctuation separates. Beyond its ends, every token is ""."""

    def __init__(self, tokens: list[re.Match[str]], pauses: Set[int]) -> None:
        self.tokens, self._pauses = tokens, pauses
        self._words = [token[0].lower().replace("’", "'") for token in tokens]

    def __getitem__(self, at: int) -> str:
        return self._words[at] if 0 <= at < len(self._words) else ""

    def written(self, at: int) -> str:
        return self.tokens[at][0] if self[at] else ""

    def is_hyphenated(self, at: int) -> bool:
        """Return whether a hyphen joins this token to the one before."""
        if not (self[at] and self[at - 1]):
            return False
        return self.tokens[at].string[self.tokens[at].start() - 1] == "-"

    def has_half(self, at: int) -> bool:
        return self._words[at : at + 3] == ["and", "a", "half"]

    def unless_paused(self, at: int) -> str:
        """Return the token, unless a pause sets it off from the number before it."""
        is_set_off = self[at] and self.tokens[at].start() in self._pauses
        return "" if is_set_off and not _UNFINISHED & {self[at - 1], self[at]} else self[at]

    def below_hundred(self, at: int) -> Value | None:
        if self[at] in ORDINALS:
            return Value(ORDINALS[self[at]], at + 1, True)
        if (number := CARDINALS.get(self[at])) is None:
            return None
        ones = self.unless_paused(at + 1)
        if number >= 20 and 0 < (more := CARDINALS.get(ones) or ORDINALS.get(ones, 0)) < 10:
            return Value(number + more, at + 2, ones in ORDINALS)
        return Value(number, at + 1)

    def whole_number(self, at: int) -> Value | None:
        total, largest = 0, float("inf")
        found, group = None, self._below_thousand(at, is_first=True)
        while group:
            name = "" if group.is_ordinal else self[group.end]
            scale = SCALES.get(name.removesuffix("th"), 1)
            # "Two thousand and three thousand" are two numbers.
            if group.number * scale >= largest or (found and not group.number):
                break
            total, largest = total + group.number * scale, scale
            if scale == 1:
                return Value(total, group.end, group.is_ordinal)
            found = Value(total, group.end + 1, name not in SCALES)
            rest = found.end + (self[found.end] == "and")
            group = None if found.is_ordinal else self._below_thousand(rest, is_first=False)
        return found

    def digits(self, at: int) -> tuple[str, int]:
        """Return the digits that are said one by one from here, and the index after them."""
        digits, word = "", self[at]
        while True:
            times = REPEATS.get(word, 1)
            word = self[at + 1] if times > 1 else word
            if word not in DIGITS and word not in NOUGHTS:
                return digits, at
            digits += str(DIGITS.get(word, 0)) * times
            at += 1 + (times > 1)
            word = self.unless_paused(at)

    def _below_thousand(self, at: int, is_first: bool) -> Value | None:
        is_one = is_first and self[at] == "a" and self[at + 1] in MULTIPLIERS
        head = Value(1, at + 1) if is_one else self.below_hundred(at)
        if not head or head.is_ordinal or self[head.end] not in ("hundred", "hundredth"):
            return head
        hundreds = Value(head.number * 100, head.end + 1, self[head.end] == "hundredth")
        rest = self.below_hundred(hundreds.end + (self[hundreds.end] == "and"))
        if hundreds.is_ordinal or not rest or not rest.number or self[rest.end] == "hundred":
            return hundreds
        return rest._replace(number=hundreds.number + rest.number)


def split_phrases(text: str, pauses: Set[int]) -> list[Phrase]:
    groups: list[list[re.Match[str]]] = []
    for token in _TOKEN.finditer(text):
        if not groups or text[groups[-1][-1].end() : token.start()] not in (" ", "-"):
            groups.append([])
        groups[-1].append(token)
    phrases: list[Phrase] = []
    for phrase in (Phrase(group, pauses) for group in groups):
        if phrases and _continues_after_comma(phrases[-1], phrase):
            phrase = Phrase(phrases.pop().tokens + phrase.tokens, pauses)
        phrases.append(phrase)
    return phrases


def _continues_after_comma(before: Phrase, after: Phrase) -> bool:
    """Return whether one number spans a comma: "two million, three hundred thousand"."""
    last, first = before.tokens[-1], after.tokens[0]
    scale = SCALES.get(last[0].lower())
    if not scale or last.string[last.end() : first.start()] != ", " or after[0] == "a":
        return False
    count = len(before.tokens)
    is_year = (before[count - 3], before[count - 2]) == ("in", "two") and scale == 1000
    rest = after.whole_number(0)
    is_lesser = rest is not None and 100 <= rest.number < scale
    # "One thousand, five hundred or fifty" offers a choice.
    is_choice = rest is not None and after[rest.end] == "or"
    return before[count - 2] in _NUMBER_WORDS and is_lesser and not (is_year or is_choice)
