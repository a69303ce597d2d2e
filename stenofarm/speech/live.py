"""Streaming recognition, for any family: endpointing, and each utterance's events.

`LiveDecoder` divides a stream into utterances at the VAD's pauses, and keeps nothing of those that
it has closed. While one is open, a `PartialDecoder` follows it.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf
from typing import Literal

import numpy as np

from stenofarm.audio.vad import BLOCK
from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Family
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.guards.chunk_decoder import SharedVad
from stenofarm.speech.guards.fallback import join_words
from stenofarm.speech.partials import PartialDecoder, StreamConfig, ends_in_number
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.sample import read_sample
from stenofarm.speech.scheduling import live_priority
from stenofarm.timebase import Span, complement, to_samples, union
from stenofarm.transcript.chunks import ChunkResult, ChunkWord, mean_logprob

_VAD_INTERVAL = to_samples(0.1)
# A number is read in groups. The model often takes a group on its own for doubtful words.
_PAUSE_AFTER_DIGITS = to_samples(1.5)
_SHORT_UTTERANCE = to_samples(4)
# From this length on, a breath will do for a pause.
_LONG_UTTERANCE, _BREATH = to_samples(15), to_samples(0.25)
_MAX_UTTERANCE = to_samples(28)
# The VAD is late for soft beginnings, and early for soft ends.
_PAD_BEFORE, _PAD_AFTER = to_samples(1), to_samples(0.3)

EndReason = Literal["pause", "length", "flush"]


@dataclass(frozen=True)
class SpeechStart:
    at: int


@dataclass(frozen=True)
class Partial:
    """The open utterance, whose audio begins at `start`. Its first `settled` words will stay."""

    start: int
    result: ChunkResult
    settled: int


@dataclass(frozen=True)
class Final:
    """All before the end of `span` is final. Without speech, there is no `result`."""

    span: Span
    result: ChunkResult | None = None
    # None between utterances. After `length` the turn goes on, and a later one ends it.
    reason: EndReason | None = None


@dataclass(frozen=True)
class Silence:
    """The speech has been followed by as much silence as the stream asks to be told of."""

    span: Span


Event = SpeechStart | Partial | Final | Silence


@dataclass
class TurnState:
    """What a stream is still due between utterances. A decoder that resumes it needs this too."""

    # The last utterance was cut for its length, so its turn has not ended.
    was_cut: bool = False
    # In the whole stream.
    speech_end: int = 0
    is_silence_due: bool = False


class _GrowingVad:
    """Finds the speech in audio that grows, at a cost that does not.

    The VAD sets its gain by whole blocks, so it runs again on the last two, and on one before those
    to get its state back.
    """

    def __init__(self) -> None:
        self._vad = SharedVad()
        self.restart()

    def restart(self) -> None:
        self._length = 0
        self._speech: list[Span] = []

    def speech(self, samples: Floats) -> list[Span]:
        start = max(self._length // BLOCK - 2, 0) * BLOCK
        known = start + BLOCK if start else 0
        found = self._vad.speech_in(samples, Span(start, len(samples)))
        old = (Span(span.start, min(span.end, known)) for span in self._speech)
        new = (Span(max(span.start, known), span.end) for span in found)
        self._speech, self._length = union([*old, *new]), len(samples)
        return self._speech


class LiveDecoder:
    """Splits a stream into utterances by endpointing, and yields their events.

    `start` is the first sample's place in the whole stream.
    """

    def __init__(
        self,
        family: Family,
        options: RecognitionOptions,
        config: StreamConfig,
        start: int = 0,
        turn: TurnState | None = None,
    ) -> None:
        self._family, self._options, self._config = family, options, config
        self._recogniser, self._vad = GuardedRecogniser(family), _GrowingVad()
        self._start, self._samples = start, np.zeros(0, np.float32)
        self._new_samples = 0
        # Of the decodings with a whole window. One that is slow may be so by chance.
        self._fastest_seconds = inf
        # No speech has come yet, but a known sample keeps a first word or two in English.
        context = read_sample() if options.language == "en" else None
        self._partials = PartialDecoder(family, options, config, context)
        # The utterance up to a pause that has been too short to close it.
        self._pending = Final(Span(0, 0))
        self._is_open, self.turn = False, turn or TurnState()

    def configure(self, options: RecognitionOptions, config: StreamConfig) -> None:
        """Change the settings. An utterance that has settled words keeps its options."""
        self._options, self._config = options, config
        self._partials.config = config
        if not self._partials.settled:
            self._partials.options = options

    def feed(self, samples: Floats, flush: bool = False) -> Iterator[Event]:
        """Decode all the audio that has arrived. The more that is, the bigger the steps.

        With `flush`, all of it becomes final. More may follow.
        """
        self._samples = np.concatenate([self._samples, samples])
        self._new_samples += len(samples)
        if self._new_samples < _VAD_INTERVAL and not flush:
            return
        self._new_samples = 0
        while len(self._samples):
            window = self._samples[:_MAX_UTTERANCE]
            speech = self._vad.speech(window)
            if not self._is_open:
                yield from self._await_speech(speech, len(window))
            with live_priority():
                event = self._advance(window, speech, flush and len(window) == len(self._samples))
            if event is None:
                return
            yield event

    def _await_speech(self, speech: list[Span], length: int) -> Iterator[Event]:
        """Yield what happens between two utterances."""
        config = self._config
        quiet = Span(self.turn.speech_end, self._start + (speech[0].start if speech else length))
        if self.turn.was_cut and quiet.length >= config.pause:
            self.turn.was_cut = False
            yield Final(Span(self._start, self._start), None, "pause")
        is_due = self.turn.is_silence_due and not self.turn.was_cut
        if is_due and config.silence is not None and quiet.length >= config.silence:
            self.turn.is_silence_due = False
            yield Silence(Span(quiet.start, quiet.start + config.silence))
        if speech:
            self._is_open = self.turn.is_silence_due = True
            if config.speech_events:
                yield SpeechStart(quiet.end)

    def _advance(self, window: Floats, speech: list[Span], flush: bool) -> Partial | Final | None:
        length, decoded = len(window), self._partials.decoded
        if not self._is_open:
            if flush:
                return self._close(length, reason="flush" if self.turn.was_cut else None)
            return self._close(length - _PAD_BEFORE) if length >= 2 * _PAD_BEFORE else None
        if not speech and not decoded and not flush:
            # The VAD has taken a noise back. Soft speech may yet follow it.
            return (
                self._close(length - _PAD_BEFORE, None, "pause")
                if length >= 2 * _PAD_BEFORE
                else None
            )
        # The VAD pads its last frame.
        self.turn.speech_end = self._start + (min(speech[-1].end, length) if speech else 0)
        pause = self._find_endpoint(speech, length) if speech else None
        if pause and (self._config.speech_events or not flush):
            return self._at_endpoint(window, pause)
        if flush or not speech:
            result = self._decode_final(window) if speech or decoded else None
            return self._close(length, result, "flush" if flush else "pause")
        if length == _MAX_UTTERANCE:
            return self._force_endpoint(window)
        if length - (decoded or speech[0].start) >= self._config.chunk:
            return self._decode_partial(window)
        return None

    def _find_endpoint(self, speech: list[Span], length: int) -> Span | None:
        """Return the last pause that is long enough, so that a late worker catches up quickly.

        A stream that is told of each utterance gets the first, unless the worker is very late.
        """
        pauses = [
            pause
            for pause in complement(speech, Span(speech[0].start, length))
            if pause.length >= self._pause_needed(pause)
            # Settled words may lie after an earlier one.
            and pause.end >= self._partials.settled_at
        ]
        wants_each = self._config.speech_events and len(self._samples) <= _MAX_UTTERANCE
        return pauses[0 if wants_each else -1] if pauses else None

    def _pause_needed(self, pause: Span) -> int:
        if pause.start < self._pending.span.end:
            return max(_PAUSE_AFTER_DIGITS, self._config.pause)
        return _BREATH if pause.end > _LONG_UTTERANCE else self._config.pause

    def _at_endpoint(self, window: Floats, pause: Span) -> Partial | Final:
        """Close the utterance, unless it ends in a number or is short and doubtful."""
        pending, partials = self._pending.span.end, self._partials
        self.turn.speech_end = self._start + pause.start
        reason: EndReason = "pause" if pause.length >= self._config.pause else "length"
        if pause.start < pending <= pause.end and partials.settled_at <= pending:
            return self._close(pending, self._pending.result, reason)
        end = pause.start + min(pause.length // 2, _PAD_AFTER)
        result = self._decode_final(window[:end])
        may_go_on = pause.length < _PAUSE_AFTER_DIGITS and pause.end <= _LONG_UTTERANCE
        threshold = self._family.thresholds.unstable_utterance_logprob
        is_doubtful = not result.words or mean_logprob(result.words) < threshold
        needs_context = ends_in_number(result.words) or (is_doubtful and end <= _SHORT_UTTERANCE)
        if not (may_go_on and needs_context):
            return self._close(end, result, reason)
        self._pending = Final(Span(0, end), result)
        if is_doubtful:
            partials.settles_from = end + _SHORT_UTTERANCE
        partials.resume_from(result, end)
        return Partial(self._start, result, len(partials.settled))

    def _force_endpoint(self, window: Floats) -> Final:
        """Cut speech without a pause between two words. Its end is decoded again with the next."""
        result, limit = self._decode_final(window), len(window) - _PAD_BEFORE
        count = max(sum(word.end <= limit for word in result.words), len(self._partials.settled))
        kept, rest = result.words[:count], result.words[count:]
        reached = kept[-1].end if kept else 0
        end = max(limit if not rest else min(limit, rest[0].start), reached, _PAD_BEFORE)
        unreliable = [Span(s.start, min(s.end, end)) for s in result.unreliable if s.start < end]
        result = result.model_copy(update={"words": kept, "unreliable": unreliable})
        return self._close(end, result, "length")

    def _decode_partial(self, window: Floats) -> Partial:
        if self._config.slow_seconds < self._fastest_seconds < inf:
            result = self._partials.step(window, short_window=True)
        else:
            with self._timed():
                result = self._partials.step(window)
        return Partial(self._start, result, len(self._partials.settled))

    def _decode_final(self, samples: Floats) -> ChunkResult:
        request = self._partials.request(samples)
        with self._timed():
            (result,) = self._recogniser.transcribe_requests([request])
        if request.prefix and result.unreliable:
            # Words that settled wrongly can lead the decoder away from the rest.
            (fresh,) = self._recogniser.transcribe_requests([replace(request, prefix=None)])
            return result if fresh.unreliable else fresh
        words = self._partials.after_settled(result.words)
        if lost := self._lost_number(words):
            self._partials.settled = []
            words = join_words(lost, words)
        return result.model_copy(update={"words": words})

    def _lost_number(self, words: list[ChunkWord]) -> list[ChunkWord]:
        """Return the number that kept the utterance open, if `words` all come after it.

        A transducer may skip a lone word before a pause, and the guards miss so short a loss.
        """
        held = self._pending.result.words if self._pending.result else []
        thresholds = self._family.thresholds
        if not (thresholds.is_monotonic and ends_in_number(held)):
            return []
        is_sure = mean_logprob(held) >= thresholds.unstable_utterance_logprob
        return held if is_sure and all(word.start >= held[-1].end for word in words) else []

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._fastest_seconds = min(self._fastest_seconds, time.monotonic() - start)

    def _close(
        self, length: int, result: ChunkResult | None = None, reason: EndReason | None = None
    ) -> Final:
        span = Span(self._start, self._start + length)
        context = self._partials.next_left_context(self._samples[:length], result)
        self._start, self._samples = span.end, self._samples[length:]
        self._partials = PartialDecoder(self._family, self._options, self._config, context)
        self._pending, self._is_open = Final(Span(0, 0)), False
        self._vad.restart()
        if reason:
            self.turn.was_cut = reason == "length"
        return Final(span, result, reason)
