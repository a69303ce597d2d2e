"""Scores speakers' labels against a reference, under the best one-to-one matching of the two."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.conversations import Said

FRAMES_PER_SECOND = 1000


@dataclass(frozen=True)
class Errors:
    """Seconds. Where two speak at once, both count."""

    speech: float = 0
    missed: float = 0
    false_alarm: float = 0
    confused: float = 0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(*(vars(self)[name] + value for name, value in vars(other).items()))

    @property
    def rate(self) -> float:
        return (self.missed + self.false_alarm + self.confused) / self.speech


def read_rttm(path: Path) -> list[Said]:
    rows = [line.split() for line in path.read_text().splitlines() if line.startswith("SPEAKER")]
    return [Said(float(row[3]), float(row[3]) + float(row[4]), row[7]) for row in rows]


def diarization_errors(reference: Sequence[Said], found: Sequence[Said], collar: float) -> Errors:
    """So many seconds on each side of the reference's boundaries are not scored."""
    is_scored = np.ones(_frame(max(each.end for each in [*reference, *found])), np.bool_)
    for edge in (edge for each in reference for edge in (each.start, each.end)):
        is_scored[_frame(edge - collar) : _frame(edge + collar)] = False
    truth, ours = _activity(reference, is_scored), _activity(found, is_scored)
    shared = {(a, b): int((truth[a] & ours[b]).sum()) for a in truth for b in ours}
    right = sum(shared[pair] for pair in best_matching(shared))
    speaking, heard = (sum(each.values(), np.zeros(len(is_scored))) for each in (truth, ours))
    both = np.minimum(speaking, heard).sum()
    frames = (speaking.sum(), speaking.sum() - both, heard.sum() - both, both - right)
    return Errors(*(float(each) / FRAMES_PER_SECOND for each in frames))


def rightly_attributed(reference: Sequence[Said], words: Sequence[Said]) -> list[bool]:
    """For each word. The reference's turns lie end to end, and a word belongs to its middle's."""
    middles = [(word.start + word.end) / 2 for word in words]
    turns = np.searchsorted([turn.start for turn in reference], middles, "right") - 1
    pairs = [(reference[at].speaker, word.speaker) for at, word in zip(turns, words, strict=True)]
    matched = best_matching(Counter(pairs))
    return [pair in matched for pair in pairs]


def best_matching(shared: Mapping[tuple[str, str], int]) -> list[tuple[str, str]]:
    """Give (true, found) pairs. It tries every set of true speakers, so it suits a dozen."""
    best: dict[frozenset[str], tuple[int, list[tuple[str, str]]]] = {frozenset(): (0, [])}
    for label in {found for _, found in shared}:
        for taken, (total, pairs) in list(best.items()):
            for (true, found), amount in shared.items():
                if found == label and true not in taken:
                    longer = total + amount, [*pairs, (true, found)]
                    best[taken | {true}] = max(best.get(taken | {true}, longer), longer)
    return max(best.values())[1]


def _frame(seconds: float) -> int:
    return max(round(seconds * FRAMES_PER_SECOND), 0)


def _activity(turns: Sequence[Said], is_scored: NDArray[np.bool_]) -> dict[str, NDArray[np.bool_]]:
    activity = {turn.speaker: np.zeros_like(is_scored) for turn in turns}
    for turn in turns:
        activity[turn.speaker][_frame(turn.start) : _frame(turn.end)] = True
    return {speaker: frames & is_scored for speaker, frames in activity.items()}
