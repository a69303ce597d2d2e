"""A script against a recording: its timed words, and what only one of the two holds."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, groupby
from operator import itemgetter

from stenofarm.timebase import Span, to_samples, to_seconds
from stenofarm.transcript.placed import PlacedWord
from stenofarm.transcript.script.heard import Heard
from stenofarm.transcript.script.matching import match_words
from stenofarm.transcript.script.stretch import Match
from stenofarm.transcript.script.text import Script
from stenofarm.transcript.script.timing import ESTIMATED, Timing
from stenofarm.transcript.script.words import Lexicon
from stenofarm.transcript.timeline import in_order
from stenofarm.transcript.types import Notice, Unscripted, Unspoken

# A word or two more, in the flow of speech, is likelier the recogniser's than the speaker's.
_STRAY_WORDS = 2
_PAUSE = to_samples(1)


class Alignment:
    """Takes all of `words` at once. `lost` is then asked where words may be missing from them.

    If the recording `is_partial`, nothing is said of the script beyond the last word that was found.
    """

    def __init__(
        self,
        script: str,
        words: Iterable[PlacedWord],
        *,
        length: int,
        lost: Callable[[], Iterable[Span]] = tuple,
        is_partial: bool = False,
    ) -> None:
        lexicon = Lexicon()
        self._script = Script(script, lexicon)
        self._heard = Heard(words, lexicon, length)
        self._heard.doubt(lost())
        self._timing = Timing(self._script, self._heard)
        self._is_partial = is_partial
        self._unspoken: list[tuple[range, int]] = []
        self._unscripted: list[range] = []
        # Words that lie where the recording gave none: timed there, or too many to be.
        self._guessed = self._unchecked = 0
        self._lay_out()

    def paragraphs(self) -> Iterator[Iterator[PlacedWord]]:
        """Give the words that have times."""
        words = in_order(self._words(), self._heard.length)
        numbers = compress(self._script.paragraphs, self._timing.kinds)
        for _, paragraph in groupby(zip(numbers, words, strict=True), itemgetter(0)):
            yield map(itemgetter(1), paragraph)

    def unspoken(self) -> Iterator[Unspoken]:
        for rows, at in self._unspoken:
            text = self._script.text(rows.start, rows.stop)
            yield Unspoken(text=text.strip(), at=to_seconds(at))

    def unscripted(self) -> Iterator[Unscripted]:
        for columns, span in zip(self._unscripted, self.unscripted_spans(), strict=True):
            text = self._heard.text(columns.start, columns.stop).strip()
            yield Unscripted(start=to_seconds(span.start), end=to_seconds(span.end), text=text)

    def unscripted_spans(self) -> list[Span]:
        heard = self._heard
        return [Span(heard.starts[each[0]], heard.ends[each[-1]]) for each in self._unscripted]

    def warnings(self) -> Iterator[Notice]:
        count, total = sum(len(rows) for rows, _ in self._unspoken), len(self._script)
        if count == total > 0:
            message = (
                "None of the script was found in the recording, so all of it is in 'unspoken'. "
                "Check that the two belong together, and that the language is right."
            )
            yield Notice(code="script_mismatch", message=message)
        elif count:
            message = (
                f"{count} of the script's {total} words were not heard, and have no times. See "
                f"'unspoken'; the first would have come at {to_seconds(self._unspoken[0][1]):.1f} s."
            )
            yield Notice(code="unspoken", message=message)
        if spans := self.unscripted_spans():
            message = (
                f"{to_seconds(sum(span.length for span in spans)):.1f} s of speech are not in the "
                "script. See 'unscripted', and the same times among the 'unreliable' gaps; the "
                f"first is at {to_seconds(spans[0].start):.1f} s."
            )
            yield Notice(code="unscripted", message=message)
        if self._guessed or self._unchecked:
            message = (
                "Some of the script falls where the recording is damaged or gave no trustworthy "
                f"words, and may or may not have been spoken: {self._guessed} words have estimated "
                f"times there, and {self._unchecked} that would not fit are in 'unspoken'."
            )
            yield Notice(code="script_unchecked", message=message)

    def _lay_out(self) -> None:
        row = column = 0
        for match in _joining_missed(match_words(self._script, self._heard)):
            self._leave_out(range(row, match.rows.start), range(column, match.columns.start))
            if match.columns:
                self._timing.from_heard(match)
            else:
                self._timing.from_pause(match.rows, match.columns.start)
            row, column = match.rows.stop, match.columns.stop
        last = row if self._is_partial else len(self._script)
        self._leave_out(range(row, last), range(column, len(self._heard)))

    def _leave_out(self, rows: range, columns: range) -> None:
        if not rows and not columns:
            return
        heard = self._heard
        room = heard.between(columns.start, columns.stop)
        is_at_an_end = columns.start == 0 or columns.stop == len(heard)
        if columns and (len(columns) > _STRAY_WORDS or room.length >= _PAUSE or is_at_an_end):
            pauses = [each for each in columns[1:] if heard.between(each, each).length >= _PAUSE]
            self._unscripted += map(range, [columns.start, *pauses], [*pauses, columns.stop])
        if not rows:
            return
        doubtful = heard.doubtful_in(room)
        # Labels and directions at either end are as unlikely to be said here as anywhere.
        said = [row for row in rows if not self._script.is_aside[row]] if doubtful else []
        if said:
            inner = range(said[0], said[-1] + 1)
            # With nothing else of the script found, there is no reason to think that this is it.
            is_placed = len(rows) < len(self._script)
            if is_placed and self._timing.from_doubt(inner, doubtful, columns.start):
                self._guessed += len(inner)
                self._add_unspoken(range(rows.start, inner.start), room.start)
                self._add_unspoken(range(inner.stop, rows.stop), self._timing.ends[inner[-1]])
                return
            self._unchecked += len(inner)
        self._add_unspoken(rows, room.start)

    def _add_unspoken(self, rows: range, at: int) -> None:
        if rows:
            ends, kinds = self._timing.ends, self._timing.kinds
            follows = rows.start and kinds[rows.start - 1]
            self._unspoken.append((rows, ends[rows.start - 1] if follows else at))

    def _words(self) -> Iterator[PlacedWord]:
        timing = self._timing
        for row in compress(range(len(self._script)), timing.kinds):
            yield PlacedWord(
                text=self._script.text(row, row + 1),
                start=timing.starts[row],
                end=timing.ends[row],
                logprob=timing.logprobs[row],
                token_count=1,
                source=self._heard.source(timing.columns[row]),
                estimated=timing.kinds[row] == ESTIMATED,
            )


def _joining_missed(matches: Iterable[Match]) -> Iterator[Match]:
    """Make one match of words that were missed in a row, so that they share the pause."""
    held = None
    for match in chain(matches, [None]):
        if (
            held
            and match
            and not (held.columns or match.columns)
            and (held.rows.stop, held.columns.stop) == (match.rows.start, match.columns.start)
        ):
            held = held._replace(rows=range(held.rows.start, match.rows.stop))
            continue
        if held:
            yield held
        held = match
