"""Keeps the retry of a hole from adding what the words beside the hole already say.

A hole's edge may hold some of a neighbour's sound, or the neighbour's time may be too short. The
retry then writes that sound again, perhaps in another way: "four one five" for "415", or "dollars"
for "$". But speakers repeat themselves too. They take as long the second time, so the same text
counts twice only if both copies have time of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, pairwise

from stenofarm.speech.guards.hearing import Listener
from stenofarm.speech.spelling import spoken_parts
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkWord
from stenofarm.transcript.numbers.english_words import CARDINALS, CURRENCIES
from stenofarm.transcript.writing import bare

Words = list[ChunkWord]

# Two hypotheses of one word lie this close.
_SAME_WORD = to_samples(0.3)
# The digits or letters of two copies may differ in one place of so many.
_PLACES_PER_ERROR = 4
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


def without_duplicates(
    listener: Listener, before: Words, retry: Words, after: Words
) -> tuple[Words, Words, Words]:
    """Cut duplicates from both ends of `retry`. A neighbour takes over its duplicate's time."""
    outward, retry = _reconcile(listener, before[::-1], retry, step=1)
    after, inward = _reconcile(listener, after, retry[::-1], step=-1)
    return outward[::-1], inward[::-1], after


def _reconcile(listener: Listener, kept: Words, retry: Words, step: int) -> tuple[Words, Words]:
    """Both lists lead away from their junction. `step` is 1 if `retry` is the later."""
    if not kept or not retry:
        return kept, retry
    signs = kept[0].text.strip().rstrip(".-")
    new = _parts(retry, step, signs)
    old = _parts(kept, -step, signs)
    if len(new) > 1 and all(len(part.text) == 1 for part in new[:2]):
        # A name that was spelled may have been written as a word.
        old = [_Part(letter, part.word) for part in old for letter in part.text[::-step]]

    shared = _overlap([part.text for part in old], [part.text for part in new])
    first = kept[: old[shared - 1].word + 1] if shared else kept[:1]
    is_misplaced = False
    if shared:
        second = retry[: new[shared - 1].word + 1]
        old_parts = sum(part.word < len(first) for part in old)
        old_time = _speech(listener, first)
        pace = _speech(listener, second) / sum(part.word < len(second) for part in new)
        # At the retry's pace, the old words have time for fewer than half of the shared parts.
        is_hurried = old_time < (old_parts - shared / 2) * pace
        is_clipped = pace < old_time / old_parts / 2
        if not (is_hurried or is_clipped or (shared == 1 and _is_split(kept[0], retry))):
            return kept, retry
        is_misplaced = is_hurried and shared == old_parts

    rest = _without_parts(retry, new, shared, step)
    if taken := retry[: len(retry) - len(rest)]:
        span = _hull(taken if is_misplaced else [*first, *taken])
        kept = [*_stretched(first, span), *kept[len(first) :]]
    return kept, rest


def _parts(words: Words, step: int, signs: str) -> list[_Part]:
    """Give digits for a number's name, and nothing for a sign or for the name of one in `signs`."""
    parts = []
    for index, word in enumerate(words):
        texts = [text for text in spoken_parts(word.text) if bare(text)]
        texts = [text for text in texts if not set(_SIGNS.get(text, "")) & set(signs)]
        following = words[index + step : index + step + 1] if index + step >= 0 else []
        names = [*texts, *(bare(each.text) for each in following), ""]
        texts = [
            each
            for text, then in pairwise(names[: len(texts) + 1])
            for each in _digits(text, then) or [text]
        ]
        parts += [_Part(text, index) for text in texts[::step]]
    return parts


def _digits(name: str, following: str) -> str:
    digits = str(CARDINALS.get(name, "0" if name == "oh" else ""))
    is_tens = CARDINALS.get(name, 0) >= 20 and 0 < CARDINALS.get(following, 0) < 10
    return digits[0] if is_tens else digits


def _overlap(old: Sequence[str], new: Sequence[str]) -> int:
    """Give the most parts at the junction that both have."""
    for count in range(min(len(old), len(new)), 0, -1):
        pairs = list(zip(old[count - 1 :: -1], new, strict=False))
        wrong = [a + b for a, b in pairs if a != b]
        if len(wrong) <= count // _PLACES_PER_ERROR and all(len(both) == 2 for both in wrong):
            return count
    return 0


def _is_split(neighbour: ChunkWord, retry: Words) -> bool:
    """A word that one hypothesis has twice running is being repeated by its speaker."""
    apart = max(retry[0].start - neighbour.end, neighbour.start - retry[0].end)
    is_repeated = len(retry) > 1 and bare(retry[0].text) == bare(retry[1].text)
    return apart < _SAME_WORD and not is_repeated


def _without_parts(retry: Words, parts: Sequence[_Part], count: int, step: int) -> Words:
    """Drop `count` parts, and the words without parts among them, and any unit next to them."""
    index = parts[count].word if count < len(parts) else len(retry)
    if not (cut := sum(part.word == index for part in parts[:count])):
        first = parts[count - 1].word + 1 if count else 0
        return [
            *dropwhile(lambda word: bare(word.text) in _UNITS, retry[first:index]),
            *retry[index:],
        ]
    word = retry[index]
    # One word has both old and new digits or letters, such as "5678-9012".
    places = [at for at, character in enumerate(word.text) if character.isalnum()][::step]
    if len(places) != sum(part.word == index for part in parts):
        return retry[index:]
    text = f" {word.text[places[cut] :]}" if step > 0 else word.text[: places[cut] + 1]
    return [word.model_copy(update={"text": text}), *retry[index + 1 :]]


def _speech(listener: Listener, words: Words) -> int:
    hull = _hull(words)
    return sum(span.length for span in listener.speech_in(hull)) or hull.length


def _hull(words: Words) -> Span:
    return Span(min(word.start for word in words), max(word.end for word in words))


def _stretched(words: Words, span: Span) -> Words:
    old = _hull(words)

    def moved(time: int) -> int:
        return span.start + (time - old.start) * span.length // max(old.length, 1)

    return [word.at(moved(word.start), moved(word.end)) for word in words]
