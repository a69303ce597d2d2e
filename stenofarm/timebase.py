"""Time is whole samples at 16 kHz until a transcript is written, so that it cannot drift."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

SAMPLE_RATE = 16_000
DAY_SECONDS = 86400


def to_samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def to_seconds(samples: int) -> float:
    """Seconds to the millisecond, as a transcript gives them."""
    return round(samples / SAMPLE_RATE, 3)


@dataclass(frozen=True, order=True)
class Span:
    """The samples from `start` up to, and not including, `end`."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start


# MERGED FROM spans:
# Arithmetic on sets of spans.


def union(spans: Iterable[Span], *, bridge: int = 0) -> list[Span]:
    """Give ordered, separate spans, joining those that are at most `bridge` apart."""
    joined: list[Span] = []
    for span in sorted(span for span in spans if span.length > 0):
        if joined and span.start - joined[-1].end <= bridge:
            joined[-1] = Span(joined[-1].start, max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined


def complement(spans: Iterable[Span], within: Span) -> list[Span]:
    """Give the parts of `within` that no span covers."""
    return list(uncovered(union(spans), within))


def uncovered(spans: Iterable[Span], within: Span) -> Iterator[Span]:
    """Give the `complement` of spans that come in order and are not empty, holding none."""
    start = within.start
    for span in spans:
        end = min(span.start, within.end)
        if start < end:
            yield Span(start, end)
        start = max(start, span.end)
    if start < within.end:
        yield Span(start, within.end)


def difference(spans: Iterable[Span], removed: Iterable[Span], within: Span) -> list[Span]:
    """Give the parts of `within` that `spans` cover and `removed` do not."""
    return complement([*complement(spans, within), *removed], within)


class Runs:
    """The `union` of spans that come in order of start, in 16 bytes for each run."""

    def __init__(self, *, bridge: int) -> None:
        self._bridge = bridge
        self._edges = array("q")

    def add(self, start: int, end: int) -> None:
        if start == end:
            return
        if self._edges and start - self._edges[-1] <= self._bridge:
            self._edges[-1] = end if end > self._edges[-1] else self._edges[-1]
        else:
            self._edges.extend((start, end))

    def __iter__(self) -> Iterator[Span]:
        edges = iter(self._edges)
        return map(Span, edges, edges)
