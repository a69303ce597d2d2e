"""Makes subtitle cues from segments: groups short sentences, and decides when each cue is shown."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from stenofarm.text.unicode import BIDI_CONTROLS, is_right_to_left, one_line, spaced_after
from stenofarm.transcript.export.subtitles.breaks import TextUnit, break_costs, split_units
from stenofarm.transcript.export.subtitles.layout import CueSplitter, UntimedCue
from stenofarm.transcript.export.subtitles.limits import (
    DEFAULT_LIMITS,
    MAX_LEAD_MS,
    MIN_CUE_MS,
    CueLimits,
    to_ms,
)
from stenofarm.transcript.types import Segment

# A blank between two cues that is shorter than this is seen as a flicker.
_FLICKER_MS = 250

# Sentences that are further apart never share a cue.
_MAX_JOINED_PAUSE_MS = 800
# What is held at a time, however fast the speech.
_MAX_SENTENCES = 12


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: list[str]
    speaker: str | None = None
    is_right_to_left: bool = False


def make_cues(
    segments: Iterable[Segment],
    duration: float,
    limits: CueLimits = DEFAULT_LIMITS,
    *,
    labelled: bool = False,
) -> Iterator[Cue]:
    """Yield cues by their start. Two overlap only if their speakers talk at once.

    If `labelled`, a cue's lines begin with its speaker's name, which counts towards the limits.
    """
    ending, longest = to_ms(duration), limits.max_cue_ms
    latest_start = latest_end = 0
    ends: dict[str | None, int] = {}
    for cue, following in _pair_with_next(_untimed_cues(segments, ending, limits, labelled)):
        start = max(cue.start, latest_start, ends.get(cue.speaker, 0))
        due = min(following.start, ending) if following else ending
        wanted, end = min(cue.wanted_duration, longest), cue.wanted_end
        # A cue that is too brief may need the blank before it.
        if following and due - end < _FLICKER_MS and not _is_too_brief(following):
            end = due
        end = max(min(end, due, start + longest), start + 1)
        start = min(start, max(end - wanted, cue.start - MAX_LEAD_MS, latest_end))
        latest_start, latest_end, ends[cue.speaker] = start, max(latest_end, end), end
        yield Cue(start / 1000, end / 1000, cue.lines, cue.speaker, cue.is_right_to_left)


def speaker_name(segment: Segment) -> str | None:
    """Return the segment's speaker, or else its channel, as the text formats name them."""
    if speaker := one_line(segment.speaker or ""):
        # "A:" alone would read as an answer, or as an item of a list.
        return speaker if segment.speaker_named else f"Speaker {speaker}"
    return None if segment.channel is None else f"Channel {segment.channel}"


def speaker_prefix(speaker: str | None) -> str:
    """Return what comes before a speaker's words in a format that has no markup for it."""
    return f"{speaker}: " if speaker else ""


def _is_too_brief(cue: UntimedCue) -> bool:
    return cue.end - cue.start < cue.wanted_duration


def _pair_with_next(cues: Iterable[UntimedCue]) -> Iterator[tuple[UntimedCue, UntimedCue | None]]:
    """Pair each cue with the next that it must end before. Overlapping speech is passed over."""
    held: deque[UntimedCue] = deque()

    def following() -> UntimedCue | None:
        first, *later = held
        return next((d for d in later if d.speaker == first.speaker or d.start >= first.end), None)

    for cue in cues:
        held.append(cue)
        while found := following():
            yield held.popleft(), found
    while held:
        found = following()
        yield held.popleft(), found


@dataclass(frozen=True)
class _Sentence:
    segment: Segment
    text: str
    speaker: str | None
    start: int
    end: int


def _untimed_cues(
    segments: Iterable[Segment], duration: int, limits: CueLimits, labelled: bool
) -> Iterator[UntimedCue]:
    """Yield cues by their start. Those of different speakers may overlap."""
    waiting: list[tuple[int, int, UntimedCue]] = []
    order, since = count(), 0
    for sentences, following in _group_sentences(segments, limits):
        speaker = sentences[0].speaker
        until = following.start if following else duration
        label = speaker_prefix(speaker) if labelled else ""
        splitter = CueSplitter(*_units_and_costs(sentences), (since, until), limits, label)
        for cue in splitter.cues(speaker, is_right_to_left(sentences[0].text)):
            heapq.heappush(waiting, (cue.start, next(order), cue))
            since = max(since, cue.wanted_end)
        while waiting and (not following or waiting[0][0] <= until):
            yield heapq.heappop(waiting)[-1]


def _group_sentences(
    segments: Iterable[Segment], limits: CueLimits
) -> Iterator[tuple[list[_Sentence], _Sentence | None]]:
    """Yield each run of sentences that may share cues, with the sentence that follows it."""
    held: list[_Sentence] = []
    for segment in segments:
        if not (text := one_line(BIDI_CONTROLS.sub("", segment.text))):
            continue
        times = to_ms(segment.start), to_ms(segment.end)
        sentence = _Sentence(segment, text, speaker_name(segment), *times)
        if held and (len(held) == _MAX_SENTENCES or not _may_share_cue(held[-1], sentence, limits)):
            yield held, sentence
            held = []
        held.append(sentence)
    if held:
        yield held, None


def _may_share_cue(one: _Sentence, other: _Sentence, limits: CueLimits) -> bool:
    """Return whether two sentences may share a cue: only if either is too brief by itself."""

    def is_too_brief(sentence: _Sentence, until: int) -> bool:
        reading = len(sentence.text) * limits.ms_per_character
        return until - sentence.start < max(reading, MIN_CUE_MS)

    return (
        (one.speaker, one.segment.language) == (other.speaker, other.segment.language)
        and is_right_to_left(one.text) == is_right_to_left(other.text)
        and 0 <= other.start - one.end <= _MAX_JOINED_PAUSE_MS
        and (is_too_brief(one, other.start) or is_too_brief(other, other.end))
    )


def _units_and_costs(sentences: Iterable[_Sentence]) -> tuple[list[TextUnit], list[float]]:
    units: list[TextUnit] = []
    costs: list[float] = []
    for sentence in sentences:
        own = split_units(sentence.segment, sentence.text)
        costs += break_costs(own, sentence.text, sentence.segment.language)
        own[0].spaced = bool(units) and spaced_after(units[-1].text, own[0].text)[0] == " "
        units += own
    return units, costs
