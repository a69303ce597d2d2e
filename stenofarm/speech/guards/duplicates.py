"""Keeps the retry of a hole from adding what the words beside the hole already say.

A hole's edge may hold some of a neighbour's sound, or the neighbour's time may be too short. The
retry then writes that sound again, perhaps in another way: "four one five" for "415", or "dollars"
for "$". But speakers repeat themselves too. They take as long the second time, so the same text
counts twice only if both copies have time of their own.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from stenofarm.speech.guards.hearing import Listener
from stenofarm.speech.tokenizer import spoken_parts
from stenofarm.text.unicode import has_sentence_mark, normalise_word
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkWord
from stenofarm.transcript.postprocess.numbers.english_words import CARDINALS, CURRENCIES, MEASURES

Words = list[ChunkWord]

# Two hypotheses of one word lie this close.
_SAME_WORD = to_samples(0.3)
# The digits or letters of two copies may differ in one place of so many.
_PLACES_PER_ERROR = 6
_MIN_MATCH = 3
_UNIT_PAUSE = to_samples(1)
_UNIT_LETTERS = re.compile(r"\d([A-Za-z]{1,3})\W*$")
# The signs that stand for a word in a written number or address. A unit may also come last.
_UNITS = CURRENCIES | {
    **dict.fromkeys(["cent", "cents"], "$€"),
    **dict.fromkeys(["pound", "pounds", "pence"], "£"),
    **dict.fromkeys(["percent", "prozent", "pourcent"], "%"),
    "degrees": "°",
}
_SIGNS = _UNITS | {"and": "$€£", "point": ".", "dot": ".", "dash": "-", "hyphen": "-", "at": "@"}


@dataclass(frozen=True)
class _Part:
    text: str
    # Its word's place, counted from the junction.
    word: int


_Parts = list[_Part]


def without_duplicates(
    listener: Listener, before: Words, retry: Words, after: Words
) -> tuple[Words, Words, Words]:
    """Cut duplicates from both ends of `retry`. A neighbour takes over its duplicate's time."""
    outward, retry = _reconcile(listener, before[::-1], retry, step=1)
    after, inward = _reconcile(listener, after, retry[::-1], step=-1)
    return outward[::-1], inward[::-1], after


def _reconcile(listener: Listener, kept: Words, retry: Words, step: int) -> tuple[Words, Words]:
    """Cut the duplicates at one junction. Both lists lead away from it, and come back so.

    `step` is 1 if `retry` is the later, and -1 if it is the earlier.
    """
    if not kept or not retry:
        return kept, retry
    signs = kept[0].text.strip().rstrip(".-")
    new, old = _parts(retry, step, signs), _parts(kept, -step, signs)
    if len(new) >= _MIN_MATCH and all(len(part.text) == 1 for part in new[:_MIN_MATCH]):
        # A name that was spelled may have been written as a word.
        old = [_Part(letter, part.word) for part in old for letter in part.text[::-step]]

    first, rest, is_misplaced = kept[:1], retry, False
    if shared := _overlap([part.text for part in old], [part.text for part in new]):
        match = _Match(listener, kept, retry, old, new, shared)
        if not match.is_duplicate():
            return kept, retry
        first, rest = match.first, _without_parts(retry, new, shared, step)
        is_misplaced = match.is_whole and match.lacks_time
    if step > 0 and rest and _is_unit_of(kept[0], retry[: len(retry) - len(rest)], rest):
        rest = rest[1:]
    if taken := retry[: len(retry) - len(rest)]:
        span = hull(taken if is_misplaced else [*first, *taken])
        kept = [*stretched(first, span), *kept[len(first) :]]
    return kept, rest


class _Match:
    """The `shared` parts that the kept words and the retry both have at their junction."""

    def __init__(
        self, listener: Listener, kept: Words, retry: Words, old: _Parts, new: _Parts, shared: int
    ) -> None:
        self._retry, self._shared = retry, shared
        self.first, second = kept[: old[shared - 1].word + 1], retry[: new[shared - 1].word + 1]
        old_parts = sum(part.word < len(self.first) for part in old)
        new_parts = sum(part.word < len(second) for part in new)
        old_time, pace = _speech(listener, self.first), _speech(listener, second) / new_parts
        # At the retry's pace, the old words have time for fewer than half of the shared parts.
        self.lacks_time = old_time < (old_parts - shared / 2) * pace
        self._is_clipped = pace < old_time / old_parts / 2
        self._ends_word = shared == new_parts
        self.is_whole = shared == old_parts and self._ends_word
        has_sign = len({part.word for part in new[:shared]}) < len(second)
        # One number in ten begins with the digit that ended the last.
        self._may_be_chance = not (
            shared >= _MIN_MATCH or shared == len(new) or self.is_whole or has_sign
        )

    def is_duplicate(self) -> bool:
        neighbour, word = self.first[0], self._retry[0]
        is_near = max(word.start - neighbour.end, neighbour.start - word.end) < _SAME_WORD
        if self._may_be_chance:
            return is_near and self._is_clipped and self._ends_word
        # A word that one hypothesis has twice running is being repeated by its speaker.
        is_repeated = len(self._retry) > 1 and normalise_word(word.text) == normalise_word(
            self._retry[1].text
        )
        if self._shared == 1 and self.is_whole and len(self._retry) > 1 and not is_near:
            # "No." and then "No, never": one short word's pace says little.
            return False
        is_split = self._shared == 1 and is_near and not is_repeated
        return self.lacks_time or self._is_clipped or is_split


def _is_unit_of(number: ChunkWord, taken: Words, rest: Words) -> bool:
    """Say whether `rest` begins with the name of a unit that `number` has as a sign or letters."""
    unit, name = rest[0], normalise_word(rest[0].text)
    if unit.start - [number, *taken][-1].end > _UNIT_PAUSE:
        return False
    goes_on = len(rest) > 1 and not has_sentence_mark(unit.text)
    if has_sentence_mark(number.text) and goes_on and not unit.text.islower():
        return False
    if (letters := _UNIT_LETTERS.search(number.text)) and name.endswith(tuple(MEASURES)):
        return bool(re.match(".*".join(letters[1].casefold()), name))
    return bool(set(_UNITS.get(name, "")) & set(number.text))


def _parts(words: Words, step: int, signs: str) -> list[_Part]:
    """Give digits for a number's name, and nothing for a sign or for the name of one in `signs`."""
    parts = []
    for index, word in enumerate(words):
        texts = [text for text in spoken_parts(word.text) if normalise_word(text)]
        texts = [text for text in texts if not set(_SIGNS.get(text, "")) & set(signs)]
        following = words[index + step : index + step + 1] if index + step >= 0 else []
        names = [*texts, *(normalise_word(each.text) for each in following), ""]
        texts = [
            each
            for text, then in pairwise(names[: len(texts) + 1])
            for each in _as_digits(text, then)
        ]
        parts += [_Part(text, index) for text in texts[::step]]
    return parts


def _as_digits(name: str, following: str) -> Sequence[str]:
    """Give the digits that a number's name adds before the `following` word, or else the word."""
    then = CARDINALS.get(following)
    if name == "hundred":
        return "00" if then is None else "0" * (then < 10)
    if name == "thousand":
        return "000" if then is None else ""
    if (value := CARDINALS.get(name, 0 if name == "oh" else None)) is None:
        return [name]
    return str(value // 10 if value >= 20 and then and then < 10 else value)


def _overlap(old: Sequence[str], new: Sequence[str]) -> int:
    """Give the most parts at the junction that both have."""
    for count in range(min(len(old), len(new)), 0, -1):
        pairs = list(zip(old[count - 1 :: -1], new, strict=False))
        wrong = [a + b for a, b in pairs if a != b]
        if len(wrong) <= count // _PLACES_PER_ERROR and all(len(both) == 2 for both in wrong):
            return count
    return 0


def _without_parts(retry: Words, parts: Sequence[_Part], count: int, step: int) -> Words:
    """Drop the first `count` parts, and the words without parts among them."""
    index = parts[count - 1].word
    if count == len(parts) or parts[count].word > index:
        return retry[index + 1 :]
    cut = sum(part.word == index for part in parts[:count])
    word = retry[index]
    # One word has both old and new digits or letters, such as "5678-9012".
    places = [at for at, character in enumerate(word.text) if character.isalnum()][::step]
    if len(places) != sum(part.word == index for part in parts):
        return retry[index:]
    text = f" {word.text[places[cut] :]}" if step > 0 else word.text[: places[cut] + 1]
    return [word.model_copy(update={"text": text}), *retry[index + 1 :]]


def _speech(listener: Listener, words: Words) -> int:
    whole = hull(words)
    return sum(span.length for span in listener.speech_in(whole)) or whole.length


def hull(words: Words) -> Span:
    return Span(min(word.start for word in words), max(word.end for word in words))


def stretched(words: Words, span: Span) -> Words:
    old = hull(words)

    def moved(time: int) -> int:
        return span.start + (time - old.start) * span.length // max(old.length, 1)

    return [word.at(moved(word.start), moved(word.end)) for word in words]
