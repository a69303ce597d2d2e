"""Matches a script's words with the recognised words that stand for them.

Anchors are fixed first. The stretches between them are searched for anchors again, or aligned word
by word. What stays unmatched is unspoken on one side, and unscripted on the other.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel

from stenofarm.timebase import to_samples
from stenofarm.transcript.script_alignment.anchors import Anchor, find_anchors
from stenofarm.transcript.script_alignment.words import SENTENCE, SIGN, RecognisedWords, Script

# In rows times columns. A small stretch is aligned word by word. Any other is searched for
# anchors again, which can be shorter there. Without any, only the ends of a large one are aligned.
_SMALL_AREA = 40 * 40
_LARGE_AREA = 120 * 120
_SEARCHES = 2
_END_WORDS = 14
# An anchor of fewer letters may be chance, unless the words around it agree in number.
_SURE_LETTERS = 14
_NEAR_WORDS = 5
_SLIP_WORDS = 2
# What it takes to accept a few words beside other speech: if the script differs there too,
# and if it does not.
_ISLAND_LETTERS = 12
_STRAY_ISLAND_LETTERS = 1.5
_NUMBER_LETTERS = 0.25
_SHARE_OF_SCRIPT = 0.75
# Wrong and right words to start from, as a short recording says little of its recogniser.
_PRESUMED_WORDS = (10, 20)
_MOST_STRICTNESS = 1.8

# By the kind of break in the script. Three words in a row that were not recognised make a skip.
_SKIP_EDGE_COST = (2.75, 1.9, 0.9, 0.0)
_DIGRESSION_COST = (3.5, 3.0, 2.5, 2.5)
_DELETION_COST = 2.0
_INSERTION_COST = 1.5
_MAX_SUBSTITUTION_COST = 1.0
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
    """Written words, and the recognised ones that stand for them: none, if they were missed."""

    rows: range
    columns: range
    is_exact: bool = False


def match_words(script: Script, recognised: RecognisedWords) -> Iterator[Match]:
    """Yield the matches in order."""
    if not recognised or not script:
        return iter(())
    rows, columns = range(len(script)), range(len(recognised))
    anchors = find_anchors(script, recognised, rows, columns)
    search = _RecursiveSearch(script, recognised, _strictness(anchors))
    return _drop_chance_matches(
        search.around(anchors, rows, columns, _SEARCHES), script, recognised
    )


@dataclass(frozen=True)
class _RecursiveSearch:
    script: Script
    recognised: RecognisedWords
    strictness: float

    def around(
        self, anchors: list[Anchor], rows: range, columns: range, searches: int
    ) -> Iterator[Match]:
        """Yield the confident anchors, and what lies between them after at most `searches` more."""
        anchors = _confident_anchors(anchors, self.script, rows, columns)
        row, column = rows.start, columns.start
        for anchor in [*anchors, Anchor(rows.stop, columns.stop, 0)]:
            if row < anchor.script:
                between = range(row, anchor.script), range(column, anchor.recognised)
                yield from self._within(*between, searches if anchors else 0)
            row, column = anchor.script + anchor.size, anchor.recognised + anchor.size
            if anchor.size:
                yield Match(
                    range(anchor.script, row), range(anchor.recognised, column), is_exact=True
                )

    def _within(self, rows: range, columns: range, searches: int) -> Iterable[Match]:
        script, recognised = self.script, self.recognised
        if not columns:
            missed = _align_stretch(script, recognised, _both_ends(rows), (), self.strictness)
            return [match._replace(columns=columns) for match in missed]
        if len(rows) == len(columns) == 1 and not script.is_aside[rows[0]]:
            return [Match(rows, columns, script.ids[rows[0]] == recognised.ids[columns[0]])]
        if len(rows) * len(columns) <= (_SMALL_AREA if searches else _LARGE_AREA):
            return _align_stretch(script, recognised, rows, columns, self.strictness)
        if searches:
            anchors = find_anchors(script, recognised, rows, columns)
            return self.around(anchors, rows, columns, searches - 1)
        return _align_stretch(
            script, recognised, _both_ends(rows), _both_ends(columns), self.strictness
        )


def _strictness(anchors: list[Anchor]) -> float:
    """Return how much a mismatch costs: the negative log of the estimated word error rate.

    A recogniser that gets few words wrong seldom gets several wrong in a row.
    """
    wrong, right = _PRESUMED_WORDS
    for before, anchor in pairwise(anchors):
        right += anchor.size
        if (between := anchor.script - before.script - before.size) <= 2 * _NEAR_WORDS:
            wrong += between
    return min(-math.log(wrong / (wrong + right)), _MOST_STRICTNESS)


def _both_ends(places: range) -> Sequence[int]:
    if len(places) <= 2 * _END_WORDS:
        return places
    return [*places[:_END_WORDS], *places[-_END_WORDS:]]


def _confident_anchors(
    anchors: list[Anchor], script: Script, rows: range, columns: range
) -> list[Anchor]:
    bounded = [Anchor(rows.start, columns.start, 0), *anchors, Anchor(rows.stop, columns.stop, 0)]
    enough, kept = _required_letters(_SURE_LETTERS, script), []
    for before, anchor, after in zip(bounded, anchors, bounded[2:], strict=False):
        spaces = [
            (
                second.script - first.script - first.size,
                second.recognised - first.recognised - first.size,
            )
            for first, second in ((before, anchor), (anchor, after))
        ]
        is_in_line = all(abs(written - spoken) <= _SLIP_WORDS for written, spoken in spaces)
        is_near = min(map(max, spaces)) <= _NEAR_WORDS
        letters = script.letters(anchor.script, anchor.script + anchor.size)
        if (is_in_line and is_near) or letters >= enough:
            kept.append(anchor)
    return kept


def _required_letters(letters: int, script: Script) -> float:
    """Cap a number of letters, as a script may be too short to have that many."""
    return min(letters, _SHARE_OF_SCRIPT * script.letters(0, 2 * letters))


def _drop_chance_matches(
    matches: Iterable[Match], script: Script, recognised: RecognisedWords
) -> Iterator[Match]:
    """Drop the few words that agree by chance (islands) in speech that is not the script's."""
    enough = _required_letters(_ISLAND_LETTERS, script)
    held: list[Match] = []
    evidence, needed, row, column, before = 0.0, 0.0, 0, 0, 0
    for match in matches:
        if match.columns.start > column + _SLIP_WORDS:
            # Where the script is left out too, the two have parted ways.
            after = enough if match.rows.start > row else _STRAY_ISLAND_LETTERS
            if evidence >= max(needed, after):
                yield from held
            held, evidence, needed, before = [], 0.0, after, row
        row, column = match.rows.stop, match.columns.stop
        held.append(match)
        if evidence < enough:
            evidence += _evidence(match, script, recognised)
        if evidence >= enough:
            yield from held
            held = []
    if column + _SLIP_WORDS < len(recognised):
        has_skip = row < len(script) or (held and held[0].rows.start > before)
        needed = max(needed, enough if has_skip else _STRAY_ISLAND_LETTERS)
    if evidence and evidence >= needed:
        yield from held


def _evidence(match: Match, script: Script, recognised: RecognisedWords) -> float:
    written = "".join(script.spellings(match.rows.start, match.rows.stop))
    spoken = "".join(recognised.spellings(match.columns.start, match.columns.stop))
    if spoken and written.isalpha() != spoken.isalpha():
        return _NUMBER_LETTERS
    return max(2 * similarity(written, spoken) - 1, 0) * len(written)


def similarity(written: str, spoken: str) -> float:
    """Return the similarity of two spellings, from 0 to 1, by their indel edit distance."""
    return Indel.normalized_similarity(written, spoken)


def _align_stretch(
    script: Script,
    recognised: RecognisedWords,
    rows: Sequence[int],
    columns: Sequence[int],
    strictness: float,
) -> list[Match]:
    """Align the words between two anchors, where script and recogniser disagree.

    This is edit distance with affine gaps (Gotoh, "An improved algorithm for matching biological
    sequences", 1982), over three states: following the script, skipping written words, and passing
    over spoken ones. A skip has a price for where it begins and ends, and none for its length.

    `rows` and `columns` may leave out their middles, which then match nothing. `strictness`
    multiplies the cost of pairing words that are not alike.
    """
    written = [script.spelling(row) for row in rows]
    spoken = [recognised.spelling(column) for column in columns]
    edges = [*rows, rows[-1] + 1]
    breaks = [script.breaks[edge] for edge in edges]
    row_reach = _max_group_sizes([script.breaks[row + 1] >= SENTENCE for row in rows], rows)
    pauses = [
        recognised.between(column + 1, column + 1).length >= _LONG_PAUSE for column in columns
    ]
    column_reach = _max_group_sizes(pauses, columns)
    row_elision, column_elision = _elision_index(rows), _elision_index(columns)

    width = len(spoken) + 1
    scores = [-math.inf] * (3 * width * len(edges))
    backpointers = [0] * len(scores)
    scores[0] = 0.0

    def relax(state: int, score: float, origin: int) -> None:
        if score > scores[state]:
            scores[state], backpointers[state] = score, origin

    for i, kind in enumerate(breaks):
        edge_cost = _SKIP_EDGE_COST[kind]
        for j in range(width):
            here = 3 * (i * width + j)
            skipping, digressing = here + _SKIPPING, here + _DIGRESSING
            relax(digressing, scores[skipping] - edge_cost - _DIGRESSION_COST[kind], skipping)
            relax(here, scores[skipping] - edge_cost, skipping)
            relax(here, scores[digressing], digressing)
            score = scores[here]
            if j < len(spoken):
                relax(digressing + 3, scores[digressing], digressing)
                relax(digressing + 3, score - _DIGRESSION_COST[kind], here)
                if j != column_elision:
                    relax(here + 3, score - _INSERTION_COST, here)
            if i < len(written):
                relax(skipping + 3 * width, scores[skipping], skipping)
                relax(skipping + 3 * width, score - edge_cost, here)
                if i == row_elision:
                    continue
                relax(here + 3 * width, score - _DELETION_COST, here)
                if j < len(spoken) and j != column_elision:
                    # A label is not taken to be said just because something was.
                    penalty = strictness + script.is_aside[rows[i]]
                    ahead = written[i : i + row_reach[i]], spoken[j : j + column_reach[j]]
                    for down, across, gain in _pairings(*ahead):
                        gain *= penalty if gain < 0 else 1
                        relax(here + 3 * (down * width + across), score + gain, here)

    matches = []
    state = len(scores) - 3
    while state:
        origin = backpointers[state]
        (i, j), (next_i, next_j) = divmod(origin // 3, width), divmod(state // 3, width)
        if state % 3 == origin % 3 == _FOLLOWING and next_i > i:
            column = columns[j] if j < len(spoken) else columns[-1] + 1 if columns else 0
            is_exact = written[i:next_i] == spoken[j:next_j]
            its_rows = range(rows[i], rows[i] + next_i - i)
            matches.append(Match(its_rows, range(column, column + next_j - j), is_exact))
        state = origin
    return matches[::-1]


def _pairings(written: list[str], spoken: list[str]) -> Iterator[tuple[int, int, float]]:
    """Yield the ways to pair the first words: how many of each, and the score."""
    yield 1, 1, _pair_score(written[0], spoken[0])
    if written[0] != spoken[0]:
        for count, score in _groupings(written[0], spoken):
            yield 1, count, score
        for count, score in _groupings(spoken[0], written):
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
        yield count, _pair_score(word, joined) - _REGROUPING_COST * (count - 1)


def _pair_score(written: str, spoken: str) -> float:
    letters = min((len(written) + len(spoken)) / 2, _MOST_LETTERS)
    return max(letters * (2 * similarity(written, spoken) - 1), -_MAX_SUBSTITUTION_COST)


def _elision_index(places: Sequence[int]) -> int:
    """Return the index of the word that stands for a middle that was left out, or else -1."""
    return next((k for k in range(len(places) - 1) if places[k + 1] != places[k] + 1), -1)


def _max_group_sizes(ends: list[bool], places: Sequence[int]) -> list[int]:
    """Return how many words from each on may be taken as one."""
    elision, reaches = _elision_index(places), [1] * len(ends)
    for index in range(len(ends) - 2, -1, -1):
        if not ends[index] and index + 1 != elision:
            reaches[index] += reaches[index + 1]
    return reaches
