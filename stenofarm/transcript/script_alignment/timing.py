"""Gives a script's words their times: copied from recognised words, or estimated between them."""

import math
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, pairwise

from stenofarm.timebase import Span, to_samples, union
from stenofarm.transcript.chunks import TimelineWord
from stenofarm.transcript.script_alignment.matching import Match, similarity
from stenofarm.transcript.script_alignment.words import CLAUSE, RecognisedWords, Script

UNTIMED, RECOGNISED, ESTIMATED = range(3)

# The time that a letter takes: as a rule, at the quickest and at the slowest.
_USUAL_LETTER = to_samples(0.07)
_QUICK_LETTER = to_samples(0.03)
_SLOW_LETTER = to_samples(0.15)
_LETTERS_PER_DIGIT = 5
_SHORTEST_WORD = to_samples(0.06)
# No word is stretched over a pause of this length.
_PAUSE = to_samples(0.5)
# Of a word that is matched only for its place among others.
_LEAST_CONFIDENCE = 0.05


class ScriptTiming:
    """The times of the written words, as arrays. Words must be timed in order."""

    def __init__(self, script: Script, recognised: RecognisedWords) -> None:
        self._script, self._recognised = script, recognised
        self.kinds = bytearray(len(script))
        self.starts, self.ends = array("q", [0]) * len(script), array("q", [0]) * len(script)
        self.logprobs = array("f", [math.log(_LEAST_CONFIDENCE)]) * len(script)
        # The recognised word that is nearest.
        self.columns = array("i", [0]) * len(script)

    def rows(self) -> Iterator[int]:
        """Yield the words that have times."""
        return compress(range(len(self._script)), self.kinds)

    def words(self) -> Iterator[TimelineWord]:
        for row in self.rows():
            yield TimelineWord(
                text=self._script.text(row, row + 1),
                start=self.starts[row],
                end=self.ends[row],
                logprob=self.logprobs[row],
                token_count=1,
                source=self._recognised.source(self.columns[row]),
                estimated=self.kinds[row] == ESTIMATED,
            )

    def time_from_recognised(self, match: Match) -> None:
        """Copy the times of an exact match, or spread the words over those of an inexact one."""
        recognised, (rows, columns, is_exact) = self._recognised, match
        these, those = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
        if is_exact:
            self.kinds[these] = bytes([RECOGNISED]) * len(rows)
            self.starts[these], self.ends[these] = recognised.starts[those], recognised.ends[those]
            self.logprobs[these], self.columns[these] = (
                recognised.logprobs[those],
                array("i", columns),
            )
            return
        spans = union(map(Span, recognised.starts[those], recognised.ends[those]), bridge=_PAUSE)
        self._spread(
            rows, spans or [recognised.between(columns.start, columns.stop)], columns.start
        )
        agreement = similarity(
            "".join(self._script.spellings(rows.start, rows.stop)),
            "".join(recognised.spellings(columns.start, columns.stop)),
        )
        confidence = agreement * math.exp(min(*recognised.logprobs[those], 0))
        for row in rows:
            self.logprobs[row] = math.log(max(confidence, _LEAST_CONFIDENCE))

    def time_in_pause(self, rows: range, column: int) -> None:
        """Time words that the recogniser missed before `column`, on the side of their sentence."""
        free = self._recognised.between(column, column)
        length = min(_USUAL_LETTER * sum(self._weights(rows)), free.length)
        length = max(length, _SHORTEST_WORD * len(rows))
        if self._belongs_to_next(rows) and column < len(self._recognised):
            start = max(free.end - length, free.start)
        else:
            start = min(free.start, free.end - length)
            if rows.start and self.kinds[rows.start - 1] and start < free.start:
                before = rows.start - 1
                start = max(start, (self.starts[before] + self.ends[before]) // 2)
                self.ends[before] = min(self.ends[before], start)
                length = free.end - start
        start = max(start, self._recognised.part.start)
        self._spread(rows, [Span(start, start + length)], column)

    def time_in_lost_spans(self, rows: range, lost: Sequence[Span], column: int) -> bool:
        """Spread words over time in which anything may have been said. Return whether they fit."""
        letters, room = sum(self._weights(rows)), sum(span.length for span in lost)
        if room < _QUICK_LETTER * letters:
            return False
        if room > _SLOW_LETTER * letters:
            longest = max(lost, key=lambda span: span.length)
            length = min(longest.length, _SLOW_LETTER * letters)
            is_late = self._belongs_to_next(rows) or not rows.start
            start = longest.end - length if is_late else longest.start
            lost = [Span(start, start + length)] if 2 * longest.length > room else lost
        self._spread(rows, union(lost, bridge=0), column)
        return True

    def _belongs_to_next(self, rows: range) -> bool:
        """Return whether the words belong with what follows rather than with what went before."""
        breaks = self._script.breaks
        return breaks[rows.start] >= CLAUSE and breaks[rows.start] > breaks[rows.stop]

    def _weights(self, rows: range) -> list[int]:
        return [
            len(spelling) + (_LETTERS_PER_DIGIT - 1) * sum(map(str.isdigit, spelling))
            for spelling in self._script.spellings(rows.start, rows.stop)
        ]

    def _spread(self, rows: range, spans: Sequence[Span], column: int) -> None:
        for row, span in zip(rows, _divide_spans(self._weights(rows), spans), strict=True):
            self.kinds[row], self.starts[row], self.ends[row] = ESTIMATED, span.start, span.end
            self.columns[row] = min(column, len(self._recognised) - 1)


def _divide_spans(weights: list[int], spans: Sequence[Span]) -> Iterator[Span]:
    """Divide the spans' time by weight. A share that straddles spans keeps its longest part."""
    offsets = list(accumulate((span.length for span in spans), initial=0))
    total, index = sum(weights), 0
    edges = (offsets[-1] * weight // total for weight in accumulate(weights, initial=0))
    for start, end in pairwise(edges):
        parts = []
        while True:
            shift = spans[index].start - offsets[index]
            low, high = max(start, offsets[index]), min(end, offsets[index + 1])
            parts.append(Span(low + shift, high + shift))
            if end <= offsets[index + 1]:
                break
            index += 1
        yield max(parts, key=lambda part: part.length)
