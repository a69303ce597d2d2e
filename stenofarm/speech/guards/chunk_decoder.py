"""Runs the model and the VAD on spans of one chunk.

The guards are coroutines, so that each treats one chunk while the model still gets batches.
"""

import copy
import threading
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import TypeVar

from stenofarm.audio.vad import SileroVad, speech_spans
from stenofarm.speech.backend import Floats
from stenofarm.speech.family import DecodeRequest, Family, Hypothesis, assumed_language
from stenofarm.speech.guards.prompt_leaks import copied_context, is_prompt_leak
from stenofarm.speech.scheduling import raise_if_cancelled
from stenofarm.timebase import Span

_BATCH_SIZE = 8

Result = TypeVar("Result")
# Yields each request that it has for the model, and is sent the hypothesis.
DecodeCoroutine = Generator[DecodeRequest, Hypothesis, Result]


class Guard(Flag):
    """Switches each guard on. Workers use them all, and the ablation leaves each out in turn."""

    LOOPS = auto()
    MISSED_SPEECH = auto()
    DIGIT_GROUPS = auto()
    HALLUCINATIONS = auto()
    PROMPT_LEAKS = auto()
    CODE_SWITCHING = auto()


ALL_GUARDS = ~Guard(0)


def run_batched(family: Family, coroutines: Sequence[DecodeCoroutine[Result]]) -> list[Result]:
    """Run the coroutines to their ends, decoding their requests in batches."""
    results: dict[int, Result] = {}
    waiting = [(index, next(coroutine)) for index, coroutine in enumerate(coroutines)]
    while waiting:
        raise_if_cancelled()
        batch, waiting = waiting[:_BATCH_SIZE], waiting[_BATCH_SIZE:]
        hypotheses = family.decode([request for _, request in batch])
        for (index, _), hypothesis in zip(batch, hypotheses, strict=True):
            try:
                waiting.append((index, coroutines[index].send(hypothesis)))
            except StopIteration as end:
                results[index] = end.value
    return [results[index] for index in range(len(coroutines))]


@dataclass(frozen=True, kw_only=True)
class SpanHypothesis(Hypothesis):
    """A hypothesis of `span`, timed from the start of the chunk. It always has a language."""

    span: Span
    # All the text that the model was given.
    context: str

    @property
    def language(self) -> str:
        return next(iter(self.language_probabilities))

    @property
    def language_probability(self) -> float:
        return self.language_probabilities[self.language]

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words)

    def split(self) -> list["SpanHypothesis"]:
        """Return the `parts` that the family has divided it into, or else itself."""
        parts = [SpanHypothesis(**vars(p), span=s, context=self.context) for s, p in self.parts]
        return parts or [self]


class SharedVad:
    """A VAD that threads may share."""

    def __init__(self) -> None:
        self._vad, self._lock = SileroVad(), threading.Lock()

    def speech(self, samples: Floats) -> list[Span]:
        with self._lock:
            self._vad.reset()
            return speech_spans(self._vad.speech_flags(samples))

    def speech_in(self, samples: Floats, span: Span) -> list[Span]:
        """Run the VAD on `span` alone, where its gain finds quieter speech than in the chunk."""
        start = max(span.start, 0)
        found = self.speech(samples[start : span.end])
        return [Span(start + each.start, start + each.end) for each in found]


class ChunkDecoder:
    """Decodes spans of the chunk in `request`."""

    def __init__(
        self, family: Family, request: DecodeRequest, vad: SharedVad, guards: Guard = ALL_GUARDS
    ) -> None:
        self._family, self._vad, self.request = family, vad, request
        self.samples, self.options = request.samples, request.options
        self.whole = Span(0, len(request.samples))
        self.thresholds, can = family.thresholds, family.capabilities
        self.spoken_form = can.spoken_form
        self._chooses_language = can.detects_language and can.forces_language
        self.guards = guards if self._chooses_language else guards & ~Guard.CODE_SWITCHING

    def speech_in(self, span: Span) -> list[Span]:
        return self._vad.speech_in(self.samples, span)

    def speech_length(self, span: Span) -> int:
        return sum(each.length for each in self.speech_in(span))

    def decode(self, span: Span, language: str | None = None) -> DecodeCoroutine[SpanHypothesis]:
        """Decode `span`, and again without the prompt and hotwords if they seem to have leaked."""
        hypothesis = yield from self._decode_once(span, language)
        is_prompted = not all(self.judging(h).thresholds.is_monotonic for h in hypothesis.split())
        is_guarded = Guard.PROMPT_LEAKS in self.guards and is_prompted
        if is_guarded and (copied := copied_context(hypothesis.text, hypothesis.context)):
            unprompted = yield from self.without_context()._decode_once(span, language)
            if is_prompt_leak(copied, unprompted.text):
                return unprompted
        return hypothesis

    def judging(self, hypothesis: Hypothesis) -> "ChunkDecoder":
        """Return a decoder with the thresholds of the model that made the hypothesis."""
        decoder = copy.copy(self)
        decoder.thresholds = hypothesis.thresholds or self._family.thresholds
        return decoder

    def without_context(self) -> "ChunkDecoder":
        options = replace(self.options, prompt="", hotwords=())
        search = self.request.language_search
        return self._with_request(
            DecodeRequest(self.samples, options, allow_style_prompt=False, language_search=search)
        )

    def without_prefix(self) -> "ChunkDecoder":
        return self._with_request(replace(self.request, prefix=None))

    def _with_request(self, request: DecodeRequest) -> "ChunkDecoder":
        decoder = copy.copy(self)
        decoder.request, decoder.options = request, request.options
        return decoder

    def _decode_once(self, span: Span, language: str | None) -> DecodeCoroutine[SpanHypothesis]:
        options, search = self.options, self.request.language_search
        if Guard.CODE_SWITCHING not in self.guards:
            search = "none"
        if language and self._chooses_language:
            options, search = replace(options, language=language), "none"
        raw = yield replace(self.request.within(span), options=options, language_search=search)
        if not raw.language:
            language = assumed_language(self._family.capabilities, options)
            raw = replace(raw, language_probabilities={language: 1.0})
        if span.start:
            raw = raw.shifted(span.start)
        context = " ".join(filter(None, (options.prompt, raw.style_prompt, *options.hotwords)))
        return SpanHypothesis(**vars(raw), span=span, context=context)
