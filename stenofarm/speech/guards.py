"""Keeps a model from losing or inventing words unnoticed, whatever its family.

A chunk is attempted whole. What went wrong in it is attempted again on its own: both halves after
a loop or a spent token budget, and any speech that was left without words. What fails to the end
is reported as unreliable.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stenofarm.audio.voice import SpeechDetector, speech_spans
from stenofarm.speech.backend import Floats
from stenofarm.speech.cancellation import raise_if_cancelled
from stenofarm.speech.family import Attempt, Family
from stenofarm.speech.loops import find_loop
from stenofarm.speech.loudness import quietest_point
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.skips import rejoin_openers
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord, mean_logprob
from stenofarm.transcript.spans import complement, union
from stenofarm.transcript.writing import bare, spaced_after

_MAX_ATTEMPTS = 4
_BATCH = 8
_MIN_SPLIT = to_samples(4)
# Less speech than this between two words is a filler, or an error in their times.
_MIN_SKIPPED_SPEECH = to_samples(1)
_HOLE_MARGIN = to_samples(0.3)
# OpenAI's thresholds for calling a window silent, and a decoding a failure.
_DOUBTFUL_NO_SPEECH_PROB = 0.6
_DOUBTFUL_LOGPROB = -1.0
# Some checkpoints never call a window silent, and write "Thank you for watching" instead.
_MAX_STOCK_PHRASE_WORDS = 8


@dataclass
class _Draft:
    """What has been made of one chunk so far."""

    samples: Floats
    options: RecognitionOptions
    first: ChunkResult | None = None
    words: list[ChunkWord] = field(default_factory=list)
    unreliable: list[Span] = field(default_factory=list)


@dataclass(frozen=True)
class _Part:
    """A stretch of a chunk that is waiting for an attempt."""

    draft: _Draft
    span: Span
    attempts_left: int = _MAX_ATTEMPTS
    is_hole: bool = False

    @property
    def samples(self) -> Floats:
        return self.draft.samples[self.span.start : self.span.end]


class GuardedRecogniser:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._detector = SpeechDetector()
        self._detector_lock = threading.Lock()

    def transcribe(
        self, chunks: Sequence[Floats], options: RecognitionOptions
    ) -> list[ChunkResult]:
        drafts = [_Draft(chunk, options) for chunk in chunks]
        waiting = [_Part(draft, Span(0, len(draft.samples))) for draft in drafts]
        while waiting:
            raise_if_cancelled()
            batch, waiting = waiting[:_BATCH], waiting[_BATCH:]
            attempts = self._family.attempt([(part.samples, part.draft.options) for part in batch])
            for part, attempt in zip(batch, attempts, strict=True):
                waiting += self._judge(part, attempt)
        return [_finished(draft) for draft in drafts]

    def _judge(self, part: _Part, attempt: Attempt) -> list[_Part]:
        """Keep what is good of an attempt, and give the parts that need another."""
        draft, result = part.draft, attempt.result
        if draft.first is None:
            # A few seconds are too little to tell a language by.
            draft.first, draft.options = result, replace(draft.options, language=result.language)
        words = [word.shifted(part.span.start) for word in result.words]
        loop = find_loop(words)
        has_derailed = loop is not None or attempt.finish_reason == "length"
        is_doubtful = result.no_speech_prob > _DOUBTFUL_NO_SPEECH_PROB
        is_sparse = len(words) <= _MAX_STOCK_PHRASE_WORDS
        if (has_derailed or is_doubtful or is_sparse) and not self._speech_in(draft, part.span):
            return []

        retries = part.attempts_left - 1
        if has_derailed:
            if retries and part.span.length >= _MIN_SPLIT:
                return [replace(part, span=half, attempts_left=retries) for half in _halves(part)]
            # A decoder that ran on without a visible loop went wrong at no known point.
            words = words[: loop or 0]
            _insert(draft, words)
            draft.unreliable.append(
                Span(words[-1].end if words else part.span.start, part.span.end)
            )
            return []

        if words and (is_doubtful or part.is_hole) and mean_logprob(words) < _DOUBTFUL_LOGPROB:
            words = []
        holes = self._holes(part, words)
        if (rejoined := rejoin_openers(words, holes)) != words:
            words, holes = rejoined, self._holes(part, rejoined)
        _insert(draft, words)
        if not retries or (part.is_hole and not words):
            draft.unreliable += holes
            return []
        return [_Part(draft, hole, retries, is_hole=True) for hole in holes]

    def _holes(self, part: _Part, words: list[ChunkWord]) -> list[Span]:
        """Give the speech that has no words. The detector hears only the gaps."""
        holes = []
        for gap in complement((Span(word.start, word.end) for word in words), part.span):
            speech = self._speech_in(part.draft, gap) if gap.length >= _MIN_SKIPPED_SPEECH else []
            if sum(span.length for span in speech) >= _MIN_SKIPPED_SPEECH:
                start, end = speech[0].start - _HOLE_MARGIN, speech[-1].end + _HOLE_MARGIN
                holes.append(Span(max(start, gap.start), min(end, gap.end)))
        return holes

    def _speech_in(self, draft: _Draft, span: Span) -> list[Span]:
        with self._detector_lock:
            self._detector.reset()
            flags = self._detector.listen(draft.samples[span.start : span.end])
        return [Span(span.start + s.start, span.start + s.end) for s in speech_spans(flags)]


def _halves(part: _Part) -> list[Span]:
    quarter = part.span.length // 4
    middle = part.span.start + quarter + quietest_point(part.samples[quarter:-quarter])
    return [Span(part.span.start, middle), Span(middle, part.span.end)]


def _insert(draft: _Draft, words: list[ChunkWord]) -> None:
    """Put words in their place in time, less any that only repeat the edge of a neighbour."""
    if not words:
        return
    index = sum(word.start < words[0].start for word in draft.words)
    before, after = draft.words[:index], draft.words[index:]
    if before and _is_echo(before[-1], words[0]):
        words = words[1:]
    if words and after and _is_echo(words[-1], after[0]):
        words = words[:-1]
    draft.words = _joined(_joined(before, words), after)


def _is_echo(first: ChunkWord, second: ChunkWord) -> bool:
    return bare(first.text) == bare(second.text) and second.start - first.end < _HOLE_MARGIN


def _joined(before: list[ChunkWord], after: list[ChunkWord]) -> list[ChunkWord]:
    if not before or not after:
        return before + after
    text = spaced_after(before[-1].text, after[0].text)
    return [*before, after[0].model_copy(update={"text": text}), *after[1:]]


def _finished(draft: _Draft) -> ChunkResult:
    assert draft.first is not None
    update = {"words": draft.words, "unreliable": union(draft.unreliable)}
    return draft.first.model_copy(update=update)
