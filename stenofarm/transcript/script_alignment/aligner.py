"""Aligns a script with a recording: times its words, and reports what only one of the two has.

As in an edit-distance matrix, `rows` index the script's words and `columns` the recognised ones.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, compress, groupby, pairwise
from operator import itemgetter

from stenofarm.options import JobOptions
from stenofarm.timebase import Span, to_samples, to_seconds
from stenofarm.transcript.chunks import TimelineWord, is_spoken_form
from stenofarm.transcript.postprocess.orthography import convert_texts
from stenofarm.transcript.postprocess.spoken_form import is_filler
from stenofarm.transcript.script_alignment.matching import Match, match_words
from stenofarm.transcript.script_alignment.timing import ScriptTiming
from stenofarm.transcript.script_alignment.words import SENTENCE, Lexicon, RecognisedWords, Script
from stenofarm.transcript.stitching.gaps import Coverage
from stenofarm.transcript.stitching.sentences import split_sentences
from stenofarm.transcript.stitching.timeline import make_times_monotonic
from stenofarm.transcript.types import Notice, Unscripted, Unspoken

# A word or two more, in the flow of speech, is likelier the recogniser's than the speaker's.
_STRAY_WORDS = 2
_PAUSE = to_samples(1)


class ScriptAligner:
    """Times a script's words. Exhaust `sentences` first: the rest describes what it has yielded.

    If the recording `is_partial`, nothing is reported of the script after the last word found in
    it.
    """

    def __init__(
        self, script: str, options: JobOptions, part: Span, *, is_partial: bool = False
    ) -> None:
        lexicon = Lexicon()
        self._lexicon, self._options = lexicon, options
        self._script, self._recognised = Script(script, lexicon), RecognisedWords(lexicon, part)
        self._timing = ScriptTiming(self._script, self._recognised)
        self._is_partial = is_partial
        self.unspoken: list[Unspoken] = []
        self.unscripted: list[Unscripted] = []
        self._unscripted_spans: list[Span] = []
        # How many words are unspoken, and where the first is, of those that were meant to be said.
        self._unspoken_words, self._first_unspoken = 0, 0.0
        # Words that lie where the recording gave none: timed there, or too many to be.
        self._guessed = self._unchecked = 0

    def sentences(
        self, recognised_words: Iterable[TimelineWord], coverage: Coverage
    ) -> Iterator[list[TimelineWord]]:
        """Yield the script's timed sentences. All the recognised words are read first."""
        self._recognised.add(self._without_unscripted_fillers(recognised_words))
        self._recognised.mark_lost(coverage.lost_spans())
        if language := self._recognised.main_language():
            self._script.join_abbreviations(language)
        self._align()
        coverage.add_unscripted(self._unscripted_spans)
        words = self._track_unspoken(
            make_times_monotonic(self._timing.words(), self._recognised.part)
        )
        numbers = compress(self._script.paragraphs, self._timing.kinds)
        for _, paragraph in groupby(zip(numbers, words, strict=True), itemgetter(0)):
            yield from split_sentences(map(itemgetter(1), paragraph))

    def warnings(self) -> Iterator[Notice]:
        count, total = self._unspoken_words, self._script.is_unspeakable.count(False)
        if self.unspoken and not any(self._timing.kinds):
            message = (
                "None of the script was found in the recording, so all of it is in 'unspoken'. "
                "Check that the two belong together, and that the language is right."
            )
            yield Notice(code="script_mismatch", message=message)
        elif count:
            message = (
                f"{count} of the script's {total} words were not heard, and have no times. See "
                f"'unspoken'; the first would have come at {self._first_unspoken:.1f} s."
            )
            yield Notice(code="unspoken", message=message)
        if spans := self._unscripted_spans:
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

    def _without_unscripted_fillers(self, words: Iterable[TimelineWord]) -> Iterator[TimelineWord]:
        """Drop the fillers of spoken form that the script never has. They are not digressions."""
        written = set(self._script.ids)
        for word in words:
            is_hesitation = is_spoken_form(word.source) and is_filler(
                word.text, word.source.language
            )
            if not is_hesitation or self._lexicon.word_id(word.text) in written:
                yield word

    def _align(self) -> None:
        row = column = 0
        for match in _merge_missed(match_words(self._script, self._recognised), self._script):
            self._record_unmatched(range(row, match.rows.start), range(column, match.columns.start))
            if match.columns:
                self._timing.time_from_recognised(match)
            else:
                self._timing.time_in_pause(match.rows, match.columns.start)
            row, column = match.rows.stop, match.columns.stop
        last = row if self._is_partial else len(self._script)
        self._record_unmatched(range(row, last), range(column, len(self._recognised)))

    def _record_unmatched(self, rows: range, columns: range) -> None:
        """Handle the words between two matches: unscripted speech, and script in lost spans."""
        if not rows and not columns:
            return
        recognised = self._recognised
        room = recognised.between(columns.start, columns.stop)
        is_at_an_end = columns.start == 0 or columns.stop == len(recognised)
        if columns and (len(columns) > _STRAY_WORDS or room.length >= _PAUSE or is_at_an_end):
            self._add_unscripted(columns)
        lost = recognised.lost_spans_in(room)
        # Labels and directions at either end are as unlikely to be said here as anywhere.
        if lost and (spoken := [row for row in rows if not self._script.is_aside[row]]):
            inner = range(spoken[0], spoken[-1] + 1)
            # With nothing else of the script found, there is no reason to think that this is it.
            is_placed = len(rows) < len(self._script)
            if is_placed and self._timing.time_in_lost_spans(inner, lost, columns.start):
                self._guessed += len(inner)
            else:
                self._unchecked += len(inner)

    def _add_unscripted(self, columns: range) -> None:
        recognised = self._recognised
        pauses = [each for each in columns[1:] if recognised.between(each, each).length >= _PAUSE]
        for first, stop in pairwise([columns.start, *pauses, columns.stop]):
            start, end = recognised.starts[first], recognised.ends[stop - 1]
            self._unscripted_spans.append(Span(start, end))
            language = recognised.source(first).language
            (text,) = convert_texts([recognised.text(first, stop).strip()], language, self._options)
            self.unscripted.append(
                Unscripted(start=to_seconds(start), end=to_seconds(end), text=text)
            )

    def _track_unspoken(self, words: Iterable[TimelineWord]) -> Iterator[TimelineWord]:
        """Pass the timed words through, recording the untimed passages between them."""
        first, at = 0, self._recognised.part.start
        for row, word in zip(self._timing.rows(), words, strict=True):
            if first < row:
                self._add_unspoken(first, row, at)
            first, at = row + 1, word.end
            yield word
        if first < len(self._script) and not self._is_partial:
            self._add_unspoken(first, len(self._script), at)

    def _add_unspoken(self, first: int, stop: int, at: int) -> None:
        text = self._script.text(first, stop).strip()
        self.unspoken.append(Unspoken(text=text, at=to_seconds(at)))
        if not self._unspoken_words:
            self._first_unspoken = to_seconds(at)
        self._unspoken_words += self._script.is_unspeakable.count(False, first, stop)


def _merge_missed(matches: Iterable[Match], script: Script) -> Iterator[Match]:
    """Join neighbours in a sentence that were both missed, so that they share the pause."""
    held = None
    for match in chain(matches, [None]):
        if (
            held
            and match
            and not (held.columns or match.columns)
            and script.breaks[match.rows.start] < SENTENCE
            and (held.rows.stop, held.columns.stop) == (match.rows.start, match.columns.start)
        ):
            held = held._replace(rows=range(held.rows.start, match.rows.stop))
            continue
        if held:
            yield held
        held = match
