"""Sets of voiceprints that are kept only as sums, and three ways to join the most alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stenofarm.speech.speakers.pieces import Floats, products

# How alike two prints of one voice are taken to be, until a group has some pairs to show it.
_USUAL_COHERENCE = 0.5
_USUAL_PAIRS = 4
# Keeps a group of unrelated prints from being divided by nothing.
_MIN_COHERENCE = 0.3

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Groups:
    """A row for each group: its prints' weighted sum, their weights' sum, and their squares'."""

    rows: Floats

    @classmethod
    def of_single(cls, prints: Floats, weights: Floats) -> "Groups":
        return cls(np.column_stack([prints * weights[:, None], weights, weights**2]))

    @classmethod
    def of_all(cls, parts: Sequence["Groups"]) -> "Groups":
        return cls(np.concatenate([part.rows for part in parts]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | Indices | NDArray[np.bool_]) -> "Groups":
        return Groups(self.rows[chosen])

    @property
    def sums(self) -> Floats:
        return self.rows[:, :-2]

    @property
    def weights(self) -> Floats:
        return self.rows[:, -2]

    def coherence(self) -> Floats:
        """The mean cosine between two different prints of a group."""
        squares = self.rows[:, -1]
        total = np.einsum("gd,gd->g", self.sums, self.sums) - squares
        pairs = self.weights**2 - squares
        mean = (total + _USUAL_PAIRS * _USUAL_COHERENCE) / (pairs + _USUAL_PAIRS)
        return np.asarray(np.maximum(mean, _MIN_COHERENCE))

    def joined(self, labels: Indices) -> "Groups":
        """Give a group for each label that occurs, in their order."""
        present, places = np.unique(labels, return_inverse=True)
        rows = np.zeros((len(present), self.rows.shape[1]))
        np.add.at(rows, places, self.rows)
        return Groups(rows)


# Scores each of the first groups against each of the second. The highest pair is joined first.
Linkage = Callable[[Groups, Groups], Floats]


def mean_cosine(these: Groups, those: Groups) -> Floats:
    return products(these.sums, those.sums) / np.outer(these.weights, those.weights)


def likeness(these: Groups, those: Groups) -> Floats:
    """Near 1 for two groups of one voice, whatever their sizes and however noisy their prints."""
    return np.asarray(
        mean_cosine(these, those) / np.sqrt(np.outer(these.coherence(), those.coherence()))
    )


def cheapness(these: Groups, those: Groups) -> Floats:
    """Ward's criterion, negated: a small group is cheap to join to any other."""
    first, second = (((each.sums / each.weights[:, None]) ** 2).sum(1) for each in (these, those))
    distances = first[:, None] + second - 2 * mean_cosine(these, those)
    return np.asarray(-distances / np.add.outer(1 / these.weights, 1 / those.weights))


def agglomerate(
    groups: Groups, linkage: Linkage, *, down_to: int = 1, floor: float = -np.inf
) -> Indices:
    """Label the groups. Joining stops at so many labels, or when no pair scores over `floor`."""
    groups, labels = Groups(groups.rows.copy()), np.arange(len(groups))
    is_gone = np.zeros(len(groups), np.bool_)
    scores = linkage(groups, groups)
    np.fill_diagonal(scores, -np.inf)
    for _ in range(len(groups) - down_to):
        kept, gone = divmod(int(scores.argmax()), len(groups))
        if scores[kept, gone] <= floor:
            break
        groups.rows[kept] += groups.rows[gone]
        labels[labels == gone], is_gone[gone] = kept, True
        fresh = np.where(is_gone, -np.inf, linkage(groups[kept : kept + 1], groups)[0])
        fresh[kept] = -np.inf
        scores[kept] = scores[:, kept] = fresh
        scores[gone] = scores[:, gone] = -np.inf
    return labels
