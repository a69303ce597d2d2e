"""Finds how many speakers a recording has, and a voiceprint of each, in bounded memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from stenofarm.speech.speakers.groups import (
    Groups,
    Indices,
    agglomerate,
    cheapness,
    likeness,
    mean_cosine,
)
from stenofarm.speech.speakers.listening import PRINT_SAMPLES
from stenofarm.speech.speakers.pieces import Floats, Piece, products, unit, voiceprints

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
