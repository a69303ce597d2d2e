"""Finds how many speakers a recording has, and a voiceprint of each, in bounded memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import sqrt
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from stenofarm.diarization.embeddings import (
    PRINT_SAMPLES,
    Floats,
    Piece,
    products,
    unit,
    voiceprints,
)
from stenofarm.transcript.speakers import Turn

# MERGED FROM groups:
# Sets of voiceprints that are kept only as sums, and three ways to join the most alike.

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


# MERGED FROM clustering:

# The closest prints are summed until so many groups are left. A sample would lose rare speakers.
MAX_GROUPS = 400
# Groups whose prints have this mean cosine are one voice, without a closer look.
_SURE_COSINE = 0.5
_SAME_LIKENESS = 0.65
# Two halves of a speaker that are less alike than this are parted first, if a hint asks for more.
_DOUBTFUL_LIKENESS = 0.8
# Coughs, laughs and crosstalk form groups too, and larger ones in a longer recording. So a speaker
# needs this weight times the root of the whole: some 1 s of 30 s, 4 s of 10 min, 15 s of 3 h.
_SPEAKER_WEIGHT = 0.1
# Someone who talks for long also laughs, shouts and quotes. So a group that is this many times
# smaller than another is taken for its voice at a lower likeness.
_STRAY_RATIO, _STRAY_LIKENESS = 20, 0.5
_REFINEMENTS = 3


@dataclass(frozen=True)
class Count:
    fewest: int | None = None
    most: int | None = None


def find_voices(batches: Iterable[Sequence[Piece]], count: Count) -> Floats:
    """Give a row of length 1 for each speaker, or none if no piece has a clear print."""
    groups = _summary(batches)
    if groups is None:
        return np.empty((0, 0))
    found = groups.joined(agglomerate(groups, mean_cosine, floor=_SURE_COSINE))
    found = found.joined(agglomerate(found, likeness, floor=_SAME_LIKENESS))
    found = found[np.argsort(-found.weights, kind="stable")]
    is_speaker = (found.weights >= _SPEAKER_WEIGHT * sqrt(groups.weights.sum())) & ~_is_stray(found)
    is_speaker[0] = True
    speakers, spare = _refined(found[is_speaker], groups), found[~is_speaker]
    if count.most and len(speakers) > count.most:
        fewer = speakers.joined(agglomerate(speakers, cheapness, down_to=count.most))
        speakers = _refined(fewer, groups)
    for _ in range(min(count.fewest or 1, len(groups)) - len(speakers)):
        speakers, spare = _one_more(speakers, spare, groups)
    return unit(speakers.sums)


def _summary(batches: Iterable[Sequence[Piece]]) -> Groups | None:
    parts: list[Groups] = []
    for batch in batches:
        if clear := [piece for piece in batch if piece.heard]:
            weights = np.array([piece.heard / PRINT_SAMPLES for piece in clear])
            parts.append(Groups.of_single(voiceprints(clear), weights))
        if sum(map(len, parts)) > 2 * MAX_GROUPS:
            held = Groups.of_all(parts)
            parts = [held.joined(agglomerate(held, mean_cosine, down_to=MAX_GROUPS))]
    return Groups.of_all(parts) if parts else None


def _is_stray(found: Groups) -> NDArray[np.bool_]:
    is_dwarfed = found.weights > _STRAY_RATIO * found.weights[:, None]
    return np.asarray((is_dwarfed & (likeness(found, found) > _STRAY_LIKENESS)).any(axis=1))


def _nearest(speakers: Groups, groups: Groups) -> Indices:
    return np.asarray(products(groups.sums, unit(speakers.sums)).argmax(axis=1))


def _refined(speakers: Groups, groups: Groups) -> Groups:
    """Joining never takes a step back, so let each group move to the speaker it is most like."""
    for _ in range(_REFINEMENTS):
        speakers = groups.joined(_nearest(speakers, groups))
    return speakers


def _one_more(speakers: Groups, spare: Groups, groups: Groups) -> tuple[Groups, Groups]:
    """Part a speaker in two, or take the largest of the groups that were too small."""
    labels = _nearest(speakers, groups)
    halves = {
        speaker: own.joined(agglomerate(own, cheapness, down_to=2))
        for speaker in range(len(speakers))
        if len(own := groups[labels == speaker]) > 1
    }
    parted = min(halves, key=lambda each: cheapness(halves[each], halves[each])[0, 1])
    if len(spare) and likeness(halves[parted], halves[parted])[0, 1] > _DOUBTFUL_LIKENESS:
        return Groups.of_all([speakers, spare[:1]]), spare[1:]
    return Groups.of_all([speakers[np.arange(len(speakers)) != parted], halves[parted]]), spare


# MERGED FROM turns:
# Gives each piece to one of the recording's speakers, and joins the pieces into turns.

# The segmentation network is usually right about who is who within a window, but not always. So a
# piece leans towards the others of its voice, and away from a speaker that a clearer voice took.
_VOICE_WEIGHT = 0.5
_TAKEN_COST = 0.1
# Lets a print count that has another voice in it.
_MIN_WEIGHT = 0.1


def find_turns(batches: Callable[[], Iterable[Sequence[Piece]]], count: Count) -> list[Turn]:
    """`batches` is read twice, in the recording's order, so that the prints are never all held."""
    voices = find_voices(batches(), count)
    turns: list[Turn] = []
    latest: dict[int, int] = {}
    for batch in batches():
        for turn in sorted(_attributed(batch, voices), key=attrgetter("start")):
            at = latest.get(turn.speaker)
            if at is not None and turn.start <= turns[at].end and turn.end >= turns[at].start:
                start, end = min(turns[at].start, turn.start), max(turns[at].end, turn.end)
                turns[at] = Turn(start, end, turn.speaker)
            else:
                latest[turn.speaker] = len(turns)
                turns.append(turn)
    return turns


def _attributed(batch: Sequence[Piece], voices: Floats) -> Iterator[Turn]:
    if len(voices) < 2:
        yield from (Turn(piece.start, piece.end, 0) for piece in batch)
        return
    for _, window in groupby(batch, attrgetter("window")):
        by_voice = defaultdict(list)
        for piece in window:
            by_voice[piece.voice].append(piece)
        costs = np.zeros(len(voices))
        for pieces in sorted(by_voice.values(), key=lambda own: -sum(p.heard for p in own)):
            speakers = (_scores(pieces, voices) - costs).argmax(axis=1)
            costs[speakers] = _TAKEN_COST
            for piece, speaker in zip(pieces, speakers.tolist(), strict=True):
                yield Turn(piece.start, piece.end, speaker)


def _scores(pieces: Sequence[Piece], voices: Floats) -> Floats:
    """(piece, speaker), for the pieces of one voice in one window. At least one has a print."""
    printed = [index for index, piece in enumerate(pieces) if piece.voiceprint]
    cosines = products(voiceprints([pieces[index] for index in printed]), voices)
    weights = np.maximum([pieces[index].heard / PRINT_SAMPLES for index in printed], _MIN_WEIGHT)
    shared = np.average(cosines, axis=0, weights=weights)
    scores = np.tile(shared, (len(pieces), 1))
    own = weights[:, None]
    scores[printed] = (own * cosines + _VOICE_WEIGHT * shared) / (own + _VOICE_WEIGHT)
    return scores
