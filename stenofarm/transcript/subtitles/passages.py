"""Gathers the sentences that may have to share a cue, and drafts their cues in order."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from stenofarm.text.unicode import BIDI_CONTROLS, is_right_to_left, one_line, spaced_after
from stenofarm.transcript.parties import label_of, party_of
from stenofarm.transcript.subtitles.breaks import break_costs
from stenofarm.transcript.subtitles.division import Draft, Passage
from stenofarm.transcript.subtitles.limits import MIN_CUE_MS, CueLimits, to_ms
from stenofarm.transcript.subtitles.pieces import Piece, cut_pieces
from stenofarm.transcript.types import Segment

# Sentences that are further apart never share a cue.
_MAX_JOINED_PAUSE_MS = 800
# What is held at a time, however fast the speech.
_MAX_SENTENCES = 12


@dataclass(frozen=True)
class _Sentence:
    segment: Segment
    text: str
    party: str | None
    start: int
    end: int


def draft_cues(
    segments: Iterable[Segment], duration: int, limits: CueLimits, labelled: bool
) -> Iterator[Draft]:
    """Give cues by their start. Those of different parties may overlap."""
    waiting: list[tuple[int, int, Draft]] = []
    order, since = count(), 0
    for sentences, following in _passages(segments, limits):
        party = sentences[0].party
        until = following.start if following else duration
        label = label_of(party) if labelled else ""
        passage = Passage(*_pieces(sentences), (since, until), limits, label)
        for draft in passage.drafts(party, is_right_to_left(sentences[0].text)):
            heapq.heappush(waiting, (draft.start, next(order), draft))
            since = max(since, draft.end_wanted)
        while waiting and (not following or waiting[0][0] <= until):
            yield heapq.heappop(waiting)[-1]


def _passages(
    segments: Iterable[Segment], limits: CueLimits
) -> Iterator[tuple[list[_Sentence], _Sentence | None]]:
    """Give each with the sentence that follows it."""
    held: list[_Sentence] = []
    for segment in segments:
        if not (text := one_line(BIDI_CONTROLS.sub("", segment.text))):
            continue
        times = to_ms(segment.start), to_ms(segment.end)
        sentence = _Sentence(segment, text, party_of(segment), *times)
        if held and (len(held) == _MAX_SENTENCES or not _may_share(held[-1], sentence, limits)):
            yield held, sentence
            held = []
        held.append(sentence)
    if held:
        yield held, None


def _may_share(one: _Sentence, other: _Sentence, limits: CueLimits) -> bool:
    """Only if either might be gone too soon by itself."""

    def is_hurried(sentence: _Sentence, until: int) -> bool:
        reading = len(sentence.text) * limits.ms_per_character
        return until - sentence.start < max(reading, MIN_CUE_MS)

    return (
        (one.party, one.segment.language) == (other.party, other.segment.language)
        and is_right_to_left(one.text) == is_right_to_left(other.text)
        and 0 <= other.start - one.end <= _MAX_JOINED_PAUSE_MS
        and (is_hurried(one, other.start) or is_hurried(other, other.end))
    )


def _pieces(sentences: Iterable[_Sentence]) -> tuple[list[Piece], list[float]]:
    pieces: list[Piece] = []
    costs: list[float] = []
    for sentence in sentences:
        own = cut_pieces(sentence.segment, sentence.text)
        costs += break_costs(own, sentence.text, sentence.segment.language)
        own[0].spaced = bool(pieces) and spaced_after(pieces[-1].text, own[0].text)[0] == " "
        pieces += own
    return pieces, costs
