"""Accounts for the time that has no words, and warns where words may be missing."""

from collections.abc import Sequence

from stenofarm.timebase import Span, to_samples, to_seconds
from stenofarm.transcript.spans import complement, difference, union
from stenofarm.transcript.types import Gap, GapReason, Notice

# Anything shorter is a breath between words or sentences.
_MIN_SILENCE = to_samples(1)
_WARNINGS: dict[GapReason, str] = {
    "undecodable": "of the recording could not be decoded: it is damaged or missing there",
    "unreliable": "of what may be speech gave no trustworthy words, even when decoded again",
}


def find_gaps(
    *,
    length: int,
    words: Sequence[Span],
    sentences: Sequence[Span],
    damaged: Sequence[Span],
    unreliable: Sequence[Span],
) -> list[Gap]:
    whole = Span(0, length)
    undecodable = difference(damaged, [], whole)
    # Where chunks overlap, one may have heard what the other could not.
    unheard = difference(unreliable, [*union(words, bridge=_MIN_SILENCE // 2), *damaged], whole)
    silent = [
        span
        for span in complement([*sentences, *undecodable, *unheard], whole)
        if span.length >= _MIN_SILENCE or not sentences
    ]
    by_reason: dict[GapReason, list[Span]] = {
        "undecodable": undecodable,
        "unreliable": unheard,
        "no_speech": silent,
    }
    gaps = [
        Gap(start=to_seconds(span.start), end=to_seconds(span.end), reason=reason)
        for reason, spans in by_reason.items()
        for span in spans
    ]
    return sorted((gap for gap in gaps if gap.start < gap.end), key=lambda gap: gap.start)


def warn_of(gaps: Sequence[Gap]) -> list[Notice]:
    warnings = []
    for reason, what_happened in _WARNINGS.items():
        if found := [gap for gap in gaps if gap.reason == reason]:
            seconds = sum(gap.end - gap.start for gap in found)
            message = (
                f"{seconds:.1f} s {what_happened}. See the gaps with the reason '{reason}'; "
                f"the first is at {found[0].start:.1f} s."
            )
            warnings.append(Notice(code=reason, message=message))
    return warnings
