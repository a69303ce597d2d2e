"""Decides which heard words stand for which written ones. The rest are left out on both sides."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from stenofarm.transcript.script.anchors import Run, find_anchors
from stenofarm.transcript.script.heard import Heard
from stenofarm.transcript.script.stretch import Match, likeness, pair_words
from stenofarm.transcript.script.text import Script

# In written times heard words. A small stretch is searched word by word. Any other is searched for
# anchors again, which can be shorter there. Without any, only the ends of a large one are searched.
_SMALL_AREA = 40 * 40
_LARGE_AREA = 120 * 120
_SEARCHES = 2
_END_WORDS = 14
# A run of fewer letters may be chance, unless the words around it agree in number.
_SURE_LETTERS = 14
_NEAR_WORDS = 5
_SLIP_WORDS = 2
# What it takes to believe in a few words beside other speech: if the script differs there too,
# and if it does not.
_ISLAND_LETTERS = 12
_STRAY_ISLAND_LETTERS = 1.5
_NUMBER_LETTERS = 0.25
_SHARE_OF_SCRIPT = 0.75
# Wrong and right words to start from, as a short recording says little of its recogniser.
_PRESUMED_WORDS = (10, 20)
_MOST_STRICTNESS = 1.8


def match_words(script: Script, heard: Heard) -> Iterator[Match]:
    if not heard or not script:
        return iter(())
    rows, columns = range(len(script)), range(len(heard))
    runs = find_anchors(script, heard, rows, columns)
    search = _Search(script, heard, _strictness(runs))
    return _without_islands(search.around(runs, rows, columns, _SEARCHES), script, heard)


@dataclass(frozen=True)
class _Search:
    script: Script
    heard: Heard
    strictness: float

    def around(
        self, runs: list[Run], rows: range, columns: range, searches: int
    ) -> Iterator[Match]:
        """Give the sure runs, and what lies between them after at most `searches` more."""
        runs = _sure(runs, self.script, rows, columns)
        row, column = rows.start, columns.start
        for run in [*runs, Run(rows.stop, columns.stop, 0)]:
            if row < run.script:
                between = range(row, run.script), range(column, run.heard)
                yield from self._within(*between, searches if runs else 0)
            row, column = run.script + run.size, run.heard + run.size
            if run.size:
                yield Match(range(run.script, row), range(run.heard, column), is_exact=True)

    def _within(self, rows: range, columns: range, searches: int) -> Iterable[Match]:
        script, heard = self.script, self.heard
        if not columns:
            missed = pair_words(script, heard, _ends(rows), (), self.strictness)
            return [match._replace(columns=columns) for match in missed]
        if len(rows) == len(columns) == 1 and not script.is_aside[rows[0]]:
            return [Match(rows, columns, script.numbers[rows[0]] == heard.numbers[columns[0]])]
        if len(rows) * len(columns) <= (_SMALL_AREA if searches else _LARGE_AREA):
            return pair_words(script, heard, rows, columns, self.strictness)
        if searches:
            runs = find_anchors(script, heard, rows, columns)
            return self.around(runs, rows, columns, searches - 1)
        return pair_words(script, heard, _ends(rows), _ends(columns), self.strictness)


def _strictness(runs: list[Run]) -> float:
    """A recogniser that gets few words wrong seldom gets several wrong in a row."""
    wrong, right = _PRESUMED_WORDS
    for before, run in pairwise(runs):
        right += run.size
        if (between := run.script - before.script - before.size) <= 2 * _NEAR_WORDS:
            wrong += between
    return min(-math.log(wrong / (wrong + right)), _MOST_STRICTNESS)


def _ends(places: range) -> Sequence[int]:
    if len(places) <= 2 * _END_WORDS:
        return places
    return [*places[:_END_WORDS], *places[-_END_WORDS:]]


def _sure(runs: list[Run], script: Script, rows: range, columns: range) -> list[Run]:
    bounded = [Run(rows.start, columns.start, 0), *runs, Run(rows.stop, columns.stop, 0)]
    enough, kept = _enough(_SURE_LETTERS, script), []
    for before, run, after in zip(bounded, runs, bounded[2:], strict=False):
        spaces = [
            (second.script - first.script - first.size, second.heard - first.heard - first.size)
            for first, second in ((before, run), (run, after))
        ]
        is_in_line = all(abs(written - said) <= _SLIP_WORDS for written, said in spaces)
        is_near = min(map(max, spaces)) <= _NEAR_WORDS
        letters = script.letters(run.script, run.script + run.size)
        if (is_in_line and is_near) or letters >= enough:
            kept.append(run)
    return kept


def _enough(letters: int, script: Script) -> float:
    """A script may be too short to have that many."""
    return min(letters, _SHARE_OF_SCRIPT * script.letters(0, 2 * letters))


def _without_islands(matches: Iterable[Match], script: Script, heard: Heard) -> Iterator[Match]:
    """Drop what little agrees by chance in speech that is not the script's."""
    enough = _enough(_ISLAND_LETTERS, script)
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
            evidence += _evidence(match, script, heard)
        if evidence >= enough:
            yield from held
            held = []
    if column + _SLIP_WORDS < len(heard):
        has_skip = row < len(script) or (held and held[0].rows.start > before)
        needed = max(needed, enough if has_skip else _STRAY_ISLAND_LETTERS)
    if evidence and evidence >= needed:
        yield from held


def _evidence(match: Match, script: Script, heard: Heard) -> float:
    written = "".join(script.spellings(match.rows.start, match.rows.stop))
    said = "".join(heard.spellings(match.columns.start, match.columns.stop))
    if said and written.isalpha() != said.isalpha():
        return _NUMBER_LETTERS
    return max(2 * likeness(written, said) - 1, 0) * len(written)
