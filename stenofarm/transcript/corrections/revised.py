"""Streams a corrected transcript: the machine's, with a revision's changes applied on the way."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, groupby
from operator import attrgetter, itemgetter
from typing import Any

import ijson  # type: ignore[import-untyped]
from msgspec.structs import replace

from stenofarm.text.unicode import join_texts
from stenofarm.timebase import Span, SpanUnion, difference, to_ms, to_samples, to_seconds
from stenofarm.transcript.corrections.changes import Change, Corrections, apply_changes, is_name
from stenofarm.transcript.export.document import (
    in_blocks,
    json_source,
    read_segment_fields,
    write_object,
)
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.timed_words import TimedWord, segment_words

# The longest span whose text one edit replaces. A segment's start moves by no more.
MAX_EDIT_SECONDS = 600
# As in stitching, anything shorter is a breath.
_MIN_GAP = to_samples(1)
_NEW_SEGMENT: Fields = {"language": "und", "avg_logprob": 0.0, "no_speech_prob": 0.0}


def write_revised_json(
    read_json: Callable[[], Iterable[bytes]], corrections: Corrections, with_words: bool
) -> Iterator[bytes]:
    """Stream a corrected `Transcript` as JSON. The machine's is read twice."""
    fields = _read_summary(read_json())
    revised = RevisedSegments(read_segment_fields(read_json()), corrections, with_words)
    texts: list[str] = []

    def segments() -> Iterator[Fields]:
        for segment in revised:
            texts.append(segment["text"])
            yield segment

    gaps = fields.pop("gaps")
    fields |= {"revision": corrections.revision, "segments": segments()}
    fields["text"] = lambda: join_texts(texts)
    fields["gaps"] = lambda: revised.gaps(gaps, fields["duration"])
    return in_blocks(write_object(fields))


class RevisedSegments:
    """The corrected segments, in order of start. They can be read once.

    Only a segment that a change reaches is taken apart. It splits where its speaker now changes.
    """

    def __init__(
        self, segments: Iterable[Fields], corrections: Corrections, with_words: bool
    ) -> None:
        self._machine, self._corrections, self._with_words = segments, corrections, with_words
        typed = apply_changes([], corrections.changes)
        self._typed_spans = [_span(word.start / 1000, word.end / 1000) for word in typed]
        self._typed = deque(sorted(typed, key=attrgetter("anchor")))
        self._due: list[TimedWord] = []
        numbered = enumerate(corrections.changes)
        spans = ((*c.span, n, replace(c, added=())) for n, c in numbered if c.span)
        self._waiting = deque(sorted(spans, key=itemgetter(0, 2)))
        self._active: list[tuple[float, float, int, Change]] = []
        self._named: dict[str | None, bool] = {}
        self._changed: list[Span] = []
        self._covered = SpanUnion(bridge=0)

    def __iter__(self) -> Iterator[Fields]:
        held: list[tuple[float, int, Fields]] = []
        order = count()

        def release() -> Fields:
            segment = heapq.heappop(held)[2]
            self._covered.add(to_samples(segment["start"]), to_samples(segment["end"]))
            return segment

        for segment in self._revise_all():
            heapq.heappush(held, (segment["start"], next(order), segment))
            while held[0][0] < segment["start"] - 2 * MAX_EDIT_SECONDS:
                yield release()
        while held:
            yield release()

    def gaps(self, machine: Sequence[Fields], duration: float) -> list[Fields]:
        """Return the gaps, once the segments are read. Deleted words leave one of `no_speech`."""
        whole, gaps = _span(0, duration), []
        spans = {"no_speech": list(self._changed)}
        for gap in machine:
            spans.setdefault(gap["reason"], []).append(_span(gap["start"], gap["end"]))
        others = [span for reason, each in spans.items() if reason != "no_speech" for span in each]
        for reason, each in spans.items():
            is_silence = reason == "no_speech"
            filled = [*self._covered, *others] if is_silence else self._typed_spans
            gaps += [
                {"start": to_seconds(span.start), "end": to_seconds(span.end), "reason": reason}
                for span in difference(each, filled, whole)
                if span.length >= _MIN_GAP or not is_silence
            ]
        return sorted(gaps, key=itemgetter("start"))

    def _revise_all(self) -> Iterator[Fields]:
        like = _NEW_SEGMENT
        for segment in self._machine:
            start, end = to_ms(segment["start"]), to_ms(segment["end"])
            like = _NEW_SEGMENT | {"language": segment["language"]}
            self._named[segment.get("speaker")] = segment.get("speaker_named", False)
            while self._typed and (self._typed[0].anchor or 0) <= end:
                self._due.append(self._typed.popleft())
            due, self._due, own, alone = self._due, [], list[TimedWord](), []
            for word in due:
                if (word.anchor or 0) < start:
                    alone.append(word)
                else:
                    (own if word.channel == segment.get("channel") else self._due).append(word)
            yield from self._new_segments(alone, like)
            yield from self._revise(segment, own, self._changes_within(start, end))
        yield from self._new_segments([*self._due, *self._typed], like)

    def _changes_within(self, start: int, end: int) -> list[Change]:
        while self._waiting and self._waiting[0][0] <= end:
            self._active.append(self._waiting.popleft())
        self._active = sorted((e for e in self._active if e[1] >= start), key=itemgetter(2))
        return [change for first, _, _, change in self._active if first <= end]

    def _revise(
        self, segment: Fields, typed: list[TimedWord], changes: Sequence[Change]
    ) -> Iterator[Fields]:
        if not typed and not changes and segment.get("speaker") not in self._corrections.labels:
            yield segment
            return
        self._changed.append(_span(segment["start"], segment["end"]))
        for word in typed:
            # It was typed before the speakers were known.
            word.speaker = word.speaker or segment.get("speaker")
        kept = apply_changes(segment_words(segment, with_fields=True), changes)
        yield from self._split(sorted([*kept, *typed], key=attrgetter("middle")), segment)

    def _new_segments(self, typed: Iterable[TimedWord], like: Fields) -> Iterator[Fields]:
        for _, words in groupby(typed, attrgetter("anchor", "channel")):
            yield from self._split(words, like)

    def _split(self, words: Iterable[TimedWord], like: Fields) -> Iterator[Fields]:
        label = self._corrections.label
        for speaker, group in groupby(words, lambda word: label(word.speaker)):
            run = list(group)
            segment = like | {
                "start": run[0].start / 1000,
                "end": max(word.end for word in run) / 1000,
                "text": "".join([word.text for word in run]).strip(),
                "channel": run[0].channel,
                "speaker": speaker,
                "words": [_word_fields(word, speaker) for word in run if self._with_words],
            }
            segment.pop("speaker_named", None)
            if speaker and self._named.get(speaker, is_name(speaker)):
                segment["speaker_named"] = True
            yield segment


def _word_fields(word: TimedWord, speaker: str | None) -> Fields:
    fields = word.fields or {
        "word": word.text.strip(),
        "start": word.start / 1000,
        "end": word.end / 1000,
        "confidence": 1.0,
        "edited": True,
        **({"estimated": True} if word.estimated else {}),
    }
    return fields | {"speaker": speaker} if speaker else fields


def _span(start: float, end: float) -> Span:
    return Span(to_samples(start), to_samples(end))


def _read_summary(blocks: Iterable[bytes]) -> dict[str, Any]:
    """Parse a transcript's JSON, without its segments and its text."""
    builder = ijson.ObjectBuilder()
    for path, event, value in ijson.parse(json_source(blocks), use_float=True):
        if not path.startswith(("segments", "text")):
            builder.event(event, value)
    summary: dict[str, Any] = builder.value
    return summary
