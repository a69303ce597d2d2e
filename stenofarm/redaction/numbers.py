"""Finds card, phone and account numbers, by their length and by what is said around them.

There is no checksum. Luhn's catches every single wrong digit, and a recogniser makes those, so it
would clear just the numbers that were misheard and are still easy to guess.
"""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile

from stenofarm.options import Policy
from stenofarm.redaction.digits import Group, may_be_misheard, read_digits
from stenofarm.redaction.lexicon import MONTH_NUMBERS, NATO
from stenofarm.redaction.number_cues import ANY, CUE_SECONDS, CUE_WORDS, Cue, Cues
from stenofarm.redaction.passage import Finder, Finding, Passage, word_set
from stenofarm.transcript.masking import POLICY_OF
from stenofarm.transcript.types import Entity

_CARD: tuple[Entity, ...] = ("card_number", "card_expiry", "card_code")
# How far a cue reaches back: "737 is the security code".
_LATE_CUE_WORDS = 6
# A number is bare if its sentences have at most so many other words.
_BARE_WORDS = 3
# This close to a number, even a single digit belongs to it: a correction, or a stray group.
_CORRECTION_WORDS, _MAX_PAUSE_SECONDS = 8, 20
# Without a cue. Groups with other words between them need one more.
_MIN_DIGITS = 6
_CARD_DIGITS = range(13, 20)
_TIME_DATE_OR_AMOUNT = re.compile(r"\d[:/]\d|^\d+\.\d\d$|thousand")
_READ_BACK = re.compile(r"(\d{3,20}?)\1+")
# A read-back is matched by runs of so many digits, as the last four are what people repeat.
_REPEATED_DIGITS = 4

# What is said between a number's groups. Only the second kind is masked with them.
_REMARKS = word_set(
    "ok okay yes yeah yep yup right alright sure mm mhm mmhmm mm-hmm mm-hm uh-huh hmm got it "
    "thanks thank you go on ahead continue great good correct perfect please sorry no not mean "
    "wait so that's it's is that was next followed by have ends ending in with"
)
_BETWEEN_GROUPS = _REMARKS | word_set(
    "uh um er erm ah i and then dash hyphen space slash stroke dot"
)
# Up to so many words inside a number are taken for misheard digits. More if they sound like some.
_MAX_MISHEARD_WORDS, _MAX_GARBLED_WORDS = 2, 4
_LETTER = re.compile(r"[b-hj-z](?:[.-]+[a-z])*")
_NO_LETTERS = word_set("i ok id pin iban bsb ssn mrn nhs")
_ILLUSTRATED_LETTER = re.compile(r"\b([a-z]) (?:as in|like|for) \1\w+")


@dataclass(frozen=True)
class _Number:
    """Groups of digits with little between them but the other party's "okay"."""

    groups: Sequence[Group]
    # The words in and beside it that are likely to be misheard digits.
    garbled: Sequence[int]
    has_country_code: bool
    # How many words that are no remarks its first and last sentences have besides.
    other_words: int

    @property
    def is_bare(self) -> bool:
        """Whether it is said with little else, as an answer is."""
        return self.other_words <= _BARE_WORDS

    @property
    def words(self) -> range:
        return range(self.groups[0].words.start, self.groups[-1].words.stop)

    @property
    def digits(self) -> str:
        return "".join(group.digits for group in self.groups)

    @property
    def is_ordinary(self) -> bool:
        return all(group.is_ordinary for group in self.groups)

    @property
    def certain(self) -> int:
        return sum(group.certain for group in self.groups)

    def by_length(self) -> tuple[Entity, ...]:
        """Return what it may be, likeliest first, if nothing is said about it."""
        if self.is_ordinary or self.certain < _MIN_DIGITS + (len(self.groups) > 1):
            return ()
        count = len(self.digits)
        if self.has_country_code:
            return "phone", "account"
        if count < _CARD_DIGITS.start - 1 <= count + len(self.garbled):
            return "phone", "card_number", "account"
        if count < _CARD_DIGITS.start - 1:
            return ("phone", "account") if count > _MIN_DIGITS else ("account",)
        if count < _CARD_DIGITS.start or self.digits[0] in "01":
            return "phone", "card_number", "account"
        # Groups that are read back make a phone number look longer.
        may_be_phone = _MIN_DIGITS < len(_READ_BACK.sub(r"\1", self.digits)) < _CARD_DIGITS.start
        if may_be_phone or count not in _CARD_DIGITS:
            return "card_number", "phone", "account"
        return "card_number", "account"


class NumberFinder:
    def __init__(self, policies: Set[Policy]) -> None:
        self._policies = policies
        # Runs of digits from the numbers found so far, and whole security codes.
        self._known: dict[str, Entity] = {}

    def find(self, passage: Passage) -> Iterator[Finding]:
        numbers, cues = _read(passage)
        kinds = _classify(passage, numbers, cues)
        found = []
        for number, possible in zip(numbers, kinds, strict=True):
            wanted = (each for each in possible if POLICY_OF[each] in self._policies)
            if entity := next(wanted, None):
                self._remember(number, entity)
                found.append(Finding(entity, _words_to_mask(passage, number, entity)))
        yield from found
        yield from _misheard_between(passage, found, cues)
        yield from _garbled_sentences(passage, found, cues)
        if "card" in self._policies:
            yield from _lone_months(passage, cues)

    def find_repeats(self, passage: Passage) -> Iterator[Finding]:
        if self._known:
            for number in _read(passage)[0]:
                known = filter(None, map(self._known.get, _runs_of(number.digits)))
                if not number.is_ordinary and (entity := next(known, None)):
                    yield Finding(entity, _words_to_mask(passage, number, entity))

    def _remember(self, number: _Number, entity: Entity) -> None:
        if len(number.digits) >= _REPEATED_DIGITS - 1:
            self._known = dict.fromkeys(_runs_of(number.digits), entity) | self._known


def finders(policies: Set[Policy]) -> list[Finder]:
    return [NumberFinder(policies)] if policies & {"card", "phone", "account"} else []


def _runs_of(digits: str) -> list[str]:
    starts = range(max(len(digits) - _REPEATED_DIGITS, 0) + 1)
    return [digits[at : at + _REPEATED_DIGITS] for at in starts]


def _read(passage: Passage) -> tuple[list[_Number], Cues]:
    cues = Cues(passage)
    joined: list[list[Group]] = []
    for group in cues.groups:
        if joined and _continues(passage, joined[-1][-1], group, cues):
            joined[-1].append(group)
        else:
            joined.append([group])
    return [_number(passage, each, cues) for each in joined], cues


def _number(passage: Passage, found: Sequence[Group], cues: Cues) -> _Number:
    words = range(found[0].words.start, found[-1].words.stop)
    inside = (range(one.words.stop, other.words.start) for one, other in pairwise(found))
    garbled = [at for between in inside for at in between if _is_garbled(passage, at, cues)]
    others = 0
    for edge, step in ((words.start, -1), (words[-1], 1)):
        rest = list(islice(_rest_of_sentence(passage, edge, step), CUE_WORDS))
        beside = takewhile(lambda at: _is_garbled(passage, at, cues), rest[:_MAX_GARBLED_WORDS])
        garbled += beside
        others += sum(at not in garbled and passage.bare[at] not in _BETWEEN_GROUPS for at in rest)
    return _Number(found, garbled, _follows_plus(passage, words.start), others)


def _rest_of_sentence(passage: Passage, edge: int, step: int) -> Iterator[int]:
    words = passage.words
    onward = range(edge + step, len(words) if step > 0 else -1, step)
    return takewhile(lambda at: words[at].sentence == words[edge].sentence, onward)


def _is_garbled(passage: Passage, at: int, cues: Cues) -> bool:
    is_explained = passage.bare[at] in _REMARKS or cues.ending_in(range(at, at + 1))
    return not is_explained and may_be_misheard(passage, at)


def _follows_plus(passage: Passage, at: int) -> bool:
    return "+" in passage.words[at].text or passage.bare[max(at - 1, 0)] == "plus"


def _continues(passage: Passage, last: Group, group: Group, cues: Cues) -> bool:
    between = range(last.words.stop, group.words.start)
    before, after = passage.words[between.start - 1], passage.words[between.stop]
    if after.start - before.end > _MAX_PAUSE_SECONDS or len(between) > 2 * _CORRECTION_WORDS:
        return False
    if any(cue.entities != ANY for cue in cues.ending_in(between)):
        return False
    remarked = [at for at in between if passage.bare[at] not in _BETWEEN_GROUPS]
    has_question = any("?" in passage.words[at].text for at in between)
    if has_question and len(remarked) > _MAX_MISHEARD_WORDS:
        return False
    own = [at for at in remarked if passage.words[at].party in (before.party, after.party)]
    unexplained = [at for at in own if passage.bare[at] and not _is_garbled(passage, at, cues)]
    if all(each.certain >= 3 and not each.is_ordinary for each in (last, group)):
        are_few = not has_question and len(own) <= _MAX_MISHEARD_WORDS
        return are_few or (not unexplained and len(own) <= _MAX_GARBLED_WORDS)
    # Digits that are said one by one are often misheard as letters or other short words.
    edges = (passage.bare[between.start - 1], passage.bare[between.stop])
    may_be_garbled = before.sentence != after.sentence or any(
        len(read_digits([edge])) == 1 for edge in edges
    )
    return not unexplained and len(own) <= _MAX_GARBLED_WORDS * may_be_garbled


def _classify(passage: Passage, numbers: Sequence[_Number], cues: Cues) -> list[tuple[Entity, ...]]:
    """Return what each number may be, likeliest first. Most are nothing."""
    kinds: list[tuple[Entity, ...]] = []
    # The last number that was something, with what it was.
    last: tuple[_Number, tuple[Entity, ...]] | None = None
    for number in numbers:
        possible = _by_cues(passage, number, cues)
        if last and (following := _following(passage, *last, number, cues)):
            possible = (*possible, *following) if number.by_length() else (*following, *possible)
        if possible:
            last = number, possible
        if "card_number" in possible[:1]:
            cues.mention_card(number.words.stop)
        kinds.append(possible)
    for at in reversed(range(len(numbers) - 1)):
        if not kinds[at] and _is_first_group(passage, numbers[at], numbers[at + 1], cues):
            kinds[at] = kinds[at + 1]
    return kinds


def _is_first_group(passage: Passage, number: _Number, following: _Number, cues: Cues) -> bool:
    """Return whether a number may be the start of the next, with a remark between them."""
    between = range(number.words.stop, following.words.start)
    reach = _CORRECTION_WORDS if len(number.digits) >= 3 else _MAX_MISHEARD_WORDS
    said = sum(passage.bare[at] not in _REMARKS and at not in number.garbled for at in between)
    is_close = said <= reach and _pause(passage, between) <= _MAX_PAUSE_SECONDS
    return is_close and not cues.ending_in(between) and not number.is_ordinary


def _by_cues(passage: Passage, number: _Number, cues: Cues) -> tuple[Entity, ...]:
    words, count, by_length = number.words, len(number.digits), number.by_length()
    late = cues.ending_in(range(words.stop, words.stop + _LATE_CUE_WORDS))
    # Only in "737 is the code". Otherwise that is the next question.
    is_apposed = passage.bare[words.stop : words.stop + 1] in (["is"], ["that's"], ["was"])
    said = [*(late if is_apposed else ()), *cues.before(words.start, number.is_bare)]
    named = [cue.entities for cue in said if _fits(passage, number, cue)]
    entities = [entity for each in named if each != ANY for entity in each]
    if not entities and ANY not in named:
        is_other_kind = any(not cue.entities for cue in said)
        return (*by_length, *(() if is_other_kind else _by_sound(passage, number)))
    if not entities:
        # "Ending in 0366" goes with whatever was last spoken of, however lightly.
        spoken_of = [entity for cue in said if cue.entities != ANY for entity in cue.entities]
        entities = spoken_of or [*(by_length or ANY)]
    if by_length[:1] == ("card_number",) and ("phone" not in by_length or "phone" not in entities):
        entities.insert(0, "card_number")
    elif "card_number" in by_length:
        entities.append("card_number")
    elif count > _MIN_DIGITS and entities[:1] in (["card_expiry"], ["card_code"]):
        # Too long for what was asked, so the question may have been misheard.
        entities = [*by_length, *entities]
    # Any long number may be an account's.
    return (*entities, *by_length[-1:])


def _by_sound(passage: Passage, number: _Number) -> tuple[Entity, ...]:
    """Return what a bare number may be, if its homophones, decimals and garbled words count."""
    said = passage.bare[max(number.words.start - 1, 0) : number.words.stop]
    is_other = any(_TIME_DATE_OR_AMOUNT.search(word) or word in MONTH_NUMBERS for word in said)
    length = len(number.digits) + len(number.garbled) + _letters(passage, number)
    if number.other_words > 1 or number.is_ordinary or is_other or length < _MIN_DIGITS:
        return ()
    # Six may be a phone number's seven, less one that was dropped.
    if length < _CARD_DIGITS.start - 1:
        return "phone", "account"
    return () if number.by_length() else ANY


def _letters(passage: Passage, number: _Number) -> int:
    """Count the letters in a number's codes, such as "XK7PQM"."""
    words = (passage.words[at].text for group in number.groups for at in group.words)
    return sum(sum(map(str.isalpha, word)) for word in words if word.isupper())


def _fits(passage: Passage, number: _Number, cue: Cue) -> bool:
    """Return whether a number is of the sort that a cue announces."""
    length = len(number.digits) + len(number.garbled) * number.is_bare
    if number.is_bare or cue.entities == ("account",):
        length += _letters(passage, number)
    # In the midst of talk, "129.99" and "10:30" are what they seem. A date may be an expiry.
    is_code = length > len(number.digits) or length > _MIN_DIGITS
    is_plain = number.certain >= cue.min_digits or is_code or number.is_bare or cue.min_digits < 3
    least = min(cue.min_digits, _REPEATED_DIGITS) if number.is_bare else cue.min_digits
    return length >= least and is_plain and (cue.asks or not number.is_ordinary)


def _following(
    passage: Passage, last: _Number, kinds: tuple[Entity, ...], number: _Number, cues: Cues
) -> tuple[Entity, ...]:
    """Return what a number is, if it goes on from the last: more of it, or a card's other parts."""
    between = range(last.words.stop, number.words.start)
    has_new_subject = any(cue.entities != ANY for cue in cues.ending_in(between, number.is_bare))
    if has_new_subject or _pause(passage, between) > CUE_SECONDS:
        return ()
    is_group = len(number.digits) >= 3 and (kinds[0] in _CARD or not number.is_ordinary)
    return kinds if len(between) <= (CUE_WORDS if is_group else _CORRECTION_WORDS) else ()


def _pause(passage: Passage, between: range) -> float:
    return passage.words[between.stop].start - passage.words[between.start - 1].end


def _words_to_mask(passage: Passage, number: _Number, entity: Entity) -> list[int]:
    """Return a number's words, with those in and beside it that may be part of it."""
    words, bare = passage.words, passage.bare
    masked = {at for group in number.groups for at in group.words}
    parties = {words[at].party for at in masked}

    def is_part(at: int) -> bool:
        is_request = bare[at] == "may" and bare[at + 1 : at + 2] in (["i"], ["we"])
        is_month = bare[at - (bare[at] == "of")] in MONTH_NUMBERS and not is_request
        is_letter = entity == "account" and _is_spelled(passage, at)
        return at in number.garbled or is_month or is_letter or bare[at] == "plus"

    for edge, step in ((number.words.start, -1), (number.words[-1], 1)):
        at = edge + step
        while 0 <= at < len(words) and words[at].party == words[edge].party and is_part(at):
            masked.add(at)
            at += step
    inside = (at for at in number.words if words[at].party in parties and bare[at] not in _REMARKS)
    return sorted(masked.union(inside))


def _is_spelled(passage: Passage, at: int) -> bool:
    """Return whether a word is some of an identifier's letters: "JG", "kilo", "B as in boy"."""
    word, text = passage.bare[at], passage.words[at].text
    is_fragment = text.isupper() and word.isalpha() and len(word) <= 4 and word not in _NO_LETTERS
    if is_fragment or word in NATO or _LETTER.fullmatch(word):
        return True
    starts = range(max(at - 3, 0), at + 1)
    phrases = ((start, " ".join(passage.bare[start : start + 4])) for start in starts)
    matches = ((start, _ILLUSTRATED_LETTER.match(phrase)) for start, phrase in phrases)
    return any(match and at <= start + match[0].count(" ") for start, match in matches)


def _misheard_between(passage: Passage, found: Sequence[Finding], cues: Cues) -> Iterator[Finding]:
    """Find the word or two that part masked digits within a sentence: "five bun one"."""
    for first, second in pairwise(found):
        last, following = first.words[-1], second.words[0]
        between = range(last + 1, following)
        is_inside = passage.words[last].sentence == passage.words[following].sentence
        if is_inside and len(between) <= _MAX_MISHEARD_WORDS and not cues.ending_in(between):
            yield Finding(first.entity, [at for at in between if passage.bare[at] not in _REMARKS])


def _garbled_sentences(passage: Passage, found: Sequence[Finding], cues: Cues) -> Iterator[Finding]:
    """Find a sentence of nothing but garbled words, right before or after masked digits."""
    words = passage.words
    for finding in found:
        for edge, step in ((finding.words[0], -1), (finding.words[-1], 1)):
            if not 0 <= (at := edge + step) < len(words) or words[at].party != words[edge].party:
                continue
            sentence = [at, *islice(_rest_of_sentence(passage, at, step), _MAX_GARBLED_WORDS)]
            is_next = words[at].sentence != words[edge].sentence
            if is_next and all(_is_garbled(passage, each, cues) for each in sentence):
                yield Finding(finding.entity, sentence)


def _lone_months(passage: Passage, cues: Cues) -> Iterator[Finding]:
    """Find an expiry's month that is said apart from its year."""
    for at, word in enumerate(passage.bare):
        is_month = word in MONTH_NUMBERS and (
            word != "may" or passage.words[at].text.endswith((".", ","))
        )
        if is_month and any("card_expiry" in cue.entities for cue in cues.before(at)):
            yield Finding("card_expiry", [at])
