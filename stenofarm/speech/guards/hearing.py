"""The two opinions on a stretch of a chunk: the model's, and the speech detector's."""

import threading
from dataclasses import dataclass, replace
from enum import Flag, auto

from stenofarm.audio.vad import SileroVad, speech_spans
from stenofarm.speech.backend import Floats
from stenofarm.speech.guards.asking import Asking
from stenofarm.speech.guards.echoes import is_echo, may_echo
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import Span
from stenofarm.transcript.chunks import ChunkResult, ChunkWord


class Guard(Flag):
    """Workers use them all. The accuracy benchmark leaves each out in turn."""

    LOOPS = auto()
    HOLES = auto()
    GROUPS = auto()
    HALLUCINATIONS = auto()
    ECHOES = auto()
    LANGUAGES = auto()


ALL_GUARDS = ~Guard(0)


@dataclass(frozen=True)
class Hearing:
    """One attempt at `span`. The times of `words` are from the start of the chunk."""

    span: Span
    words: list[ChunkWord]
    result: ChunkResult
    has_run_out: bool
    # All the text that the model was given.
    context: str

    @property
    def language(self) -> str:
        return self.result.language

    @property
    def probability(self) -> float:
        return self.result.language_probabilities[self.language]

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words)


class Ear:
    """A speech detector that threads may share."""

    def __init__(self) -> None:
        self._detector = SileroVad()
        self._lock = threading.Lock()

    def speech(self, samples: Floats) -> list[Span]:
        with self._lock:
            self._detector.reset()
            return speech_spans(self._detector.speech_flags(samples))


class Listener:
    """Listens to one chunk."""

    def __init__(
        self, samples: Floats, options: RecognitionOptions, ear: Ear, guards: Guard = ALL_GUARDS
    ) -> None:
        self.samples, self.options, self._ear, self.guards = samples, options, ear, guards
        self.whole = Span(0, len(samples))

    def speech_in(self, span: Span) -> list[Span]:
        """Heard alone and turned up, a stretch gives away quieter speech than in its chunk."""
        start = max(span.start, 0)
        found = self._ear.speech(self.samples[start : span.end])
        return [Span(start + each.start, start + each.end) for each in found]

    def hear(self, span: Span, language: str | None = None) -> Asking[Hearing]:
        """An attempt that only gives back the prompt or the hotwords is made again without."""
        options = replace(self.options, language=language or self.options.language)
        hearing = yield from self._attempt(span, options)
        if Guard.ECHOES in self.guards and may_echo(hearing.text, hearing.context):
            unprompted = yield from self._attempt(span, _without_context(options))
            if is_echo(hearing.text, hearing.context, unprompted.text):
                return unprompted
        return hearing

    def without_context(self) -> "Listener":
        return Listener(self.samples, _without_context(self.options), self._ear, self.guards)

    def without_prefix(self) -> "Listener":
        return Listener(self.samples, replace(self.options, prefix=None), self._ear, self.guards)

    def _attempt(self, span: Span, options: RecognitionOptions) -> Asking[Hearing]:
        if span != self.whole:
            options = replace(options, prefix=None)
        attempt = yield self.samples[span.start : span.end], options
        words = attempt.result.words
        if span.start:
            words = [word.shifted(span.start) for word in words]
        context = " ".join(filter(None, (options.prompt, attempt.lead_in, *options.hotwords)))
        return Hearing(span, words, attempt.result, attempt.finish_reason == "length", context)


def _without_context(options: RecognitionOptions) -> RecognitionOptions:
    return replace(options, prompt="", hotwords=(), may_lead_in=False, prefix=None)
