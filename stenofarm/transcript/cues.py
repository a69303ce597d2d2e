"""Makes subtitle cues of sentences, and decides when each is shown."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stenofarm.transcript.subtitles.division import Draft
from stenofarm.transcript.subtitles.limits import (
    DEFAULT_LIMITS,
    MAX_LEAD_MS,
    CueLimits,
    to_ms,
)
from stenofarm.transcript.subtitles.passages import draft_cues
from stenofarm.transcript.types import Segment

# A blank between two cues that is shorter than this is seen as a flicker.
_FLICKER_MS = 250


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: list[str]
    party: str | None = None
    is_right_to_left: bool = False


def make_cues(
    segments: Iterable[Segment],
    duration: float,
    limits: CueLimits = DEFAULT_LIMITS,
    *,
    labelled: bool = False,
) -> Iterator[Cue]:
    """Give cues by their start. Two overlap only if their parties speak at once.

    If `labelled`, a cue's lines begin with its party's name, which counts towards the limits.
    """
    ending, longest = to_ms(duration), limits.max_cue_ms
    latest_start = latest_end = 0
    ends: dict[str | None, int] = {}
    for draft, following in _with_following(draft_cues(segments, ending, limits, labelled)):
        start = max(draft.start, latest_start, ends.get(draft.party, 0))
        due = min(following.start, ending) if following else ending
        wanted, end = min(draft.time_wanted, longest), draft.end_wanted
        # A hurried cue may have a better use for the blank before it.
        if following and due - end < _FLICKER_MS and not _is_hurried(following):
            end = due
        end = max(min(end, due, start + longest), start + 1)
        start = min(start, max(end - wanted, draft.start - MAX_LEAD_MS, latest_end))
        latest_start, latest_end, ends[draft.party] = start, max(latest_end, end), end
        yield Cue(start / 1000, end / 1000, draft.lines, draft.party, draft.is_right_to_left)


def _is_hurried(draft: Draft) -> bool:
    return draft.end - draft.start < draft.time_wanted


def _with_following(drafts: Iterable[Draft]) -> Iterator[tuple[Draft, Draft | None]]:
    """Give each with the first that it must make way for, which one that talks over it is not."""
    held: deque[Draft] = deque()

    def following() -> Draft | None:
        first, *later = held
        return next((d for d in later if d.party == first.party or d.start >= first.end), None)

    for draft in drafts:
        held.append(draft)
        while found := following():
            yield held.popleft(), found
    while held:
        found = following()
        yield held.popleft(), found
