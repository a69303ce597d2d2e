"""Runs the finders over a transcript, and turns what they find into masks for text and audio."""

import heapq
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set

from stenofarm.options import REDACTION_LANGUAGE, Policy
from stenofarm.redaction import numbers, personal
from stenofarm.redaction.ner import OnDownload
from stenofarm.redaction.passage import Finder, Finding, Passage, Word
from stenofarm.timebase import Span, SpanUnion, to_samples, union
from stenofarm.transcript.masking import Mask
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.types import Entity

# In words. A question and its answer, or a long number's two ends, are closer than the overlap.
PASSAGE_WORDS, OVERLAP_WORDS = 2000, 200
# Word times are inexact, so the audio is masked up to the next word, within these bounds.
MIN_MARGIN, MAX_MARGIN = to_samples(0.2), to_samples(2)
# Words further apart than this get a label each.
_MAX_PAUSE_SECONDS = 5


def finders_for(
    policies: Set[Policy], ner_model: str, on_download: OnDownload | None = None
) -> list[Finder]:
    """Return new finders for one transcript. Where two find one word, the earlier names it."""
    return [*personal.finders(policies, ner_model, on_download), *numbers.finders(policies)]


def find_masks(read: Callable[[], Iterable[Fields]], finders: Sequence[Finder]) -> list[Mask]:
    """Return what to mask in a transcript, given a function that streams its segments with words.

    It is read twice, since a value may be said before the words that give it away. Only one passage
    is held at a time.
    """
    # By the word's number in the transcript.
    found: dict[int, tuple[Word, Entity]] = {}

    def note(findings: Iterable[Finding], passage: Passage, offset: int) -> None:
        for finding in findings:
            for index in finding.words:
                found.setdefault(offset + index, (passage.words[index], finding.entity))

    for offset, passage in _passages(_sentences(read(), found)):
        for finder in finders:
            note(finder.find(passage), passage, offset)
    if found:
        for offset, passage in _passages(_sentences(read(), found)):
            for finder in finders:
                note(finder.find_repeats(passage), passage, offset)
    return list(_merge(found))


def _sentences(
    segments: Iterable[Fields], found: dict[int, tuple[Word, Entity]]
) -> Iterator[list[Word]]:
    """Yield each segment's words. Those in a language that no finder can read go into `found`."""
    count = 0
    for number, segment in enumerate(segments):
        party = segment.get("channel"), segment.get("speaker")
        words = [
            Word(w["word"], w["start"], w["end"], number, *party, w.get("confidence", 1))
            for w in segment["words"]
        ]
        if segment["language"] != REDACTION_LANGUAGE:
            found.update({at: (word, "unchecked") for at, word in enumerate(words, count)})
        count += len(words)
        yield words


def _passages(sentences: Iterable[list[Word]]) -> Iterator[tuple[int, Passage]]:
    """Yield overlapping passages, each with the number of its first word in the transcript."""
    words: list[Word] = []
    offset = 0
    for sentence in sentences:
        if len(words) >= PASSAGE_WORDS:
            yield offset, Passage(words)
            first_kept = words[-OVERLAP_WORDS].sentence
            dropped = bisect_left(words, first_kept, key=lambda word: word.sentence)
            words, offset = words[dropped:], offset + dropped
        words += sentence
    if words:
        yield offset, Passage(words)


def _merge(found: dict[int, tuple[Word, Entity]]) -> Iterator[Mask]:
    """Yield a mask for each run of one party's consecutive words that are the same entity."""
    runs: list[tuple[Word, Word, Entity]] = []
    for number, (word, entity) in sorted(found.items()):
        if runs and number - 1 in found:
            first, last, kind = runs[-1]
            is_near = word.start - last.end <= _MAX_PAUSE_SECONDS
            if kind == entity and word.party == last.party and is_near:
                runs[-1] = first, word, entity
                continue
        runs.append((word, word, entity))
    for first, last, entity in runs:
        yield Mask(to_samples(first.start), to_samples(last.end), first.channel, entity)


class WordTimes:
    """When each channel has words, as they are read from a transcript."""

    def __init__(self) -> None:
        self.by_channel: defaultdict[int | None, SpanUnion] = defaultdict(
            lambda: SpanUnion(bridge=0)
        )

    def add(self, segments: Iterable[Fields]) -> None:
        for segment in segments:
            own = self.by_channel[segment.get("channel")]
            for word in segment["words"]:
                own.add(to_samples(word["start"]), to_samples(word["end"]))

    def with_margins(self, masks: Iterable[Mask], length: int) -> list[Span]:
        """Return the audio to mask: from the word before each mask to the word after it."""
        spoken = SpanUnion(bridge=0)
        for span in heapq.merge(*self.by_channel.values()):
            spoken.add(span.start, span.end)
        starts, ends = array("q", (s.start for s in spoken)), array("q", (s.end for s in spoken))

        def widened(mask: Mask) -> Span:
            # The run of words that begins before the mask, and the one that ends after it.
            before, after = bisect_left(starts, mask.start) - 1, bisect_right(ends, mask.end)
            lead = mask.start - ends[before] if before >= 0 else MAX_MARGIN
            trail = starts[after] - mask.end if after < len(starts) else MAX_MARGIN
            lead, trail = (min(max(each, MIN_MARGIN), MAX_MARGIN) for each in (lead, trail))
            return Span(max(mask.start - lead, 0), min(mask.end + trail, length))

        return union(map(widened, masks))
