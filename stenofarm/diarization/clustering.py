"""The second step of diarization: clusters speaker embeddings into speakers, in bounded memory.

Agglomerative clustering proposes speakers. Those that are only noise or fillers are dropped, and
one that holds two similar voices is bisected. Both decisions use soft constraints from the
segmentation network: two local speakers of one window are a cannot-link, and two segments of one
local speaker a must-link (Wagstaff et al., "Constrained k-means clustering with background
knowledge", 2001). Each channel is clustered on its own.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from stenofarm.diarization.clusters import (
    Clusters,
    Labels,
    agglomerate,
    kmeans,
    mean_cosine,
    normalised_cosine,
    ward_score,
)
from stenofarm.diarization.embeddings import (
    EMBEDDING_SAMPLES,
    Floats,
    SpeakerSegment,
    unit_embeddings,
)
from stenofarm.timebase import to_samples

# The closest embeddings are merged down to this many clusters. Sampling would lose rare speakers.
MAX_CLUSTERS = 400
# Clusters are merged from this mean cosine, and then from this normalised cosine.
_COSINE_THRESHOLD = 0.5
_MERGE_THRESHOLD = 0.65

# A weight of 1 is `EMBEDDING_SAMPLES` of clean speech.
# Coughs, laughs and crosstalk form clusters too, and larger ones in a longer recording. So a
# speaker needs this weight times the root of the whole: about 1 s of 30 s, 4 s of 10 min, or
# 15 s of 3 h.
_MIN_SPEAKER_WEIGHT = 0.1
# A few embeddings may stray far from their speaker. So a cluster of less than this weight is taken
# for another's at a lower normalised cosine.
_SMALL_WEIGHT, _SMALL_THRESHOLD = 2, 0.4
# Someone who talks for long also laughs, shouts and quotes. So is a cluster that is this many times
# smaller than another.
_SATELLITE_RATIO, _SATELLITE_THRESHOLD = 20, 0.5
# How far unanimous constraints move those thresholds, and the weight of a prior that they agree.
_CONSTRAINT_SHIFT, _CONSTRAINT_PRIOR = 0.15, 1
# Embeddings of "um" and "okay" are alike for being short, whoever says them. A cluster of such
# weights, and so many times smaller than the largest, has to be confirmed by cannot-links.
_FILLER_WEIGHT, _FILLER_RATIO = 0.7, 3

# The normalised cosine of two halves of one voice is about this, and seldom under the threshold.
_SAME_VOICE, _SPLIT_THRESHOLD = 0.9, 0.8
# Segmentation often runs two similar voices together, but seldom parts one. So a split's threshold
# has risen all the way from a merge's once this share of the constraints are cannot-links.
_SPLIT_CANNOT_LINK_SHARE = 0.2
# Bisection starts from Ward's two clusters, and from this many of the heaviest cannot-links.
_CANNOT_LINK_SEEDS = 8
# Keeps the larger of two splits ahead where neither shows a second voice.
_MIN_CONTRAST = 0.01
# Segmentation now and then takes one voice for two, but hardly ever two for three. So there are
# three speakers at least if over this share of the windows have three who each talk for so long.
_THREE_SPEAKER_SHARE, _MIN_LOCAL_TALK = 0.1, to_samples(0.3)

_Indices = NDArray[np.int64]


@dataclass(frozen=True)
class SpeakerCount:
    """A job's bounds on the number of speakers, on all channels together."""

    fewest: int | None = None
    most: int | None = None


def cluster_speakers(
    batches: Iterable[Sequence[SpeakerSegment]],
    count: SpeakerCount,
    speaking: Iterable[int | None] = (),
) -> dict[int | None, Clusters]:
    """Return at least one speaker for each channel that has a segment, or is among `speaking`."""
    summaries = defaultdict(_ChannelSummary, {channel: _ChannelSummary() for channel in speaking})
    size = 0
    for batch in batches:
        size = max([size, *(segment.embedding_size for segment in batch)])
        for channel in dict.fromkeys(segment.channel for segment in batch):
            summaries[channel].add([segment for segment in batch if segment.channel == channel])
    channels = {
        channel: _Partition(each.preclusters, each.fewest_speakers)
        for channel, each in summaries.items()
        if each.preclusters
    }
    unclustered = [channel for channel in summaries if channel not in channels]
    found = len(unclustered) + sum(map(len, channels.values()))
    for _ in range(found - (count.most or found)):
        if mergeable := [each for each in channels.values() if len(each) > 1]:
            max(mergeable, key=_Partition.best_merge_score).merge_closest()
    _add_speakers(channels.values(), (count.fewest or found) - found)
    speakers = {channel: each.speakers for channel, each in channels.items()}
    return speakers | {channel: Clusters(np.zeros((1, size + 2))) for channel in unclustered}


@dataclass(frozen=True)
class _ConstrainedClusters:
    """Clusters, and the weight of the constraints between each two of them."""

    clusters: Clusters
    cannot_link: Floats
    must_link: Floats

    @classmethod
    def of(cls, segments: Sequence[SpeakerSegment]) -> "_ConstrainedClusters":
        weights = np.array([segment.clean_samples / EMBEDDING_SAMPLES for segment in segments])
        window, local = np.array([(each.window, each.local_speaker) for each in segments]).T
        links = np.minimum.outer(weights, weights) * np.equal.outer(window, window)
        is_same = np.equal.outer(local, local)
        clusters = Clusters.singletons(unit_embeddings(segments), weights)
        return cls(clusters, links * ~is_same, links * is_same)

    def __len__(self) -> int:
        return len(self.clusters)

    def __add__(self, later: "_ConstrainedClusters") -> "_ConstrainedClusters":
        """Concatenate the clusters of different windows, which no constraint links."""

        def block_diagonal(first: Floats, second: Floats) -> Floats:
            joined = np.pad(first, (0, len(second)))
            joined[len(first) :, len(first) :] = second
            return joined

        return _ConstrainedClusters(
            Clusters.concatenate([self.clusters, later.clusters]),
            block_diagonal(self.cannot_link, later.cannot_link),
            block_diagonal(self.must_link, later.must_link),
        )

    def __getitem__(self, chosen: _Indices) -> "_ConstrainedClusters":
        pairs = np.ix_(chosen, chosen)
        return _ConstrainedClusters(
            self.clusters[chosen], self.cannot_link[pairs], self.must_link[pairs]
        )

    def merge(self, labels: Labels) -> "_ConstrainedClusters":
        size = int(labels.max()) + 1
        cells = np.add.outer(labels * size, labels).ravel()
        cannot_link, must_link = (
            np.bincount(cells, links.ravel(), size * size).reshape(size, size).astype(np.float64)
            for links in (self.cannot_link, self.must_link)
        )
        return _ConstrainedClusters(self.clusters.merge(labels), cannot_link, must_link)

    def shares(self) -> tuple[Floats, Floats]:
        """Return the shares of cannot-links and must-links of each pair. Few make both small."""
        total = self.cannot_link + self.must_link + _CONSTRAINT_PRIOR
        return self.cannot_link / total, self.must_link / total


class _ChannelSummary:
    """What clustering needs of one channel's segments, in bounded memory."""

    def __init__(self) -> None:
        # None until there is clean speech.
        self.preclusters: _ConstrainedClusters | None = None
        # How many windows have each number of local speakers.
        self._windows: Counter[int] = Counter()

    def add(self, segments: Sequence[SpeakerSegment]) -> None:
        talk: Counter[tuple[int, int]] = Counter()
        for segment in segments:
            talk[segment.window, segment.local_speaker] += segment.end - segment.start
        talkers = Counter(window for (window, _), n in talk.items() if n >= _MIN_LOCAL_TALK)
        self._windows.update(talkers.values())
        if clean := [segment for segment in segments if segment.clean_samples]:
            added = _ConstrainedClusters.of(clean)
            held = self.preclusters + added if self.preclusters else added
            if len(held) > 2 * MAX_CLUSTERS:
                held = held.merge(agglomerate(held.clusters, mean_cosine, down_to=MAX_CLUSTERS))
            self.preclusters = held

    @property
    def fewest_speakers(self) -> int:
        return 3 if self._windows[3] > _THREE_SPEAKER_SHARE * self._windows.total() else 1


@dataclass(frozen=True)
class _Split:
    """Some of one speaker's preclusters, which might be another speaker."""

    moved: _Indices
    # The lesser and the greater of the two halves' weights.
    weights: tuple[float, float]
    similarity: float
    cannot_link_share: float

    @property
    def gain(self) -> float:
        """Ward's criterion, less what the halves of any one voice would have.

        So a stray embedding, however odd, counts for less than a real but similar voice.
        """
        evidence = _CONSTRAINT_SHIFT * self.cannot_link_share
        contrast = max(_SAME_VOICE - self.similarity + evidence, _MIN_CONTRAST)
        return contrast / sum(1 / weight for weight in self.weights)


class _Partition:
    """The division of one channel's preclusters among its speakers."""

    def __init__(self, preclusters: _ConstrainedClusters, fewest: int) -> None:
        self._preclusters, clusters = preclusters, preclusters.clusters
        # By the speaker's members. A split leaves the bisections of the other speakers as they are.
        self._known_bisections: dict[bytes, list[_Split]] = {}
        self._min_weight = _MIN_SPEAKER_WEIGHT * sqrt(clusters.weights.sum())
        labels = agglomerate(clusters, mean_cosine, threshold=_COSINE_THRESHOLD)
        merged = agglomerate(clusters.merge(labels), normalised_cosine, threshold=_MERGE_THRESHOLD)
        self._proposals = merged[labels]
        self._labels = self._keep_real_speakers(self._proposals)
        speaker = 0
        while speaker < len(self):
            if splits := list(filter(self._shows_two_voices, self._bisections(speaker))):
                self.apply(max(splits, key=attrgetter("gain")))
            else:
                speaker += 1
        self._labels = self._keep_real_speakers(self._labels)
        _add_speakers([self], fewest - len(self))

    def __len__(self) -> int:
        return int(self._labels.max()) + 1

    @property
    def speakers(self) -> Clusters:
        return self._preclusters.clusters.merge(self._labels)

    def best_merge_score(self) -> float:
        scores = ward_score(self.speakers, self.speakers)
        return float(scores[np.triu_indices(len(self), 1)].max())

    def merge_closest(self) -> None:
        self._labels = agglomerate(self.speakers, ward_score, down_to=len(self) - 1)[self._labels]

    def possible_splits(self) -> Iterator[_Split]:
        """Yield the ways to one more speaker: a bisection, or a proposal that was dropped."""
        for speaker in range(len(self)):
            yield from self._bisections(speaker)
            members = np.flatnonzero(self._labels == speaker)
            proposals, sizes = np.unique(self._proposals[members], return_counts=True)
            for proposal in np.delete(proposals, sizes.argmax()):
                yield self._split(members, self._proposals[members] == proposal)

    def apply(self, split: _Split) -> None:
        self._labels[split.moved] = len(self)

    def _keep_real_speakers(self, labels: Labels) -> Labels:
        proposed = self._preclusters.merge(labels)
        kept = _real_speakers(proposed, self._min_weight)
        return kmeans(proposed.clusters[kept], self._preclusters.clusters)

    def _bisections(self, speaker: int) -> list[_Split]:
        members = np.flatnonzero(self._labels == speaker)
        if (key := members.tobytes()) not in self._known_bisections:
            self._known_bisections[key] = list(self._bisect(members))
        return self._known_bisections[key]

    def _bisect(self, members: _Indices) -> Iterator[_Split]:
        own = self._preclusters[members]
        seeds = [own.clusters.merge(agglomerate(own.clusters, ward_score, down_to=2))]
        pairs = np.argwhere(np.triu(own.cannot_link, 1))
        heaviest = np.argsort(-own.cannot_link[tuple(pairs.T)], kind="stable")[:_CANNOT_LINK_SEEDS]
        for seed in [*seeds, *(own.clusters[pair] for pair in pairs[heaviest])]:
            if (halves := kmeans(seed, own.clusters)).any():
                yield self._split(members, halves > 0)

    def _split(self, members: _Indices, is_moved: NDArray[np.bool_]) -> _Split:
        halves = self._preclusters[members].merge(is_moved.astype(np.int64))
        lesser, greater = sorted(halves.clusters.weights.tolist())
        similarity = normalised_cosine(halves.clusters, halves.clusters)[0, 1]
        cannot_link_shares, _ = halves.shares()
        return _Split(members[is_moved], (lesser, greater), similarity, cannot_link_shares[0, 1])

    def _shows_two_voices(self, split: _Split) -> bool:
        lesser, greater = split.weights
        min_weight = max(self._min_weight, _SMALL_WEIGHT, greater / _SATELLITE_RATIO)
        threshold = np.interp(
            split.cannot_link_share,
            [0, _SPLIT_CANNOT_LINK_SHARE],
            [_MERGE_THRESHOLD, _SPLIT_THRESHOLD],
        )
        return bool(lesser >= min_weight and split.similarity < threshold)


def _add_speakers(partitions: Collection[_Partition], count: int) -> None:
    """Make the `count` splits that gain the most, or as many as there are."""
    for _ in range(count):
        if splits := [(split, each) for each in partitions for split in each.possible_splits()]:
            split, partition = max(splits, key=lambda pair: pair[0].gain)
            partition.apply(split)


def _real_speakers(proposed: _ConstrainedClusters, min_weight: float) -> _Indices:
    """Return the clusters that are neither noise, nor fillers, nor strays of a larger one."""
    clusters, weights = proposed.clusters, proposed.clusters.weights
    similarities, evidence = normalised_cosine(clusters, clusters), np.subtract(*proposed.shares())
    # A speaker's sentences come before its fillers, even where those weigh more.
    largest, *others = np.argsort(-weights * clusters.mean_weights, kind="stable").tolist()
    kept = [largest]
    for each in others:
        weight, similarity, differs = weights[each], similarities[each, kept], evidence[each, kept]
        is_terse = clusters.mean_weights[each] < _FILLER_WEIGHT
        may_be_fillers = is_terse and weights[largest] > _FILLER_RATIO * weight
        is_alike = similarity >= min(similarity.max(), _SMALL_THRESHOLD)
        is_confirmed = differs.min() >= 0 and differs[is_alike].min() > 0
        is_satellite = weights[kept] > _SATELLITE_RATIO * weight
        thresholds = np.where(is_satellite, _SATELLITE_THRESHOLD, np.inf)
        if weight < _SMALL_WEIGHT:
            thresholds[:] = _SMALL_THRESHOLD
        is_stray = (similarity > thresholds + _CONSTRAINT_SHIFT * differs).any()
        if weight >= min_weight and not is_stray and (is_confirmed or not may_be_fillers):
            kept.append(each)
    return np.array(kept)
