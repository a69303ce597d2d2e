"""Reads the value of English number words, whatever they are used for."""

import re
from collections.abc import Set
from typing import NamedTuple

from stenofarm.transcript.numbers.english_words import (
    CARDINALS,
    DIGITS,
    MULTIPLIERS,
    NOUGHTS,
    ORDINALS,
    REPEATS,
    SCALES,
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
        """Say whether a hyphen joins this token to the one before."""
        if not (self[at] and self[at - 1]):
            return False
        return self.tokens[at].string[self.tokens[at].start() - 1] == "-"

    def has_half(self, at: int) -> bool:
        return self._words[at : at + 3] == ["and", "a", "half"]

    def going_on(self, at: int) -> str:
        """Give the token, unless a pause sets it off from the number before it."""
        is_set_off = self[at] and self.tokens[at].start() in self._pauses
        return "" if is_set_off and not _UNFINISHED & {self[at - 1], self[at]} else self[at]

    def below_hundred(self, at: int) -> Value | None:
        if self[at] in ORDINALS:
            return Value(ORDINALS[self[at]], at + 1, True)
        if (number := CARDINALS.get(self[at])) is None:
            return None
        ones = self.going_on(at + 1)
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
        """Give the digits that are said one by one from here, and the index after them."""
        digits, word = "", self[at]
        while True:
            times = REPEATS.get(word, 1)
            word = self[at + 1] if times > 1 else word
            if word not in DIGITS and word not in NOUGHTS:
                return digits, at
            digits += str(DIGITS.get(word, 0)) * times
            at += 1 + (times > 1)
            word = self.going_on(at)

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


def find_phrases(text: str, pauses: Set[int]) -> list[Phrase]:
    groups: list[list[re.Match[str]]] = []
    for token in _TOKEN.finditer(text):
        if not groups or text[groups[-1][-1].end() : token.start()] not in (" ", "-"):
            groups.append([])
        groups[-1].append(token)
    phrases: list[Phrase] = []
    for phrase in (Phrase(group, pauses) for group in groups):
        if phrases and _goes_on_after_comma(phrases[-1], phrase):
            phrase = Phrase(phrases.pop().tokens + phrase.tokens, pauses)
        phrases.append(phrase)
    return phrases


def _goes_on_after_comma(before: Phrase, after: Phrase) -> bool:
    """Long numbers are written "two million, three hundred thousand, five hundred"."""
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
