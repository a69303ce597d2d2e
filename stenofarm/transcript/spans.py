"""Arithmetic on sets of spans."""

from collections.abc import Iterable

from stenofarm.timebase import Span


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
    uncovered = []
    start = within.start
    for span in [*union(spans), Span(within.end, within.end)]:
        end = min(span.start, within.end)
        if start < end:
            uncovered.append(Span(start, end))
        start = max(start, span.end)
    return uncovered


def difference(spans: Iterable[Span], removed: Iterable[Span], within: Span) -> list[Span]:
    """Give the parts of `within` that `spans` cover and `removed` do not."""
    return complement([*complement(spans, within), *removed], within)
