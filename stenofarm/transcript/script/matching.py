"""Decides which heard words stand for which written ones. The rest are left out on both sides."""

from collections.abc import Iterable, Iterator, Sequence

from stenofarm.transcript.script.anchors import Run, find_anchors
from stenofarm.transcript.script.heard import Heard
from stenofarm.transcript.script.stretch import Match, likeness, pair_words
from stenofarm.transcript.script.text import Script

# A stretch up to this many written by heard words is searched whole. A larger one is searched for
# anchors again, which can be shorter there, and failing that at its two ends.
_WHOLE_AREA = 3600
_SEARCHES = 3
_END_WORDS = 14
# A run of fewer letters may be chance, unless the words around it agree in number.
_SURE_LETTERS = 14
_NEAR_WORDS = 5
_SLIP_WORDS = 2
# What it takes to believe in words that have unrelated text on both sides.
_ISLAND_LETTERS = 12


def match_words(script: Script, heard: Heard) -> Iterator[Match]:
    if not heard:
        return iter(())
    matches = _matches(script, heard, range(len(script)), range(len(heard)), _SEARCHES)
    return _without_islands(matches, script, heard)


def _matches(
    script: Script, heard: Heard, rows: range, columns: range, searches: int
) -> Iterator[Match]:
    if not rows:
        return
    if not columns:
        missed = pair_words(script, heard, _ends(rows), ())
        yield from (match._replace(columns=columns) for match in missed)
    elif len(rows) == len(columns) == 1 and not script.is_aside[rows[0]]:
        yield Match(rows, columns, script.numbers[rows[0]] == heard.numbers[columns[0]])
    elif len(rows) * len(columns) <= _WHOLE_AREA and searches < _SEARCHES:
        yield from pair_words(script, heard, rows, columns)
    elif searches:
        row, column = rows.start, columns.start
        runs = _sure(find_anchors(script, heard, rows, columns), script, rows, columns)
        for run in [*runs, Run(rows.stop, columns.stop, 0)]:
            between = range(row, run.script), range(column, run.heard)
            yield from _matches(script, heard, *between, searches - 1 if runs else 0)
            row, column = run.script + run.size, run.heard + run.size
            if run.size:
                yield Match(range(run.script, row), range(run.heard, column), is_exact=True)
    else:
        yield from pair_words(script, heard, _ends(rows), _ends(columns))


def _ends(places: range) -> Sequence[int]:
    if len(places) <= 2 * _END_WORDS:
        return places
    return [*places[:_END_WORDS], *places[-_END_WORDS:]]


def _sure(runs: list[Run], script: Script, rows: range, columns: range) -> list[Run]:
    bounded = [Run(rows.start, columns.start, 0), *runs, Run(rows.stop, columns.stop, 0)]
    kept = []
    for before, run, after in zip(bounded, runs, bounded[2:], strict=False):
        spaces = [
            (second.script - first.script - first.size, second.heard - first.heard - first.size)
            for first, second in ((before, run), (run, after))
        ]
        is_in_line = all(abs(written - said) <= _SLIP_WORDS for written, said in spaces)
        is_near = min(map(max, spaces)) <= _NEAR_WORDS
        letters = script.letters(run.script, run.script + run.size)
        if (is_in_line and is_near) or letters >= _SURE_LETTERS:
            kept.append(run)
    return kept


def _without_islands(matches: Iterable[Match], script: Script, heard: Heard) -> Iterator[Match]:
    """Drop what little agrees by chance between passages that differ on both sides."""
    held: list[Match] = []
    evidence, row, column, is_torn = 0.0, 0, 0, False
    for match in matches:
        if match.rows.start > row and match.columns.start > column + _SLIP_WORDS:
            held, evidence, is_torn = [], 0.0, True
        row, column = match.rows.stop, match.columns.stop
        held.append(match)
        if evidence < _ISLAND_LETTERS:
            evidence += _evidence(match, script, heard)
        if evidence >= _ISLAND_LETTERS:
            yield from held
            held = []
    # A script may be too short to have more evidence than that.
    is_torn = is_torn or (row < len(script) and column + _SLIP_WORDS < len(heard))
    if evidence and not is_torn:
        yield from held


def _evidence(match: Match, script: Script, heard: Heard) -> float:
    written = "".join(script.spellings(match.rows.start, match.rows.stop))
    said = "".join(heard.spellings(match.columns.start, match.columns.stop))
    if said and written.isalpha() != said.isalpha():
        return 1
    return max(2 * likeness(written, said) - 1, 0) * len(written)
