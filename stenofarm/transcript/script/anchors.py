"""Finds the reader's way through a script: the best chain of runs that both sides share.

A run earns a point for each letter. Going from one run to the next costs more the more words lie
between them, up to the price of a jump, which pays for a skip of any length. Each phrase that was
heard is tried at a few places only, so the work grows with the length and not with its square.
"""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import dataclass
from itertools import accumulate

from stenofarm.timebase import to_samples
from stenofarm.transcript.script.heard import Heard
from stenofarm.transcript.script.phrases import Phrases
from stenofarm.transcript.script.text import SENTENCE, Script

_MISHEARD_COST = 0.5
_UNPAIRED_COST = 1.5
# Readers skip and retake whole sentences, as a rule. Fewer words are the recogniser's slip.
_MID_SENTENCE_COST = 6
_SLIP = 2
# Unrelated texts share a run of about this many letters for each doubling of their area.
_JUMP_PER_BIT = 1.3
# A short script must be able to pay for the jump to it, even if partly misheard.
_JUMP_SHARE_OF_SCRIPT = 0.5
_LONGEST_RUN = 24
_RUNS_PER_PHRASE = 4
_RECENT_RUNS = 8
_USUAL_WORD = to_samples(0.35)


@dataclass(slots=True)
class Run:
    """`size` words from `script` on are the words from `heard` on."""

    script: int
    heard: int
    size: int
    score: float = 0.0
    before: "Run | None" = None


def find_anchors(script: Script, heard: Heard, rows: range, columns: range) -> list[Run]:
    """Give ordered, separate runs among the script's words `rows` and the heard `columns`."""
    chain = _Chain(script, heard, rows, columns)
    written, said = (
        script.numbers[rows.start : rows.stop],
        heard.numbers[columns.start : columns.stop],
    )
    # Pairs survive many errors, and longer phrases are rare even in a text of few words.
    pairs, fours = Phrases(written, said, 2), Phrases(written, said, 4)
    column = 0
    while column < len(said):
        if not pairs.is_written(column):
            column += 1
            continue
        expected = [row - rows.start for row in chain.expected(columns.start + column)]
        places = {*pairs.places(column, expected), *fours.places(column, expected)}
        column += chain.extend([rows.start + row for row in places], columns.start + column)
    return chain.best()


class _Chain:
    def __init__(self, script: Script, heard: Heard, rows: range, columns: range) -> None:
        self._script, self._heard, self._rows, self._columns = script, heard, rows, columns
        self._jump = _JUMP_PER_BIT * math.log2(len(rows) * len(columns) + 1)
        if len(rows) == len(script):
            self._jump = min(self._jump, _JUMP_SHARE_OF_SCRIPT * script.letters(0, len(script)))
        origin = Run(rows.start, columns.start, 0)
        self._recent = deque([origin], _RECENT_RUNS)
        # For each place in the script, the best chain that ends by there. Scores rise with places.
        self._ends, self._leaders = [rows.start], [origin]
        lost = heard.doubtful_in(heard.between(columns.start, columns.stop))
        self._lost_before = [heard.first_after(span.start) for span in lost]
        self._lost_samples = list(accumulate((span.length for span in lost), initial=0))

    def expected(self, column: int) -> set[int]:
        """Give the places in the script to which the reader may have got."""
        return {
            run.script + run.size + ahead
            for run in (self._leaders[-1], self._recent[-1])
            for since in [run.heard + run.size]
            for ahead in (0, column - since + self._lost(since, column))
        }

    def extend(self, rows: list[int], column: int) -> int:
        """Try the words from `column` on at each of `rows`. Give how many that dealt with."""
        sizes = [self._shared(row, column) for row in rows]
        longest = max(sizes)
        runs = []
        for row, size in zip(rows, sizes, strict=True):
            run, is_near = self._linked(Run(row, column, size), only_near=size < longest)
            if size and (is_near or size == longest):
                run.score += self._script.letters(row, row + size)
                runs.append(run)
        # Where the text repeats itself, the earliest place wins.
        runs.sort(key=lambda run: (run.score, -run.script))
        for run in runs[-_RUNS_PER_PHRASE:]:
            self._add(run)
        return max(runs[-1].size if runs else 1, 1)

    def best(self) -> list[Run]:
        run = self._linked(Run(self._rows.stop, self._columns.stop, 0))[0].before
        runs: list[Run] = []
        row, column = self._rows.stop, self._columns.stop
        while run:
            if (size := min(run.size, row - run.script, column - run.heard)) > 0:
                runs.append(Run(run.script, run.heard, size))
                row, column = run.script, run.heard
            run = run.before
        return runs[::-1]

    def _shared(self, row: int, column: int) -> int:
        """A run ends with its sentence, where a skip or a retake may begin."""
        written, said, breaks = self._script.numbers, self._heard.numbers, self._script.breaks
        most = min(_LONGEST_RUN, self._rows.stop - row, self._columns.stop - column)
        size = 0
        while size < most and written[row + size] == said[column + size]:
            size += 1
            if breaks[row + size] >= SENTENCE:
                break
        return size

    def _linked(self, run: Run, *, only_near: bool = False) -> tuple[Run, bool]:
        """Put `run` after the chain that suits it best, and say if that took no jump."""
        leader = self._leaders[bisect_right(self._ends, run.script) - 1]
        run.before, run.score, is_near = leader, -math.inf, False
        for before in (leader, *self._recent):
            # Later runs come last and win a tie, so that the last take is the one that counts.
            if before.script <= run.script and before.score >= run.score:
                cost = self._cost(before, run)
                if before.score - cost >= run.score and not (only_near and cost >= self._jump):
                    run.before, run.score, is_near = before, before.score - cost, cost < self._jump
        return run, is_near

    def _cost(self, before: Run, run: Run) -> float:
        row, column = before.script + before.size, before.heard + before.size
        written, said = run.script - row, run.heard - column
        cost = 0.0
        if (overlap := -min(written, said)) > 0:
            cost = self._script.letters(row - overlap, row)
            row, written, said = row - overlap, written + overlap, said + overlap
        if self._lost_before:
            said += self._lost(column, run.heard)
        unpaired = abs(written - said)
        cost += min(_MISHEARD_COST * min(written, said) + _UNPAIRED_COST * unpaired, self._jump)
        if unpaired > _SLIP and not (self._ends_sentence(row) and self._ends_sentence(run.script)):
            cost += min(_MID_SENTENCE_COST, self._jump / 2)
        return cost

    def _ends_sentence(self, row: int) -> bool:
        """Say whether one ends at `row` or near it, as the words there may have been misheard."""
        return max(self._script.breaks[max(row - _SLIP, 0) : row + _SLIP + 1]) >= SENTENCE

    def _lost(self, start: int, stop: int) -> int:
        """Give how many words would fill the unrecognised time between two heard words."""
        first, last = bisect_left(self._lost_before, start), bisect_right(self._lost_before, stop)
        return max(self._lost_samples[last] - self._lost_samples[first], 0) // _USUAL_WORD

    def _add(self, run: Run) -> None:
        self._recent.append(run)
        end = run.script + run.size
        place = bisect_right(self._ends, end)
        if self._leaders[place - 1].score > run.score:
            return
        stop = place
        while stop < len(self._ends) and self._leaders[stop].score <= run.score:
            stop += 1
        place -= self._ends[place - 1] == end
        self._ends[place:stop], self._leaders[place:stop] = [end], [run]
