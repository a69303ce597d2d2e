"""Pairs the words between two anchors, where script and recogniser disagree.

Dynamic programming over three states: following the script, skipping written words, and passing
over spoken ones. A skip has a price for where it begins and ends, and none for its length.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Indel

from stenofarm.timebase import to_samples
from stenofarm.transcript.script.heard import Heard
from stenofarm.transcript.script.text import SENTENCE, Script
from stenofarm.transcript.script.words import SIGN

# By the kind of break in the script. Three words in a row that nobody heard make a skip.
_SKIP_EDGE_COST = (2.75, 1.9, 0.9, 0.0)
_DIGRESSION_COST = (3.5, 3.0, 2.5, 2.5)
_MISSED_COST = 2.0
_STRAY_COST = 1.5
_UNLIKE_COST = 1.0
_REGROUPING_COST = 0.75
_NUMBER_SCORE = 0.5
_NUMBER_WORD_COST = 0.1
_MOST_LETTERS = 10
_MOST_PIECES = 4
# The letters by which words that were split or joined may outgrow the one word opposite.
_SPARE_LETTERS = 3
_LONG_PAUSE = to_samples(1)

_FOLLOWING, _SKIPPING, _DIGRESSING = range(3)


class Match(NamedTuple):
    """Written words, and the heard words that stand for them: none, if they were missed."""

    rows: range
    columns: range
    is_exact: bool = False


def likeness(written: str, said: str) -> float:
    return Indel.normalized_similarity(written, said)


def pair_words(
    script: Script, heard: Heard, rows: Sequence[int], columns: Sequence[int], strictness: float
) -> list[Match]:
    """`rows` and `columns` may leave out their middles, which then match nothing.

    `strictness` multiplies the cost of pairing words that are not alike.
    """
    written = [script.spelling(row) for row in rows]
    said = [heard.spelling(column) for column in columns]
    edges = [*rows, rows[-1] + 1]
    breaks = [script.breaks[edge] for edge in edges]
    row_reach = _reaches([script.breaks[row + 1] >= SENTENCE for row in rows], rows)
    pauses = [heard.between(column + 1, column + 1).length >= _LONG_PAUSE for column in columns]
    column_reach = _reaches(pauses, columns)
    row_hole, column_hole = _hole(rows), _hole(columns)

    width = len(said) + 1
    scores = [-math.inf] * (3 * width * len(edges))
    origins = [0] * len(scores)
    scores[0] = 0.0

    def offer(state: int, score: float, origin: int) -> None:
        if score > scores[state]:
            scores[state], origins[state] = score, origin

    for i, kind in enumerate(breaks):
        edge_cost = _SKIP_EDGE_COST[kind]
        for j in range(width):
            here = 3 * (i * width + j)
            skipping, digressing = here + _SKIPPING, here + _DIGRESSING
            offer(digressing, scores[skipping] - edge_cost - _DIGRESSION_COST[kind], skipping)
            offer(here, scores[skipping] - edge_cost, skipping)
            offer(here, scores[digressing], digressing)
            score = scores[here]
            if j < len(said):
                offer(digressing + 3, scores[digressing], digressing)
                offer(digressing + 3, score - _DIGRESSION_COST[kind], here)
                if j != column_hole:
                    offer(here + 3, score - _STRAY_COST, here)
            if i < len(written):
                offer(skipping + 3 * width, scores[skipping], skipping)
                offer(skipping + 3 * width, score - edge_cost, here)
                if i == row_hole:
                    continue
                offer(here + 3 * width, score - _MISSED_COST, here)
                if j < len(said) and j != column_hole:
                    # A label is not taken to be said just because something was.
                    doubt = strictness + script.is_aside[rows[i]]
                    ahead = written[i : i + row_reach[i]], said[j : j + column_reach[j]]
                    for down, across, gain in _pairings(*ahead):
                        gain *= doubt if gain < 0 else 1
                        offer(here + 3 * (down * width + across), score + gain, here)

    matches = []
    state = len(scores) - 3
    while state:
        origin = origins[state]
        (i, j), (next_i, next_j) = divmod(origin // 3, width), divmod(state // 3, width)
        if state % 3 == origin % 3 == _FOLLOWING and next_i > i:
            column = columns[j] if j < len(said) else columns[-1] + 1 if columns else 0
            is_exact = written[i:next_i] == said[j:next_j]
            its_rows = range(rows[i], rows[i] + next_i - i)
            matches.append(Match(its_rows, range(column, column + next_j - j), is_exact))
        state = origin
    return matches[::-1]


def _pairings(written: list[str], said: list[str]) -> Iterator[tuple[int, int, float]]:
    """Give the ways to pair the first words: how many of each, and the score."""
    yield 1, 1, _score(written[0], said[0])
    if written[0] != said[0]:
        for count, score in _groupings(written[0], said):
            yield 1, count, score
        for count, score in _groupings(said[0], written):
            yield count, 1, score


def _groupings(word: str, others: list[str]) -> Iterator[tuple[int, float]]:
    digits = 0 if word.isalpha() else sum(map(str.isdigit, word))
    # In any language a digit takes up to two words, and a sign or a unit two more.
    for count, other in enumerate(others[: 2 * digits + 2] if digits else (), 1):
        if not other.isalpha():
            break
        yield count, _NUMBER_SCORE - _NUMBER_WORD_COST * abs(count - digits)
    if word == others[0] + SIGN and "".join(others[1:2]).isalpha():
        yield 2, len(word)
    joined = others[0]
    for count, other in enumerate(others[1:_MOST_PIECES], 2):
        joined += other
        if other == word or len(joined) > len(word) + _SPARE_LETTERS:
            break
        yield count, _score(word, joined) - _REGROUPING_COST * (count - 1)


def _score(written: str, said: str) -> float:
    letters = min((len(written) + len(said)) / 2, _MOST_LETTERS)
    return max(letters * (2 * likeness(written, said) - 1), -_UNLIKE_COST)


def _hole(places: Sequence[int]) -> int:
    """Give the index of the word that stands for a middle that was left out, or else -1."""
    return next((k for k in range(len(places) - 1) if places[k + 1] != places[k] + 1), -1)


def _reaches(ends: list[bool], places: Sequence[int]) -> list[int]:
    """Give how many words from each on may be taken as one."""
    hole, reaches = _hole(places), [1] * len(ends)
    for index in range(len(ends) - 2, -1, -1):
        if not ends[index] and index + 1 != hole:
            reaches[index] += reaches[index + 1]
    return reaches
