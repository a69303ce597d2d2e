"""The words that ask for a card, phone or account number or announce one, and their reach."""

import re
from bisect import bisect_right
from typing import NamedTuple

from stenofarm.redaction.digits import groups, is_numeral
from stenofarm.redaction.passage import Passage
from stenofarm.transcript.types import Entity

ANY: tuple[Entity, ...] = ("card_number", "account", "phone")


class Cue(NamedTuple):
    """Words that announce a number, or ask for one."""

    pattern: re.Pattern[str]
    # What the number is. With none, the talk has moved on to some other kind of number.
    entities: tuple[Entity, ...]
    # The fewest digits that are then masked. A word that is also used in passing needs more.
    min_digits: int
    # It counts only if a card has been mentioned.
    needs_card: bool = False

    @property
    def asks(self) -> bool:
        """Whether it is seldom said but to ask for a number or to give one."""
        return bool(self.entities) and self.min_digits <= 3


def _cue(pattern: str, *entities: Entity, min_digits: int = 3, needs_card: bool = False) -> Cue:
    return Cue(re.compile(rf"\b(?:{pattern})\b"), entities, min_digits, needs_card)


_NUMBER = r"(?:numbers?|no|digits|details)"
_WHOSE = r"(?:the|your|my|that|this|his|her)"
_ENDING = (
    r"(?:that |which )?end(?:s|ing)(?: in| with)?(?= (?:\d+|oh|zero|one|two|three|four|five|six"
    r"|seven|eight|nine|ten|eleven|twelve|\w+teen|\w+ty|double|triple)\b)"
)
_CARD_WORD = _cue(r"cards?|visa|master ?card|amex|american express", "card_number", min_digits=4)
# Of two that end at the same word, the later one counts.
_CUES = (
    _cue(r"number(?! of)|digits", *ANY, min_digits=5),
    _CARD_WORD,
    _cue(r"(?:tele|cell ?)?phone|mobile|cell|landline|dial|whatsapp", "phone", min_digits=5),
    _cue(r"account|reference|policy|membership|passport|licen[cs]e", "account", min_digits=5),
    _cue(r"end(?:s|ing)(?: in| with)?", *ANY, min_digits=4),
    _cue(rf"(?:cards?|visa|mastercard|amex) {_ENDING}", "card_number"),
    _cue(rf"(?:(?:tele)?phone|mobile|cell|landline) {_ENDING}", "phone"),
    _cue(rf"account {_ENDING}", "account"),
    _cue(rf"(?:one|number) {_ENDING}", *ANY),
    # Not "the last four years".
    _cue(r"last (?:four|4|three|3)(?: digits| numbers|(?! (?:or|to|\w{3,}s)\b))", *ANY),
    _cue(
        r"expir\w*|exp|valid|good (?:thru|through|until|till)|runs? out|(?:end|start) date",
        "card_expiry",
        min_digits=2,
        needs_card=True,
    ),
    _cue(r"code|the back|reverse", "card_code", min_digits=2, needs_card=True),
    _cue(
        r"zip(?: code)?|post(?:al)? ?code|address|birth(?:day| ?date)?|born|amount|balance|price"
        r"|how (?:much|many)|total|(?:order|invoice|tracking|flight|room|house) number"
    ),
    _cue(
        rf"(?:card|visa|mastercard|amex|long|payment) {_NUMBER}"
        r"|(?:1[56]|fifteen|sixteen)[ -]digits?"
        rf"|{_NUMBER} (?:on|from|across|of) {_WHOSE} (?:front|card)",
        "card_number",
    ),
    _cue(r"expiry|expiration date", "card_expiry", min_digits=2),
    _cue(
        r"(?:security|verification) (?:code|number|digits|value)|c\.? ?[vs]\.? ?[vc2]2?|ccv|cid"
        rf"|back of {_WHOSE} card|signature (?:strip|panel)|(?:three|3)[ -]digits?(?: code)?",
        "card_code",
        min_digits=2,
    ),
    _cue(
        r"(?:(?:tele|cell)?phone|mobile|cell|landline|contact|call[ -]?back|fax|home|work|daytime"
        r"|best|good|direct) number|area code|number (?:\w+ ){1,4}(?:call|reach|ring|text|contact)"
        r"|(?:call|reach|ring|text|contact|phone) (?:me|you|us|him|her|them)(?: back)? (?:at|on)",
        "phone",
    ),
    _cue(
        r"(?:account|routing|transit|member(?:ship)?|customer|client|policy|reference|passport"
        r"|licen[cs]e|insurance|patient|nhs|medicare|health|tax|id|claim|case|record|loan"
        rf"|subscriber|employee|student|hospital) (?:{_NUMBER}|id)|sort code"
        r"|iban|bsb|ssn|mrn|social security|(?:your|my) social|pin(?: number| code)?|pass ?code"
        r"|national insurance|identification number",
        "account",
    ),
    _cue(
        rf"(?:digit|number|character)s? (?:of|from|in) {_WHOSE} (?:pin|pass ?code)",
        "account",
        min_digits=1,
    ),
)
# For so many words after one that asks for a security code, three or four digits are no amount.
_CODE_WORDS = 4

# How far a cue reaches: over "one moment, let me find it", and further to a bare number.
CUE_WORDS, _BARE_CUE_WORDS, CUE_SECONDS = 45, 100, 90
# Cues this close together may ask for several things at once.
_SAME_QUESTION_WORDS = 8
_CARD_MENTION_WORDS = 150


class Cues:
    """A passage's cues, by the index of the word after each, and its groups of digits."""

    def __init__(self, passage: Passage) -> None:
        self._passage = passage
        self._card_mentions = [match.stop for match in passage.search(_CARD_WORD.pattern)]
        found = [(match, cue) for cue in _CUES for match in passage.search(cue.pattern)]
        # A cue inside a longer one, as "card" in "back of the card", says nothing more.
        inner = {at for match, _ in found for at in range(match.start + 1, match.stop)}
        self._by_stop = {match.stop: cue for match, cue in found if match.stop not in inner}
        self._stops = sorted(self._by_stop)
        codes = [stop for stop, cue in self._by_stop.items() if cue.entities == ("card_code",)]
        self.groups = groups(passage, {stop + n for stop in codes for n in range(_CODE_WORDS)})
        self._group_starts = [-1, *(group.words.start for group in self.groups)]

    def mention_card(self, at: int) -> None:
        self._card_mentions.append(at)

    def ending_in(self, words: range, is_bare: bool = False) -> list[Cue]:
        """Return the cues whose last word is among these, the latest first.

        `is_bare` if a bare number follows them.
        """
        return [self._by_stop[stop] for stop in self._in_force(words, is_bare)[::-1]]

    def before(self, at: int, is_bare: bool = False) -> list[Cue]:
        """Return the last cue that reaches a word, and then the others of the same question."""
        words, reach = self._passage.words, _BARE_CUE_WORDS if is_bare else CUE_WORDS
        stops = [
            stop
            for stop in self._in_force(range(at - reach, at), is_bare)
            if words[at].start - words[stop - 1].end <= CUE_SECONDS
        ]
        # One that names no kind, as "the number is", leaves the question before it standing.
        named = [stop for stop in stops if self._by_stop[stop].entities != ANY]
        since = max(named[-1] - _SAME_QUESTION_WORDS, self._last_answer(named[-1])) if named else 0
        cues = [self._by_stop[stop] for stop in reversed(stops) if stop > since]
        return sorted(cues, key=lambda cue: cue.entities == ANY)

    def _in_force(self, words: range, is_bare: bool) -> list[int]:
        first, last = (bisect_right(self._stops, at) for at in (words.start, words.stop))
        stops = filter(self._counts, self._stops[first:last])
        return [stop for stop in stops if not (is_bare and self._is_aside(stop, words.stop))]

    def _counts(self, stop: int) -> bool:
        if not self._by_stop[stop].needs_card:
            return True
        return any(abs(stop - at) <= _CARD_MENTION_WORDS for at in self._card_mentions)

    def _is_aside(self, stop: int, at: int) -> bool:
        """Return whether a cue for another kind of number, as "how much", is over by a word.

        It is once it has had its own number, or if it interrupted a question that is still open.
        """
        if self._by_stop[stop].entities:
            return False
        unanswered = self._in_force(
            range(max(self._last_answer(stop), stop - CUE_WORDS), stop - 1), False
        )
        is_answered = any(map(is_numeral, self._passage.bare[stop:at]))
        return is_answered or any(self._by_stop[each].asks for each in unanswered)

    def _last_answer(self, stop: int) -> int:
        """Return where the last group before a cue's end starts."""
        return self._group_starts[bisect_right(self._group_starts, stop - 1) - 1]
