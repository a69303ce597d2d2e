"""What it costs the reader if a line or a cue ends before a piece."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from stenofarm.text.unicode import display_width, has_clause_mark, has_sentence_mark, normalise_word
from stenofarm.transcript.abbreviations import binding
from stenofarm.transcript.subtitles.grammar import CHINESE_TRAILING, LittleWords, little_words
from stenofarm.transcript.subtitles.phrases import phrase_starts
from stenofarm.transcript.subtitles.pieces import Piece

AT_SENTENCE = 0.0
_AT_CLAUSE = 1.0
_BEFORE_CONJUNCTION = 2.5
_BEFORE_PREPOSITION = 4.0
_BETWEEN_WORDS = 6.0
_IN_NAME_OR_QUANTITY = 11.0
_AFTER_LITTLE_WORD = 14.0
_BETWEEN_WORDS_OF_PHRASE = 18.0
_AFTER_ABBREVIATION = 26.0
IN_PHRASE = 30.0
# Added for a break that leaves no more than this many columns of a clause on one side.
_STRANDING, _STRANDED_COLUMNS = 4.0, 10
# A pause of this length makes a break between words as good as one at a clause.
_CLAUSE_PAUSE_MS = 500


def break_costs(pieces: Sequence[Piece], text: str, language: str) -> list[float]:
    """Give a cost for each piece of a sentence."""
    phrases = None if text.isascii() else phrase_starts(text, language)
    starts = [
        index
        for index, piece in enumerate(pieces)
        if not index or phrases is None or _starts_phrase(pieces[index - 1], piece, phrases)
    ]
    words = [
        "".join([piece.text for piece in pieces[first:last]])
        for first, last in pairwise([*starts, len(pieces)])
    ]
    little = little_words(language)
    costs = [AT_SENTENCE, *(_in_phrase(*pair) for pair in pairwise(pieces))]
    bound = {
        number
        for number, (before, after) in enumerate(pairwise(words), 1)
        if before[-1] == "."
        and binding(words[number - 2] if number > 1 else "", before, after, language)
    }
    near_clause = _near_clause(words, bound)
    for number, (before, after) in enumerate(pairwise(words), 1):
        index = starts[number]
        # Where words have no spaces between them, a space is punctuation.
        is_set_off = phrases is not None and pieces[index].spaced and not _has_latin(before, after)
        cost = _AT_CLAUSE if is_set_off else _between(before, after, little, language)
        if number in bound:
            # A unit may end a clause, as "20 kr." does.
            is_unit = number > 1 and words[number - 2][-1].isdigit() and before[0].isalpha()
            cost = _BETWEEN_WORDS if is_unit else _AFTER_ABBREVIATION
        cost += _STRANDING * (cost > _AT_CLAUSE and number in near_clause)
        pause = min(max(pieces[index].start - pieces[index - 1].end, 0) / _CLAUSE_PAUSE_MS, 1)
        costs[index] = max(cost - pause * (_BETWEEN_WORDS - _AT_CLAUSE), _AT_CLAUSE - pause / 2)
    return costs


def _near_clause(words: Sequence[str], bound: set[int]) -> set[int]:
    """Give the numbers of the words that start just before or after a clause does.

    The `bound` ones follow an abbreviation or an ordinal, whose full stop ends no clause.
    """
    columns = [0, *accumulate(display_width(word) + word.isascii() for word in words)]
    near: set[int] = set()
    for number, column in enumerate(columns[1:-1], 1):
        if _is_marked(words[number - 1]) and number not in bound:
            first = bisect_left(columns, column - _STRANDED_COLUMNS)
            near.update(range(first, bisect_right(columns, column + _STRANDED_COLUMNS)))
    return near


def _in_phrase(before: Piece, piece: Piece) -> float:
    """A Japanese word ends in hiragana, and the next mostly starts in another script."""
    ends_word = "ぁ" <= before.text[-1] <= "ゖ" < piece.text[0]
    return _BETWEEN_WORDS_OF_PHRASE if ends_word else IN_PHRASE


def _starts_phrase(before: Piece, piece: Piece, phrases: set[int]) -> bool:
    return piece.spaced or piece.offset in phrases or _is_marked(before.text)


def _has_latin(before: str, after: str) -> bool:
    return any(character.isascii() and character.isalnum() for character in (before[-1], after[0]))


def _is_marked(word: str) -> bool:
    return not word[-1].isalnum() and (has_clause_mark(word) or has_sentence_mark(word))


def _between(before: str, after: str, little: LittleWords, language: str) -> float:
    left, right = _plain(before), _plain(after)
    if _is_marked(before):
        return _AT_CLAUSE
    if left in little or (right in CHINESE_TRAILING and language != "ja"):
        return _AFTER_LITTLE_WORD
    if right in little.conjunctions:
        return _BEFORE_CONJUNCTION
    if right in little.prepositions:
        # What "of" joins is one thing.
        return _BETWEEN_WORDS if right == "of" else _BEFORE_PREPOSITION
    is_name = before.istitle() and after.istitle()
    return _IN_NAME_OR_QUANTITY if is_name or before[-1].isdigit() else _BETWEEN_WORDS


def _plain(word: str) -> str:
    return word.lower() if word.isalpha() else normalise_word(word)
