"""Makes subtitle cues from segments: groups short sentences, and labels the speakers."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

from stenofarm.text.unicode import DIALOGUE_DASH, is_right_to_left, spaced_after
from stenofarm.timebase import to_ms
from stenofarm.transcript.export.subtitles.breaks import TextUnit, break_costs, split_units
from stenofarm.transcript.export.subtitles.grid import MILLISECOND
from stenofarm.transcript.export.subtitles.layout import CueSplitter, Label, Sentence, UntimedCue
from stenofarm.transcript.export.subtitles.limits import (
    DEFAULT_LIMITS,
    MIN_CUE_MS,
    CueLimits,
)
from stenofarm.transcript.export.subtitles.timing import time_cues
from stenofarm.transcript.export.text import plain_line, speaker_name, speaker_prefix
from stenofarm.transcript.types import Segment

# Sentences that are further apart never share a cue.
_MAX_JOINED_PAUSE_MS = 800
# What is held at a time, however fast the speech.
_MAX_SENTENCES = 12
_DASH = "- "


@dataclass(frozen=True)
class Cue:
    # In microseconds, with the offset added.
    start: int
    end: int
    # They begin with the speaker's name or a dash, where the style has one.
    lines: list[str]
    # Its speaker, if the style is to name everyone always.
    speaker: str | None
    language: str
    is_right_to_left: bool


def make_cues(
    segments: Iterable[Segment],
    duration: float,
    limits: CueLimits = DEFAULT_LIMITS,
    *,
    step: int = MILLISECOND,
    has_voice_tags: bool = False,
) -> Iterator[Cue]:
    """Yield cues by their start. Two overlap only if their channels talk at once.

    `step` is the format's precision, in microseconds. If it `has_voice_tags`, they take the place
    of a name in every cue's lines.
    """
    names_all = limits.speaker_style == "always"
    if names_all and has_voice_tags:
        limits = limits.model_copy(update={"speaker_style": "none"})
    untimed = _labelled_cues(segments, to_ms(duration), limits)
    for cue, start, end in time_cues(untimed, to_ms(duration), limits, step):
        sentence = cue.sentence
        speaker = sentence.speaker if names_all else None
        yield Cue(start, end, cue.lines, speaker, sentence.language, sentence.is_right_to_left)


def _labelled_cues(
    segments: Iterable[Segment], duration: int, limits: CueLimits
) -> Iterator[UntimedCue]:
    """Yield cues by their start, but not those that a negative offset puts wholly before zero."""
    waiting: list[tuple[int, int, UntimedCue]] = []
    order, since, zero = count(), 0, -limits.offset_seconds * 1000
    names_all = limits.speaker_style == "always"
    last_speaker: str | None = None
    for sentences, following in _group_sentences(segments, limits):
        first, until = sentences[0], following.start if following else duration
        units, costs = _units_and_costs(sentences)
        # Any cue may follow another speaker's, or be the file's first, and so needs the room.
        is_on_all = names_all or bool(waiting) or until < units[-1].start or first.start < zero
        has_label = is_on_all or first.speaker != last_speaker
        label = Label(_label(first.speaker, limits) if has_label else "", is_on_all)
        for cue in CueSplitter(units, costs, (since, until), limits, label).cues(first):
            if cue.start >= zero or cue.end > zero:
                heapq.heappush(waiting, (cue.start, next(order), cue))
            since = max(since, cue.wanted_end + limits.min_gap_ms)
        while waiting and (not following or waiting[0][0] <= until):
            cue = heapq.heappop(waiting)[-1]
            speaker = cue.sentence.speaker
            is_labelled = names_all or speaker != last_speaker
            yield _with_label(cue, _label(speaker, limits) if is_labelled else "")
            last_speaker = speaker


def _label(speaker: str | None, limits: CueLimits) -> str:
    if limits.speaker_style == "dashes":
        return _DASH
    return "" if limits.speaker_style == "none" else speaker_prefix(speaker)


def _with_label(cue: UntimedCue, label: str) -> UntimedCue:
    if label == _DASH and DIALOGUE_DASH.match("".join(cue.lines)):
        label = ""
    first, *rest = cue.lines
    return replace(cue, lines=list(filter(None, [(label + first).rstrip(), *rest])))


def _group_sentences(
    segments: Iterable[Segment], limits: CueLimits
) -> Iterator[tuple[list[Sentence], Sentence | None]]:
    """Yield each run of sentences that may share cues, with the sentence that follows it."""
    held: list[Sentence] = []
    for segment in segments:
        if not (text := plain_line(segment.text)):
            continue
        times = to_ms(segment.start), to_ms(segment.end)
        sentence = Sentence(segment, text, speaker_name(segment), is_right_to_left(text), *times)
        if held and (len(held) == _MAX_SENTENCES or not _may_share_cue(held[-1], sentence, limits)):
            yield held, sentence
            held = []
        held.append(sentence)
    if held:
        yield held, None


def _may_share_cue(one: Sentence, other: Sentence, limits: CueLimits) -> bool:
    """Return whether two sentences may share a cue: only if either is too brief by itself."""

    def is_too_brief(sentence: Sentence, until: int) -> bool:
        reading = len(sentence.text) * limits.ms_per_character
        return until - limits.min_gap_ms - sentence.start < max(reading, MIN_CUE_MS)

    return (
        (one.speaker, one.channel) == (other.speaker, other.channel)
        and (one.language, one.is_right_to_left) == (other.language, other.is_right_to_left)
        and 0 <= other.start - one.end <= _MAX_JOINED_PAUSE_MS
        and (is_too_brief(one, other.start) or is_too_brief(other, other.end))
    )


def _units_and_costs(sentences: Iterable[Sentence]) -> tuple[list[TextUnit], list[float]]:
    units: list[TextUnit] = []
    costs: list[float] = []
    for sentence in sentences:
        own = split_units(sentence.segment, sentence.text)
        costs += break_costs(own, sentence.text, sentence.language)
        own[0].spaced = bool(units) and spaced_after(units[-1].text, own[0].text)[0] == " "
        units += own
    return units, costs
