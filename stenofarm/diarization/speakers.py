"""The third step of diarization: assigns every segment to a speaker, and makes turns of them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from stenofarm.diarization.clustering import SpeakerCount, cluster_speakers
from stenofarm.diarization.clusters import Clusters
from stenofarm.diarization.embeddings import (
    EMBEDDING_SAMPLES,
    Floats,
    SpeakerSegment,
    l2_normalise,
    pairwise_dots,
    unit_embeddings,
)
from stenofarm.transcript.stitching.speakers import Turn

# Segmentation is usually right about who is who within a window, but not always. So a segment leans
# towards the others of its local speaker, and away from a speaker already assigned to a local
# speaker with more clean speech.
_LOCAL_SPEAKER_WEIGHT = 0.5
_TAKEN_PENALTY = 0.1
# Lets an embedding of overlapped speech count.
_MIN_WEIGHT = 0.1


@dataclass(frozen=True)
class Speakers:
    """Who speaks when. `clusters` and `channels` are by speaker number.

    The cluster of a speaker who has no clean speech has no weight.
    """

    turns: list[Turn]
    clusters: Clusters
    channels: list[int | None]

    @property
    def centroids(self) -> Floats:
        return l2_normalise(self.clusters.sums)

    def on_channel(self, channel: int | None) -> list[int]:
        return [speaker for speaker, own in enumerate(self.channels) if own == channel]


def find_speakers(
    batches: Callable[[], Iterable[Sequence[SpeakerSegment]]],
    count: SpeakerCount,
    speaking: Iterable[int | None] = (),
) -> Speakers:
    """Cluster the segments into speakers, and merge each speaker's adjacent segments into turns.

    `batches` is read twice, in the recording's order, so that the embeddings are never all held.
    Each of the `speaking` channels has a speaker within the count, even if it has no segment.
    """
    if not (by_channel := cluster_speakers(batches(), count, speaking)):
        return Speakers([], Clusters(np.empty((0, 2))), [])
    channels = [channel for channel, found in by_channel.items() for _ in range(len(found))]
    speakers = Speakers([], Clusters.concatenate(list(by_channel.values())), channels)
    for batch in batches():
        speakers.turns.extend(merge_turns(_assign_speakers(batch, speakers)))
    return Speakers(merge_turns(speakers.turns), speakers.clusters, channels)


def merge_turns(turns: Iterable[Turn]) -> list[Turn]:
    """Sort turns by their start, and merge those of one speaker that touch."""
    merged: list[Turn] = []
    latest: dict[int, int] = {}
    for turn in sorted(turns, key=attrgetter("start")):
        at = latest.get(turn.speaker)
        if at is not None and turn.start <= merged[at].end:
            merged[at] = replace(merged[at], end=max(merged[at].end, turn.end))
        else:
            latest[turn.speaker] = len(merged)
            merged.append(turn)
    return merged


def fit_to_channel_activity(speakers: Speakers, activity: Sequence[Turn]) -> Speakers:
    """Replace the turns by the channels' activity, each moment of it the nearest speaker's there.

    A channel shows a short reply or an overlap that segmentation of the downmix misses. Each
    active channel must have a speaker.
    """
    turns: list[Turn] = []
    for channel in sorted({each.speaker for each in activity}):
        own = [turn for turn in speakers.turns if turn.channel == channel]
        own = own or [Turn(0, 0, speakers.on_channel(channel)[0], channel)]
        turns += _nearest_speakers([each for each in activity if each.speaker == channel], own)
    return Speakers(merge_turns(turns), speakers.clusters, speakers.channels)


def _nearest_speakers(spans: Iterable[Turn], turns: Iterable[Turn]) -> Iterator[Turn]:
    """Yield the `spans`, cut where the speaker of the nearest of the sorted `turns` changes.

    A turn that lies within another is yielded as it is, so that the other goes on after it.
    """
    outer: list[Turn] = []
    for turn in turns:
        if outer and turn.end <= outer[-1].end:
            yield turn
        else:
            outer.append(turn)
    borders = [(min(turn.end, after.start) + after.start) // 2 for turn, after in pairwise(outer)]
    for span in spans:
        first, last = bisect_right(borders, span.start), bisect_right(borders, span.end - 1)
        bounds = pairwise([span.start, *borders[first:last], span.end])
        for turn, (start, end) in zip(outer[first : last + 1], bounds, strict=True):
            if start < end:
                yield replace(turn, start=start, end=end)


def _assign_speakers(batch: Sequence[SpeakerSegment], speakers: Speakers) -> Iterator[Turn]:
    """Yield each segment as a turn of the best-scoring speaker on its channel."""
    all_centroids = speakers.centroids
    for (channel, _), window in groupby(batch, attrgetter("channel", "window")):
        candidates = np.array(speakers.on_channel(channel))
        local = defaultdict(list)
        for segment in window:
            local[segment.local_speaker].append(segment)
        penalties = np.zeros(len(candidates))
        for segments in sorted(local.values(), key=lambda own: -sum(s.clean_samples for s in own)):
            best = (_speaker_scores(segments, all_centroids[candidates]) - penalties).argmax(axis=1)
            penalties[best] = _TAKEN_PENALTY
            for segment, speaker in zip(segments, candidates[best].tolist(), strict=True):
                yield Turn(segment.start, segment.end, speaker, channel)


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
