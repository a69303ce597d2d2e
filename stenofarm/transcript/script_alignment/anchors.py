"""Finds anchors: the best chain of exact matches between a script and the recognised words.

This is seed-and-chain alignment. An anchor scores a point for each letter. Going from one to the
next costs more the more words lie between them, up to the price of a jump, which pays for a skip of
any length. Each recognised n-gram is tried at a few places only, so the work grows with the length
and not with its square.
"""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from stenofarm.timebase import to_samples
from stenofarm.transcript.script_alignment.words import SENTENCE, RecognisedWords, Script

_SUBSTITUTION_COST = 0.5
_INDEL_COST = 1.5
# Readers skip and retake whole sentences, as a rule. Fewer words are the recogniser's slip.
_MID_SENTENCE_COST = 6
_SLIP = 2
# Unrelated texts share a run of about this many letters for each doubling of their area.
_JUMP_PER_BIT = 1.3
# A short script must be able to pay for the jump to it, even if partly misrecognised.
_JUMP_SHARE_OF_SCRIPT = 0.5
_MAX_ANCHOR_WORDS = 24
_ANCHORS_PER_SEED = 4
_RECENT_ANCHORS = 8
_USUAL_WORD = to_samples(0.35)

# An n-gram that the script has more often than this says little about where the reader is.
_RARE = 4
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(slots=True)
class Anchor:
    """An exact match: `size` words from the index `script` on, and from `recognised` on."""

    script: int
    recognised: int
    size: int
    score: float = 0.0
    before: "Anchor | None" = None


def find_anchors(
    script: Script, recognised: RecognisedWords, rows: range, columns: range
) -> list[Anchor]:
    """Return ordered, disjoint anchors among the script's `rows` and the recognised `columns`."""
    chain = _Chain(script, recognised, rows, columns)
    written, spoken = (
        script.ids[rows.start : rows.stop],
        recognised.ids[columns.start : columns.stop],
    )
    # Pairs survive many errors, and longer phrases are rare even in a text of few words.
    bigrams, four_grams = _NgramIndex(written, spoken, 2), _NgramIndex(written, spoken, 4)
    column = 0
    while column < len(spoken):
        if not bigrams.occurs(column):
            column += 1
            continue
        expected = [row - rows.start for row in chain.expected(columns.start + column)]
        places = {*bigrams.places(column, expected), *four_grams.places(column, expected)}
        column += chain.extend([rows.start + row for row in places], columns.start + column)
    return chain.best()


class _Chain:
    """The best-scoring chains of the anchors that have been tried so far."""

    def __init__(
        self, script: Script, recognised: RecognisedWords, rows: range, columns: range
    ) -> None:
        self._script, self._recognised, self._rows, self._columns = (
            script,
            recognised,
            rows,
            columns,
        )
        self._jump = _JUMP_PER_BIT * math.log2(len(rows) * len(columns) + 1)
        if len(rows) == len(script):
            self._jump = min(self._jump, _JUMP_SHARE_OF_SCRIPT * script.letters(0, len(script)))
        origin = Anchor(rows.start, columns.start, 0)
        self._recent = deque([origin], _RECENT_ANCHORS)
        # For each place in the script, the best chain that ends by there. Scores rise with places.
        self._ends, self._leaders = [rows.start], [origin]
        lost = recognised.lost_spans_in(recognised.between(columns.start, columns.stop))
        self._lost_before = [recognised.first_after(span.start) for span in lost]
        self._lost_samples = list(accumulate((span.length for span in lost), initial=0))

    def expected(self, column: int) -> set[int]:
        """Return the places in the script to which the reader may have got."""
        return {
            anchor.script + anchor.size + ahead
            for anchor in (self._leaders[-1], self._recent[-1])
            for since in [anchor.recognised + anchor.size]
            for ahead in (0, column - since + self._lost_words(since, column))
        }

    def extend(self, rows: list[int], column: int) -> int:
        """Try the words from `column` on at each of `rows`. Return how many that consumed."""
        sizes = [self._match_length(row, column) for row in rows]
        longest = max(sizes)
        anchors = []
        for row, size in zip(rows, sizes, strict=True):
            anchor, is_near = self._link(Anchor(row, column, size), only_near=size < longest)
            if size and (is_near or size == longest):
                anchor.score += self._script.letters(row, row + size)
                anchors.append(anchor)
        # Where the text repeats itself, the earliest place wins.
        anchors.sort(key=lambda anchor: (anchor.score, -anchor.script))
        for anchor in anchors[-_ANCHORS_PER_SEED:]:
            self._add(anchor)
        return max(anchors[-1].size if anchors else 1, 1)

    def best(self) -> list[Anchor]:
        anchor = self._link(Anchor(self._rows.stop, self._columns.stop, 0))[0].before
        anchors: list[Anchor] = []
        row, column = self._rows.stop, self._columns.stop
        while anchor:
            if (size := min(anchor.size, row - anchor.script, column - anchor.recognised)) > 0:
                anchors.append(Anchor(anchor.script, anchor.recognised, size))
                row, column = anchor.script, anchor.recognised
            anchor = anchor.before
        return anchors[::-1]

    def _match_length(self, row: int, column: int) -> int:
        """Count the equal words, up to the sentence's end, where a skip or a retake may begin."""
        written, spoken, breaks = self._script.ids, self._recognised.ids, self._script.breaks
        most = min(_MAX_ANCHOR_WORDS, self._rows.stop - row, self._columns.stop - column)
        size = 0
        while size < most and written[row + size] == spoken[column + size]:
            size += 1
            if breaks[row + size] >= SENTENCE:
                break
        return size

    def _link(self, anchor: Anchor, *, only_near: bool = False) -> tuple[Anchor, bool]:
        """Link `anchor` to its best predecessor. Also return whether that took no jump."""
        leader = self._leaders[bisect_right(self._ends, anchor.script) - 1]
        anchor.before, anchor.score, is_near = leader, -math.inf, False
        for before in (leader, *self._recent):
            # Later anchors come last and win a tie, so that the last take is the one that counts.
            if before.script <= anchor.script and before.score >= anchor.score:
                cost = self._cost(before, anchor)
                if before.score - cost >= anchor.score and not (only_near and cost >= self._jump):
                    anchor.before, anchor.score, is_near = (
                        before,
                        before.score - cost,
                        cost < self._jump,
                    )
        return anchor, is_near

    def _cost(self, before: Anchor, anchor: Anchor) -> float:
        row, column = before.script + before.size, before.recognised + before.size
        written, spoken = anchor.script - row, anchor.recognised - column
        cost = 0.0
        if (overlap := -min(written, spoken)) > 0:
            cost = self._script.letters(row - overlap, row)
            row, written, spoken = row - overlap, written + overlap, spoken + overlap
        if self._lost_before:
            spoken += self._lost_words(column, anchor.recognised)
        unpaired = abs(written - spoken)
        cost += min(_SUBSTITUTION_COST * min(written, spoken) + _INDEL_COST * unpaired, self._jump)
        if unpaired > _SLIP and not (
            self._ends_sentence(row) and self._ends_sentence(anchor.script)
        ):
            cost += min(_MID_SENTENCE_COST, self._jump / 2)
        return cost

    def _ends_sentence(self, row: int) -> bool:
        """Return whether one ends at `row` or near it, as the words there may have been
        misrecognised.
        """
        return max(self._script.breaks[max(row - _SLIP, 0) : row + _SLIP + 1]) >= SENTENCE

    def _lost_words(self, start: int, stop: int) -> int:
        """Return how many words would fill the unrecognised time between two recognised words."""
        first, last = bisect_left(self._lost_before, start), bisect_right(self._lost_before, stop)
        return max(self._lost_samples[last] - self._lost_samples[first], 0) // _USUAL_WORD

    def _add(self, anchor: Anchor) -> None:
        self._recent.append(anchor)
        end = anchor.script + anchor.size
        place = bisect_right(self._ends, end)
        if self._leaders[place - 1].score > anchor.score:
            return
        stop = place
        while stop < len(self._ends) and self._leaders[stop].score <= anchor.score:
            stop += 1
        place -= self._ends[place - 1] == end
        self._ends[place:stop], self._leaders[place:stop] = [end], [anchor]


class _NgramIndex:
    """Looks up where the script has each recognised n-gram of `size` words.

    Places are counted from the start of the given words.
    """

    def __init__(self, script: Sequence[int], recognised: Sequence[int], size: int) -> None:
        written, spoken = _ngram_hashes(script, size), _ngram_hashes(recognised, size)
        order = np.argsort(written, kind="stable")
        written = written[order]
        bounds = np.zeros((2, len(recognised)), np.int32)
        bounds[0, : len(spoken)] = written.searchsorted(spoken, "left")
        bounds[1, : len(spoken)] = written.searchsorted(spoken, "right")
        # Views give Python's own integers, which are quicker to work with than NumPy's.
        self._places = order.astype(np.int32).data
        self._first, self._stop = bounds[0].data, bounds[1].data

    def occurs(self, recognised: int) -> bool:
        return bool(self._first[recognised] < self._stop[recognised])

    def places(self, recognised: int, expected: Sequence[int]) -> list[int]:
        """Return all the places of a rare phrase, and of others those around each `expected`."""
        first, stop = self._first[recognised], self._stop[recognised]
        if stop - first <= _RARE:
            return list(self._places[first:stop])
        found: list[int] = []
        for place in expected:
            following = bisect_left(self._places, place, first, stop)
            found += self._places[max(following - 1, first) : min(following + 1, stop)]
        return found


def _ngram_hashes(ids: Sequence[int], size: int) -> NDArray[np.uint64]:
    words = np.asarray(ids).astype(np.uint64)
    count = max(len(words) - size + 1, 0)
    hashes = np.zeros(count, np.uint64)
    for offset in range(size):
        hashes = hashes * _HASH_MULTIPLIER + words[offset : offset + count]
    return hashes
