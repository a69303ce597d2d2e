"""Accounts for the time that has no words, and warns where words may be missing."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from stenofarm.timebase import (
    Span,
    SpanUnion,
    complement,
    difference,
    iter_complement,
    to_samples,
    to_seconds,
    union,
)
from stenofarm.transcript.chunks import SpanResult, TimelineWord
from stenofarm.transcript.types import Gap, GapReason, Notice

# Anything shorter is a breath between words or sentences.
_MIN_SILENCE = to_samples(1)
_WARNINGS: dict[GapReason, str] = {
    "undecodable": "of the recording could not be decoded: it is damaged or missing there",
    "unreliable": "of what may be speech gave no trustworthy words, even when decoded again",
}


class Coverage:
    """Records where the words lie as they pass, and reports the rest of the time as gaps.

    `part` is what was to be transcribed of the recording's `length`.
    """

    def __init__(self, length: int, part: Span, damaged: Sequence[Span]) -> None:
        self._part, self._outside = part, complement([part], Span(0, length))
        self._undecodable = difference(damaged, [], self._part)
        # By channel, as one side's words do not make up for the other's.
        self._unreliable: defaultdict[int | None, list[Span]] = defaultdict(list)
        self._words: defaultdict[int | None, SpanUnion] = defaultdict(
            lambda: SpanUnion(bridge=_MIN_SILENCE // 2)
        )
        self._unscripted: list[Span] = []
        self._sentences = SpanUnion(bridge=_MIN_SILENCE - 1)
        self._has_words = False

    def track_unreliable(self, chunks: Iterable[SpanResult]) -> Iterator[SpanResult]:
        """Pass the chunks through, recording their unreliable spans."""
        for span, result in chunks:
            for failed in result.unreliable:
                placed = Span(span.start + failed.start, span.start + failed.end)
                self._unreliable[result.channel].append(placed)
            yield span, result

    def add_sentence(self, words: Sequence[TimelineWord]) -> None:
        self._has_words = True
        self._sentences.add(words[0].start, words[-1].end)
        runs = self._words[words[0].source.channel]
        for word in words:
            runs.add(word.start, word.end)

    def add_unscripted(self, speech: Iterable[Span]) -> None:
        """Record speech that is left out of the transcript. The caller warns of it."""
        self._unscripted += speech

    def lost_spans(self) -> list[Span]:
        """Return the time so far in which words may have been lost, for whatever reason."""
        return union(span for spans in self._lost_by_reason().values() for span in spans)

    def gaps(self) -> Iterator[Gap]:
        missing = self._lost_by_reason()
        if self._unscripted:
            unreliable = [*missing["unreliable"], *self._unscripted]
            missing["unreliable"] = difference(unreliable, self._undecodable, self._part)
        silent = (
            span
            for span in iter_complement(heapq.merge(self._sentences, *missing.values()), self._part)
            if span.length >= _MIN_SILENCE or not self._has_words
        )
        by_reason = [_to_gaps(spans, reason) for reason, spans in missing.items()]
        by_reason.append(_to_gaps(self._outside, "outside_range"))
        return heapq.merge(*by_reason, _to_gaps(silent, "no_speech"), key=lambda gap: gap.start)

    def warnings(self) -> Iterator[Notice]:
        for reason, spans in self._lost_by_reason().items():
            if first := next(_to_gaps(spans, reason), None):
                seconds = sum(gap.end - gap.start for gap in _to_gaps(spans, reason))
                message = (
                    f"{seconds:.1f} s {_WARNINGS[reason]}. See the gaps with the reason "
                    f"'{reason}'; the first is at {first.start:.1f} s."
                )
                yield Notice(code=reason, message=message)

    def _lost_by_reason(self) -> dict[GapReason, list[Span]]:
        missing: list[Span] = []
        for channel, failed in self._unreliable.items():
            explained = union([*complement(failed, self._part), *self._undecodable])
            # Where chunks overlap, one may have recognised what the other could not.
            missing += iter_complement(heapq.merge(explained, self._words[channel]), self._part)
        return {"undecodable": self._undecodable, "unreliable": union(missing)}


def _to_gaps(spans: Iterable[Span], reason: GapReason) -> Iterator[Gap]:
    for span in spans:
        start, end = to_seconds(span.start), to_seconds(span.end)
        if start < end:
            yield Gap(start=start, end=end, reason=reason)
