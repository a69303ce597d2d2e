"""Diarization error rate (DER) and word attribution, under the best one-to-one speaker mapping."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from benchmarks.conversations import Said, Utterance
from benchmarks.scoring import english_words

FRAMES_PER_SECOND = 1000
# The most words in a turn that counts as a short reply.
SHORT_REPLY_WORDS = 3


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


@dataclass(frozen=True)
class Attribution:
    """How well the speakers of a transcript's words match the reference's."""

    # Words that are right or substituted, and those of them with the right speaker.
    aligned: int = 0
    right: int = 0
    # Short replies, those with no aligned word, and those with some but none of the right speaker.
    short: int = 0
    short_lost: int = 0
    short_wrong: int = 0

    def __add__(self, other: "Attribution") -> "Attribution":
        return Attribution(*(vars(self)[name] + value for name, value in vars(other).items()))


def word_attribution(
    reference: Sequence[Utterance], hypothesis: Sequence[Utterance]
) -> Attribution:
    """Score English utterances by aligning their words, so that the reference needs no times.

    `right` over `aligned` is 1 - WDER, the word diarization error rate: El Shafey, Soltau and
    Shafran, "Joint Speech Recognition and Speaker Diarization via Sequence Transduction", 2019,
    https://arxiv.org/abs/1907.05337.
    """
    turns = _turns(reference)
    true = [(word, number) for number, (_, words) in enumerate(turns) for word in words]
    found = [(word, speaker) for speaker, words in _turns(hypothesis) for word in words]
    # For each turn of the reference, the (true, found) speakers of its aligned words.
    pairs: list[list[tuple[str, str]]] = [[] for _ in turns]
    for run in Levenshtein.opcodes([word for word, _ in true], [word for word, _ in found]):
        ours, theirs = true[run.src_start : run.src_end], found[run.dest_start : run.dest_end]
        # A deletion or an insertion has nothing on one side.
        for (_, number), (_, speaker) in zip(ours, theirs, strict=False):
            pairs[number].append((turns[number][0], speaker))
    shared = Counter(pair for each in pairs for pair in each)
    matched = set(best_matching(shared))
    short = [pairs[at] for at, (_, words) in enumerate(turns) if len(words) <= SHORT_REPLY_WORDS]
    return Attribution(
        aligned=shared.total(),
        right=sum(shared[pair] for pair in matched),
        short=len(short),
        short_lost=short.count([]),
        short_wrong=sum(matched.isdisjoint(each) for each in short if each),
    )


def _turns(utterances: Sequence[Utterance]) -> list[tuple[str, list[str]]]:
    """Return each turn's speaker and normalised words. Another's fillers do not end a turn."""
    spoken = [each for each in utterances if english_words(each.text)]
    return [
        (speaker, english_words(" ".join(each.text for each in own)))
        for speaker, own in groupby(spoken, lambda each: each.speaker)
    ]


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
