"""The second step of diarization: clusters speaker embeddings into speakers, in bounded memory.

Agglomerative clustering finds the number of speakers and a centroid for each. Every segment is then
assigned to a centroid, and the segments are merged into turns.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import sqrt
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from stenofarm.diarization.embeddings import (
    EMBEDDING_SAMPLES,
    Floats,
    SpeakerSegment,
    l2_normalise,
    pairwise_dots,
    unit_embeddings,
)
from stenofarm.transcript.stitching.speakers import Turn

# The closest embeddings are merged down to this many clusters. Sampling would lose rare speakers.
MAX_CLUSTERS = 400
# Clusters are merged from this mean cosine, and then from this normalised cosine.
_COSINE_THRESHOLD = 0.5
_MERGE_THRESHOLD = 0.65
# If a hint asks for more speakers, one whose halves have a lower normalised cosine is split first.
_SPLIT_THRESHOLD = 0.8
# Coughs, laughs and crosstalk form clusters too, and larger ones in a longer recording. So a
# speaker needs this weight times the root of the whole: about 1 s of 30 s, 4 s of 10 min, or
# 15 s of 3 h.
_MIN_SPEAKER_WEIGHT = 0.1
# Someone who talks for long also laughs, shouts and quotes. So a cluster that is this many times
# smaller than another is taken for the same speaker at a lower normalised cosine.
_SATELLITE_RATIO, _SATELLITE_THRESHOLD = 20, 0.5
_KMEANS_ITERATIONS = 3

# A prior on the cosine between two embeddings of one speaker, and the pairs that it counts for.
_PRIOR_COHERENCE = 0.5
_PRIOR_PAIRS = 4
# Keeps a cluster of unrelated embeddings from causing a division by zero.
_MIN_COHERENCE = 0.3

# Segmentation is usually right about who is who within a window, but not always. So a segment leans
# towards the others of its local speaker, and away from a speaker already assigned to a local
# speaker with more clean speech.
_LOCAL_SPEAKER_WEIGHT = 0.5
_TAKEN_PENALTY = 0.1
# Lets an embedding of overlapped speech count.
_MIN_WEIGHT = 0.1

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class SpeakerCount:
    """A job's bounds on the number of speakers."""

    fewest: int | None = None
    most: int | None = None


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

    def __getitem__(self, chosen: slice | Indices | NDArray[np.bool_]) -> "Clusters":
        return Clusters(self.rows[chosen])

    @property
    def sums(self) -> Floats:
        return self.rows[:, :-2]

    @property
    def weights(self) -> Floats:
        return self.rows[:, -2]

    def coherence(self) -> Floats:
        """Return each cluster's mean cosine between two of its embeddings, shrunk to a prior."""
        squares = self.rows[:, -1]
        total = np.einsum("gd,gd->g", self.sums, self.sums) - squares
        pairs = self.weights**2 - squares
        mean = (total + _PRIOR_PAIRS * _PRIOR_COHERENCE) / (pairs + _PRIOR_PAIRS)
        return np.asarray(np.maximum(mean, _MIN_COHERENCE))

    def merge(self, labels: Indices) -> "Clusters":
        """Merge the clusters that share a label. The result is in order of label."""
        present, inverse = np.unique(labels, return_inverse=True)
        rows = np.zeros((len(present), self.rows.shape[1]))
        np.add.at(rows, inverse, self.rows)
        return Clusters(rows)


# Scores each of the first clusters against each of the second. The highest pair is merged first.
Linkage = Callable[[Clusters, Clusters], Floats]


@dataclass(frozen=True)
class Speakers:
    """Who speaks when. `clusters` has a row for each speaker, unless nobody has clean speech."""

    turns: list[Turn]
    clusters: Clusters

    @property
    def centroids(self) -> Floats:
        return l2_normalise(self.clusters.sums)


def find_turns(
    batches: Callable[[], Iterable[Sequence[SpeakerSegment]]], count: SpeakerCount
) -> list[Turn]:
    return find_speakers(batches, count).turns


def find_speakers(
    batches: Callable[[], Iterable[Sequence[SpeakerSegment]]], count: SpeakerCount
) -> Speakers:
    """Cluster the segments into speakers, and merge each speaker's adjacent segments into turns.

    `batches` is read twice, in the recording's order, so that the embeddings are never all held.
    """
    clusters = cluster_speakers(batches(), count)
    centroids = l2_normalise(clusters.sums)
    turns: list[Turn] = []
    latest: dict[int, int] = {}
    for batch in batches():
        for turn in sorted(_assign_speakers(batch, centroids), key=attrgetter("start")):
            at = latest.get(turn.speaker)
            if at is not None and turn.start <= turns[at].end and turn.end >= turns[at].start:
                start, end = min(turns[at].start, turn.start), max(turns[at].end, turn.end)
                turns[at] = Turn(start, end, turn.speaker)
            else:
                latest[turn.speaker] = len(turns)
                turns.append(turn)
    return Speakers(turns, clusters)


def cluster_speakers(batches: Iterable[Sequence[SpeakerSegment]], count: SpeakerCount) -> Clusters:
    """Return a cluster for each speaker, or none if there is no clean embedding."""
    clusters = _precluster(batches)
    if clusters is None:
        return Clusters(np.empty((0, 2)))
    found = clusters.merge(agglomerate(clusters, mean_cosine, threshold=_COSINE_THRESHOLD))
    found = found.merge(agglomerate(found, normalised_cosine, threshold=_MERGE_THRESHOLD))
    found = found[np.argsort(-found.weights, kind="stable")]
    min_weight = _MIN_SPEAKER_WEIGHT * sqrt(clusters.weights.sum())
    is_speaker = (found.weights >= min_weight) & ~_is_satellite(found)
    is_speaker[0] = True
    speakers, rejected = _refine(found[is_speaker], clusters), found[~is_speaker]
    if count.most and len(speakers) > count.most:
        fewer = speakers.merge(agglomerate(speakers, ward_score, down_to=count.most))
        speakers = _refine(fewer, clusters)
    for _ in range(min(count.fewest or 1, len(clusters)) - len(speakers)):
        speakers, rejected = _add_speaker(speakers, rejected, clusters)
    return speakers


def agglomerate(
    clusters: Clusters, linkage: Linkage, *, down_to: int = 1, threshold: float = -np.inf
) -> Indices:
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
    return labels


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


def _precluster(batches: Iterable[Sequence[SpeakerSegment]]) -> Clusters | None:
    """Reduce the clean embeddings to a bounded number of clusters, a batch at a time."""
    parts: list[Clusters] = []
    for batch in batches:
        if clean := [segment for segment in batch if segment.clean_samples]:
            weights = np.array([segment.clean_samples / EMBEDDING_SAMPLES for segment in clean])
            parts.append(Clusters.singletons(unit_embeddings(clean), weights))
        if sum(map(len, parts)) > 2 * MAX_CLUSTERS:
            held = Clusters.concatenate(parts)
            parts = [held.merge(agglomerate(held, mean_cosine, down_to=MAX_CLUSTERS))]
    return Clusters.concatenate(parts) if parts else None


def _is_satellite(found: Clusters) -> NDArray[np.bool_]:
    """Flag the clusters that resemble a much larger one."""
    is_dwarfed = found.weights > _SATELLITE_RATIO * found.weights[:, None]
    is_similar = normalised_cosine(found, found) > _SATELLITE_THRESHOLD
    return np.asarray((is_dwarfed & is_similar).any(axis=1))


def _nearest_centroids(speakers: Clusters, clusters: Clusters) -> Indices:
    return np.asarray(pairwise_dots(clusters.sums, l2_normalise(speakers.sums)).argmax(axis=1))


def _refine(speakers: Clusters, clusters: Clusters) -> Clusters:
    """Reassign each cluster to its nearest centroid, as spherical k-means does.

    Agglomeration alone never undoes a bad merge.
    """
    for _ in range(_KMEANS_ITERATIONS):
        speakers = clusters.merge(_nearest_centroids(speakers, clusters))
    return speakers


def _add_speaker(
    speakers: Clusters, rejected: Clusters, clusters: Clusters
) -> tuple[Clusters, Clusters]:
    """Split a speaker in two, or promote the largest rejected cluster. Return both, updated."""
    labels = _nearest_centroids(speakers, clusters)
    halves = {
        speaker: members.merge(agglomerate(members, ward_score, down_to=2))
        for speaker in range(len(speakers))
        if len(members := clusters[labels == speaker]) > 1
    }
    split = min(halves, key=lambda each: ward_score(halves[each], halves[each])[0, 1])
    if len(rejected) and normalised_cosine(halves[split], halves[split])[0, 1] > _SPLIT_THRESHOLD:
        return Clusters.concatenate([speakers, rejected[:1]]), rejected[1:]
    others = speakers[np.arange(len(speakers)) != split]
    return Clusters.concatenate([others, halves[split]]), rejected


def _assign_speakers(batch: Sequence[SpeakerSegment], centroids: Floats) -> Iterator[Turn]:
    """Yield each segment as a turn of its best-scoring speaker."""
    if len(centroids) < 2:
        yield from (Turn(segment.start, segment.end, 0) for segment in batch)
        return
    for _, window in groupby(batch, attrgetter("window")):
        local = defaultdict(list)
        for segment in window:
            local[segment.local_speaker].append(segment)
        penalties = np.zeros(len(centroids))
        for segments in sorted(local.values(), key=lambda own: -sum(s.clean_samples for s in own)):
            speakers = (_speaker_scores(segments, centroids) - penalties).argmax(axis=1)
            penalties[speakers] = _TAKEN_PENALTY
            for segment, speaker in zip(segments, speakers.tolist(), strict=True):
                yield Turn(segment.start, segment.end, speaker)


def _speaker_scores(segments: Sequence[SpeakerSegment], centroids: Floats) -> Floats:
    """Score one local speaker's segments against the centroids, by (segment, speaker).

    At least one of the segments has an embedding.
    """
    embedded = [index for index, segment in enumerate(segments) if segment.embedding]
    cosines = pairwise_dots(unit_embeddings([segments[index] for index in embedded]), centroids)
    weights = np.maximum(
        [segments[index].clean_samples / EMBEDDING_SAMPLES for index in embedded], _MIN_WEIGHT
    )
    mean_cosines = np.average(cosines, axis=0, weights=weights)
    scores = np.tile(mean_cosines, (len(segments), 1))
    own = weights[:, None]
    blended = own * cosines + _LOCAL_SPEAKER_WEIGHT * mean_cosines
    scores[embedded] = blended / (own + _LOCAL_SPEAKER_WEIGHT)
    return scores
