"""Clusters of speaker embeddings, their linkages, agglomerative clustering and k-means."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stenofarm.diarization.embeddings import Floats, l2_normalise, pairwise_dots

# A prior on the cosine between two embeddings of one speaker, and the pairs that it counts for.
_PRIOR_COHERENCE = 0.5
_PRIOR_PAIRS = 4
# Keeps a cluster of unrelated embeddings from causing a division by zero.
_MIN_COHERENCE = 0.3
_KMEANS_ITERATIONS = 3

# The label of each of some clusters. Labels run from 0, and none is unused.
Labels = NDArray[np.int64]


@dataclass(frozen=True)
class Clusters:
    """Clusters of embeddings, kept as sufficient statistics.

    Each row has a cluster's weighted sum of embeddings, its sum of weights, and its sum of squared
    weights. Merging clusters is then adding rows.
    """

    rows: Floats

    @classmethod
    def singletons(cls, embeddings: Floats, weights: Floats) -> "Clusters":
        return cls(np.column_stack([embeddings * weights[:, None], weights, weights**2]))

    @classmethod
    def concatenate(cls, parts: Sequence["Clusters"]) -> "Clusters":
        return cls(np.concatenate([part.rows for part in parts]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: slice | NDArray[np.int64] | NDArray[np.bool_]) -> "Clusters":
        return Clusters(self.rows[chosen])

    @property
    def sums(self) -> Floats:
        return self.rows[:, :-2]

    @property
    def weights(self) -> Floats:
        return self.rows[:, -2]

    @property
    def mean_weights(self) -> Floats:
        """The weight of each cluster's typical embedding, which is that embedding's length."""
        return self.rows[:, -1] / self.weights

    def coherence(self) -> Floats:
        """Return each cluster's mean cosine between two of its embeddings, shrunk to a prior."""
        squares = self.rows[:, -1]
        total = np.einsum("gd,gd->g", self.sums, self.sums) - squares
        pairs = self.weights**2 - squares
        mean = (total + _PRIOR_PAIRS * _PRIOR_COHERENCE) / (pairs + _PRIOR_PAIRS)
        return np.asarray(np.maximum(mean, _MIN_COHERENCE))

    def merge(self, labels: Labels) -> "Clusters":
        """Merge the clusters that share a label. The result is in order of label."""
        present, inverse = np.unique(labels, return_inverse=True)
        rows = np.zeros((len(present), self.rows.shape[1]))
        np.add.at(rows, inverse, self.rows)
        return Clusters(rows)


# Scores each of the first clusters against each of the second. The highest pair is merged first.
Linkage = Callable[[Clusters, Clusters], Floats]


def agglomerate(
    clusters: Clusters, linkage: Linkage, *, down_to: int = 1, threshold: float = -np.inf
) -> Labels:
    """Run agglomerative hierarchical clustering, and return a label for each cluster.

    Merging stops at `down_to` labels, or when no pair scores over `threshold`.
    """
    clusters, labels = Clusters(clusters.rows.copy()), np.arange(len(clusters))
    is_absorbed = np.zeros(len(clusters), np.bool_)
    scores = linkage(clusters, clusters)
    np.fill_diagonal(scores, -np.inf)
    for _ in range(len(clusters) - down_to):
        kept, absorbed = divmod(int(scores.argmax()), len(clusters))
        if scores[kept, absorbed] <= threshold:
            break
        clusters.rows[kept] += clusters.rows[absorbed]
        labels[labels == absorbed], is_absorbed[absorbed] = kept, True
        updated = np.where(is_absorbed, -np.inf, linkage(clusters[kept : kept + 1], clusters)[0])
        updated[kept] = -np.inf
        scores[kept] = scores[:, kept] = updated
        scores[absorbed] = scores[:, absorbed] = -np.inf
    return _renumber(labels)


def mean_cosine(left: Clusters, right: Clusters) -> Floats:
    """Average linkage: the mean cosine between the embeddings of two clusters."""
    return pairwise_dots(left.sums, right.sums) / np.outer(left.weights, right.weights)


def normalised_cosine(left: Clusters, right: Clusters) -> Floats:
    """Average linkage, divided by the geometric mean of the two clusters' coherence.

    It is near 1 for two clusters of one speaker, whatever their sizes and however noisy they are.
    """
    return np.asarray(
        mean_cosine(left, right) / np.sqrt(np.outer(left.coherence(), right.coherence()))
    )


def ward_score(left: Clusters, right: Clusters) -> Floats:
    """Ward linkage, negated: the rise in the sum of squares from a merge.

    Ward, "Hierarchical grouping to optimize an objective function", 1963.
    """
    first, second = (((each.sums / each.weights[:, None]) ** 2).sum(1) for each in (left, right))
    distances = first[:, None] + second - 2 * mean_cosine(left, right)
    return np.asarray(-distances / np.add.outer(1 / left.weights, 1 / right.weights))


def kmeans(seeds: Clusters, clusters: Clusters) -> Labels:
    """Run spherical k-means from the centroids of `seeds`. One that attracts nothing is dropped.

    Agglomeration alone never undoes a bad merge.
    """
    for _ in range(_KMEANS_ITERATIONS):
        labels = _renumber(pairwise_dots(clusters.sums, l2_normalise(seeds.sums)).argmax(axis=1))
        seeds = clusters.merge(labels)
    return labels


def _renumber(labels: NDArray[np.int64]) -> Labels:
    return np.unique(labels, return_inverse=True)[1]
