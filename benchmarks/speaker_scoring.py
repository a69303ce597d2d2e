"""Diarization error rate (DER) and word attribution, under the best one-to-one speaker mapping."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.conversations import Said

FRAMES_PER_SECOND = 1000


@dataclass(frozen=True)
class DiarizationErrors:
    """The parts of the DER, in seconds. Where two speak at once, both count."""

    speech: float = 0
    missed: float = 0
    false_alarm: float = 0
    confused: float = 0

    def __add__(self, other: "DiarizationErrors") -> "DiarizationErrors":
        return DiarizationErrors(*(vars(self)[name] + value for name, value in vars(other).items()))

    @property
    def rate(self) -> float:
        return (self.missed + self.false_alarm + self.confused) / self.speech


def read_rttm(path: Path) -> list[Said]:
    rows = [line.split() for line in path.read_text().splitlines() if line.startswith("SPEAKER")]
    return [Said(float(row[3]), float(row[3]) + float(row[4]), row[7]) for row in rows]


def diarization_errors(
    reference: Sequence[Said], hypothesis: Sequence[Said], collar: float
) -> DiarizationErrors:
    """Score a hypothesis, except for `collar` seconds on each side of a reference boundary."""
    is_scored = np.ones(_frame(max(each.end for each in [*reference, *hypothesis])), np.bool_)
    for edge in (edge for each in reference for edge in (each.start, each.end)):
        is_scored[_frame(edge - collar) : _frame(edge + collar)] = False
    truth, predicted = _activity(reference, is_scored), _activity(hypothesis, is_scored)
    shared = {(a, b): int((truth[a] & predicted[b]).sum()) for a in truth for b in predicted}
    correct = sum(shared[pair] for pair in best_matching(shared))
    speaking, detected = (
        sum(each.values(), np.zeros(len(is_scored))) for each in (truth, predicted)
    )
    both = np.minimum(speaking, detected).sum()
    frames = (speaking.sum(), speaking.sum() - both, detected.sum() - both, both - correct)
    return DiarizationErrors(*(float(each) / FRAMES_PER_SECOND for each in frames))


def correctly_attributed(reference: Sequence[Said], words: Sequence[Said]) -> list[bool]:
    """Return whether each word has the right speaker.

    The reference's turns lie end to end, and a word belongs to the one that holds its middle.
    """
    middles = [(word.start + word.end) / 2 for word in words]
    turns = np.searchsorted([turn.start for turn in reference], middles, "right") - 1
    pairs = [(reference[at].speaker, word.speaker) for at, word in zip(turns, words, strict=True)]
    matched = best_matching(Counter(pairs))
    return [pair in matched for pair in pairs]


def best_matching(shared: Mapping[tuple[str, str], int]) -> list[tuple[str, str]]:
    """Return the (reference, hypothesis) pairs of labels that share the most.

    It tries every set of reference speakers, so it suits about a dozen.
    """
    best: dict[frozenset[str], tuple[int, list[tuple[str, str]]]] = {frozenset(): (0, [])}
    for label in {hypothesis for _, hypothesis in shared}:
        for taken, (total, pairs) in list(best.items()):
            for (true, hypothesis), amount in shared.items():
                if hypothesis == label and true not in taken:
                    longer = total + amount, [*pairs, (true, hypothesis)]
                    best[taken | {true}] = max(best.get(taken | {true}, longer), longer)
    return max(best.values())[1]


def _frame(seconds: float) -> int:
    return max(round(seconds * FRAMES_PER_SECOND), 0)


def _activity(turns: Sequence[Said], is_scored: NDArray[np.bool_]) -> dict[str, NDArray[np.bool_]]:
    activity = {turn.speaker: np.zeros_like(is_scored) for turn in turns}
    for turn in turns:
        activity[turn.speaker][_frame(turn.start) : _frame(turn.end)] = True
    return {speaker: frames & is_scored for speaker, frames in activity.items()}
