"""The time base, and set operations on spans of time.

Time is whole samples at 16 kHz until a transcript is written, so that it cannot drift.
"""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

SAMPLE_RATE = 16_000
DAY_SECONDS = 86400


def to_samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def to_seconds(samples: int) -> float:
    """Return seconds rounded to the millisecond, as a transcript has them."""
    return round(samples / SAMPLE_RATE, 3)


def to_ms(seconds: float) -> int:
    return round(seconds * 1000)


@dataclass(frozen=True, order=True)
class Span:
    """The samples from `start` up to, and not including, `end`."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start


def union(spans: Iterable[Span], *, bridge: int = 0) -> list[Span]:
    """Return sorted, disjoint spans, merging those that are at most `bridge` apart."""
    merged: list[Span] = []
    for span in sorted(span for span in spans if span.length > 0):
        if merged and span.start - merged[-1].end <= bridge:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged


def complement(spans: Iterable[Span], within: Span) -> list[Span]:
    """Return the parts of `within` that no span covers."""
    return list(iter_complement(union(spans), within))


def iter_complement(spans: Iterable[Span], within: Span) -> Iterator[Span]:
    """Yield the `complement` of sorted, non-empty spans, in constant memory."""
    start = within.start
    for span in spans:
        end = min(span.start, within.end)
        if start < end:
            yield Span(start, end)
        start = max(start, span.end)
    if start < within.end:
        yield Span(start, within.end)


def difference(spans: Iterable[Span], removed: Iterable[Span], within: Span) -> list[Span]:
    """Return the parts of `within` that `spans` cover and `removed` do not."""
    return complement([*complement(spans, within), *removed], within)


class SpanUnion:
    """A running `union` of spans that are added in order of start, at 16 bytes a span."""

    def __init__(self, *, bridge: int) -> None:
        self._bridge = bridge
        self._bounds = array("q")

    def add(self, start: int, end: int) -> None:
        if start == end:
            return
        if self._bounds and start - self._bounds[-1] <= self._bridge:
            self._bounds[-1] = end if end > self._bounds[-1] else self._bounds[-1]
        else:
            self._bounds.extend((start, end))

    def __iter__(self) -> Iterator[Span]:
        bounds = iter(self._bounds)
        return map(Span, bounds, bounds)
