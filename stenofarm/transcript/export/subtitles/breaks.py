"""Line-break opportunities: splits a sentence into timed units, and prices a break before each.

Scripts without spaces are divided into phrases by BudouX.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from stenofarm.text.unicode import (
    DIALOGUE_DASH,
    display_width,
    has_clause_mark,
    has_sentence_mark,
    normalise_word,
    starts_word,
)
from stenofarm.timebase import to_ms
from stenofarm.transcript.export.text import plain_line
from stenofarm.transcript.grammar import (
    AUXILIARIES,
    CHINESE_ENCLITICS,
    FunctionWords,
    full_stop_binding,
    function_words,
)
from stenofarm.transcript.types import Segment

if TYPE_CHECKING:
    from budoux import Parser

AT_SENTENCE = 0.0
_AT_CLAUSE = 1.0
_BEFORE_CONJUNCTION = 2.5
_BEFORE_PREPOSITION = 4.0
_BETWEEN_WORDS = 6.0
_IN_NAME_OR_QUANTITY = 11.0
_AFTER_AUXILIARY = 12.0
_AFTER_FUNCTION_WORD = 14.0
_BETWEEN_WORDS_OF_PHRASE = 18.0
_AFTER_ABBREVIATION = 26.0
IN_PHRASE = 30.0
# Added for a break that leaves no more than this many columns of a clause on one side.
_STRANDING, _STRANDED_COLUMNS = 4.0, 10
# A pause of this length makes a break between words as good as one at a clause.
_CLAUSE_PAUSE_MS = 500

# Small kana, and the vowels of Thai and Lao that are written after or before their consonant.
_NEVER_FIRST = frozenset("ぁぃぅぇぉっゃゅょゎゕゖァィゥェォッャュョヮヵヶะาำๅฯະາຳ")
_NEVER_LAST = frozenset("เแโใไເແໂໃໄ¿¡$£€¥￥")
_OPENING = ("Ps", "Pi")
# Marks that some languages set off with a space, as French does.
_LONE_CLOSER = re.compile(r"[.,;:!?…%»”)\]—–-]+(?: |$)")
_LONE_OPENERS = frozenset("«“„([¿¡")
_SPACE = re.compile(" ")

_JAPANESE, _THAI = ("\u3041", "\u30fa"), ("\u0e01", "\u0e5b")
_HAN = ("\u3400", "\u9fff")


@dataclass(slots=True)
class TextUnit:
    """A word or, in a script without spaces, a character. Either comes with its punctuation."""

    text: str
    # Its place in the text that it was cut from, and whether a space comes before it.
    offset: int
    spaced: bool
    start: int
    end: int
    # It has the dash of a line of dialogue.
    starts_line: bool = False


def break_costs(units: Sequence[TextUnit], text: str, language: str) -> list[float]:
    """Return, for each unit of a sentence, what it costs the reader if a line ends before it."""
    phrases = None if text.isascii() else _phrase_starts(text, language)
    starts = [
        index
        for index, unit in enumerate(units)
        if not index or phrases is None or _starts_phrase(units[index - 1], unit, phrases)
    ]
    words = [
        "".join([unit.text for unit in units[first:last]])
        for first, last in pairwise([*starts, len(units)])
    ]
    closed_class = function_words(language)
    costs = [AT_SENTENCE, *(_cost_in_phrase(*pair) for pair in pairwise(units))]
    bound = {
        number
        for number, (before, after) in enumerate(pairwise(words), 1)
        if before[-1] == "."
        and full_stop_binding(words[number - 2] if number > 1 else "", before, after, language)
    }
    near_clause = _words_near_clause_ends(words, bound)
    for number, (before, after) in enumerate(pairwise(words), 1):
        index = starts[number]
        # Where words have no spaces between them, a space is punctuation.
        is_set_off = phrases is not None and units[index].spaced and not _has_latin(before, after)
        cost = (
            _AT_CLAUSE if is_set_off else _cost_between_words(before, after, closed_class, language)
        )
        if number in bound:
            # A unit may end a clause, as "20 kr." does.
            is_unit = number > 1 and words[number - 2][-1].isdigit() and before[0].isalpha()
            cost = _BETWEEN_WORDS if is_unit else _AFTER_ABBREVIATION
        cost += _STRANDING * (cost > _AT_CLAUSE and number in near_clause)
        pause = min(max(units[index].start - units[index - 1].end, 0) / _CLAUSE_PAUSE_MS, 1)
        costs[index] = max(cost - pause * (_BETWEEN_WORDS - _AT_CLAUSE), _AT_CLAUSE - pause / 2)
    return costs


def split_units(segment: Segment, text: str) -> list[TextUnit]:
    """Split a segment into the smallest units that a line may hold, and time them.

    `text` is the segment's, on one line. It decides the words, so that all formats agree.
    """
    words = list(_locate_words(segment, text))
    words = words or [_TimedText(0, len(text), to_ms(segment.start), to_ms(segment.end))]
    units, at, final = list[TextUnit](), 0, len(words) - 1
    for first, following in pairwise([0, *_unit_starts(text), len(text)]):
        unit = text[first:following].rstrip()
        last = first + len(unit)
        while at < final and words[at].last <= first:
            at += 1
        # A typed word may start before the one that it follows, and cues are sorted by start.
        start = max(words[at].time_at(first), units[-1].start if units else 0)
        while at < final and words[at + 1].first < last:
            at += 1
        spaced = text[first - 1 : first] == " "
        units.append(TextUnit(unit, first, spaced, start, max(words[at].time_at(last), start)))
    units[0].starts_line = DIALOGUE_DASH.match(text) is not None
    return units


def _words_near_clause_ends(words: Sequence[str], bound: set[int]) -> set[int]:
    """Return the numbers of the words that start just before or after a clause does.

    The `bound` ones follow an abbreviation or an ordinal, whose full stop ends no clause.
    """
    columns = [0, *accumulate(display_width(word) + word.isascii() for word in words)]
    near: set[int] = set()
    for number, column in enumerate(columns[1:-1], 1):
        if _is_marked(words[number - 1]) and number not in bound:
            first = bisect_left(columns, column - _STRANDED_COLUMNS)
            near.update(range(first, bisect_right(columns, column + _STRANDED_COLUMNS)))
    return near


def _cost_in_phrase(before: TextUnit, unit: TextUnit) -> float:
    """Price a break inside a phrase. Japanese words tend to end where hiragana does."""
    ends_word = "ぁ" <= before.text[-1] <= "ゖ" < unit.text[0]
    return _BETWEEN_WORDS_OF_PHRASE if ends_word else IN_PHRASE


def _starts_phrase(before: TextUnit, unit: TextUnit, phrases: set[int]) -> bool:
    return unit.spaced or unit.offset in phrases or _is_marked(before.text)


def _has_latin(before: str, after: str) -> bool:
    return any(character.isascii() and character.isalnum() for character in (before[-1], after[0]))


def _is_marked(word: str) -> bool:
    return not word[-1].isalnum() and (has_clause_mark(word) or has_sentence_mark(word))


def _cost_between_words(
    before: str, after: str, closed_class: FunctionWords, language: str
) -> float:
    left, right = _normalised(before), _normalised(after)
    if _is_marked(before):
        return _AT_CLAUSE
    if left in closed_class or (right in CHINESE_ENCLITICS and language != "ja"):
        return _AFTER_FUNCTION_WORD
    if right in closed_class.conjunctions:
        return _BEFORE_CONJUNCTION
    if right in closed_class.prepositions:
        # What "of" joins is one thing.
        return _BETWEEN_WORDS if right == "of" else _BEFORE_PREPOSITION
    if left in AUXILIARIES.get(language, ()):
        return _AFTER_AUXILIARY
    is_name = before.istitle() and after.istitle()
    return _IN_NAME_OR_QUANTITY if is_name or before[-1].isdigit() else _BETWEEN_WORDS


def _normalised(word: str) -> str:
    return word.lower() if word.isalpha() else normalise_word(word)


@dataclass(slots=True)
class _TimedText:
    """Characters that are taken to be spoken at an even pace."""

    first: int
    last: int
    start: int
    end: int

    def time_at(self, offset: int) -> int:
        spoken = min(max(offset, self.first), self.last) - self.first
        return self.start + (self.end - self.start) * spoken // (self.last - self.first)


def _locate_words(segment: Segment, text: str) -> Iterator[_TimedText]:
    cursor = 0
    for word in segment.words:
        spelled = plain_line(word.word)
        if spelled and (found := text.find(spelled, cursor)) >= 0:
            cursor = found + len(spelled)
            yield _TimedText(found, cursor, to_ms(word.start), to_ms(word.end))


def _unit_starts(text: str) -> Iterator[int]:
    if text.isascii():
        return (
            space.end()
            for space in _SPACE.finditer(text)
            if _may_break_at_space(text, space.start())
        )
    return (at for at in range(1, len(text)) if _starts_unit(text, at))


def _may_break_at_space(text: str, space: int) -> bool:
    if space == 1 and DIALOGUE_DASH.match(text):
        return False
    is_after_opener = text[space - 1] in _LONE_OPENERS and text[space - 2 : space - 1] in ("", " ")
    return not is_after_opener and not _LONE_CLOSER.match(text, space + 1)


def _starts_unit(text: str, at: int) -> bool:
    before, character = text[at - 1], text[at]
    if before == " ":
        return _may_break_at_space(text, at - 1)
    if character == " " or character in _NEVER_FIRST or _is_opening_mark(text, at - 1):
        return False
    if _is_opening_mark(text, at):
        return starts_word(before, text[at + 1 : at + 2].strip() or character)
    return starts_word(before, character)


def _is_opening_mark(text: str, at: int) -> bool:
    if not at and DIALOGUE_DASH.match(text):
        return True
    if text[at] == '"':
        return text.count('"', 0, at) % 2 == 0
    return text[at] in _NEVER_LAST or unicodedata.category(text[at]) in _OPENING


def _phrase_starts(text: str, language: str) -> set[int] | None:
    """Return the offsets at which phrases start, or None for a script that BudouX does not know.

    The script outranks `language`, as a sentence may quote another.
    """
    if _has_script(text, _THAI):
        model = "thai"
    elif _has_script(text, _JAPANESE) or (language == "ja" and _has_script(text, _HAN)):
        model = "japanese"
    elif _has_script(text, _HAN):
        model = "traditional_chinese" if _is_traditional(text) else "simplified_chinese"
    else:
        return None
    return set(accumulate(map(len, _budoux_parser(model).parse(text))))


def _has_script(text: str, script: tuple[str, str]) -> bool:
    return any(script[0] <= character <= script[1] for character in text)


def _is_traditional(text: str) -> bool:
    """Guess by encodings: Big5 lacks the simplified characters, and GB 2312 the traditional."""
    return len(text.encode("big5", "ignore")) > len(text.encode("gb2312", "ignore"))


@cache
def _budoux_parser(model: str) -> "Parser":
    import budoux

    parser: Parser = getattr(budoux, f"load_default_{model}_parser")()
    return parser
