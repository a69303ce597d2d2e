"""Gives each piece to one of the recording's speakers, and joins the pieces into turns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from stenofarm.speech.speakers.clustering import Count, find_voices
from stenofarm.speech.speakers.listening import PRINT_SAMPLES
from stenofarm.speech.speakers.pieces import Floats, Piece, products, voiceprints
from stenofarm.transcript.speakers import Turn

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
