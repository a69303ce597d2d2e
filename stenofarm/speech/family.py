"""The interface of a loaded model: audio in, timed hypotheses out.

It is all that the guards, live streams and workers see. Nothing here needs a prompted decoder, so
a transducer or a CTC model fits: it returns words, and leaves the optional fields alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.speech.backend import Floats
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import Span
from stenofarm.transcript.chunks import UNDETERMINED, ChunkWord

LanguageSearch = Literal["none", "doubtful", "everywhere"]


@dataclass(frozen=True)
class Prefix:
    """The first `length` tokens of an earlier hypothesis, which had this `state`."""

    state: Any
    length: int


@dataclass(frozen=True, eq=False)
class DecodeRequest:
    # 16 kHz mono audio in [-1, 1], of at most 30 s.
    samples: Floats
    options: RecognitionOptions
    # Whether the family may add a prompt of its own, to set the style of writing.
    allow_style_prompt: bool = True
    # Lets a live partial trade some accuracy for time, by encoding less padding.
    short_window: bool = False
    # Only a family that `forces_prefix` gets these two. The limit is on tokens after the prefix.
    prefix: Prefix | None = None
    max_new_tokens: int | None = None
    # Where a family that returns `parts` looks for a change of language.
    language_search: LanguageSearch = "doubtful"
    # Earlier speech, which helps with short audio and gets no words. A family may ignore it.
    left_context: Floats | None = None

    def within(self, span: Span) -> "DecodeRequest":
        """Return the request for a part of the audio, on its own."""
        if span == Span(0, len(self.samples)):
            return self
        samples = self.samples[span.start : span.end]
        return replace(self, samples=samples, prefix=None, left_context=None)


@dataclass(frozen=True)
class Hypothesis:
    """What a model made of one request, before the guards check it."""

    # In order, and timed in samples from the start of the request's audio.
    words: list[ChunkWord]
    # Decoding stopped at a limit on its length.
    truncated: bool = False
    # Likeliest first, which is the one decoded. Empty unless the family `detects_language`.
    language_probabilities: dict[str, float] = field(default_factory=dict)
    no_speech_prob: float | None = None
    # The prompt that the family added, which may leak into the words as the job's may.
    style_prompt: str = ""
    # The forced aligner does not know the language.
    fallback_timing: bool = False
    # From a family that `forces_prefix`: the index of each word's first token and then the number
    # of tokens, and whatever it needs to resume from some of them. Only it may read `state`.
    token_offsets: Sequence[int] = ()
    state: Any = None
    # The rest is from a family that routes between models. The fallback model's name if that wrote
    # the words, and how to read the scores of whichever did.
    model: str | None = None
    thresholds: "Thresholds | None" = None
    # It has no words, because no model at hand knows the language.
    is_untranscribed: bool = False
    # If the audio has several languages: spans that cover it, each with its own hypothesis. They
    # have the same words as this one, at the same times.
    parts: Sequence[tuple[Span, "Hypothesis"]] = ()

    @property
    def language(self) -> str | None:
        return next(iter(self.language_probabilities), None)

    @property
    def expected_right_words(self) -> float:
        return sum(math.exp(word.logprob) for word in self.words)

    @property
    def is_routed(self) -> bool:
        """Return whether it comes from a family that routes between models."""
        return self.thresholds is not None

    def shifted(self, samples: int) -> Self:
        parts = [
            (Span(span.start + samples, span.end + samples), part.shifted(samples))
            for span, part in self.parts
        ]
        return replace(
            self, words=[word.shifted(samples) for word in self.words], parts=parts or ()
        )

    def with_times(self, spans: Sequence[Span]) -> "Hypothesis":
        pairs = zip(self.words, spans, strict=True)
        return replace(self, words=[word.at(span.start, span.end) for word, span in pairs])


@dataclass(frozen=True)
class Thresholds:
    """How to read a family's scores. A log-probability is a mean per token, except a word's."""

    # Above this, a window probably has no speech.
    no_speech_prob: float
    # Below this, decoding has failed.
    failed_logprob: float
    # Below this, the model would rather have written something suppressed, such as "[Music]".
    non_speech_logprob: float
    # Below this, a phrase may be in another language. Few others are so low.
    code_switch_logprob: float
    # Below these, a live word or a short live utterance waits for more audio.
    unstable_word_logprob: float
    unstable_utterance_logprob: float
    # Its decoder moves through the audio in order, as a transducer's or a CTC model's does. It
    # cannot loop, lose its place or copy a prompt, and its words lie where they were spoken.
    is_monotonic: bool = False

    def is_no_speech(self, hypothesis: Hypothesis) -> bool:
        return (hypothesis.no_speech_prob or 0) > (hypothesis.thresholds or self).no_speech_prob


# The first two are the defaults of OpenAI's `whisper.transcribe`. -0.7 is an even chance.
AUTOREGRESSIVE_THRESHOLDS = Thresholds(
    no_speech_prob=0.6,
    failed_logprob=-1.0,
    non_speech_logprob=-2.5,
    code_switch_logprob=-0.6,
    unstable_word_logprob=-0.7,
    unstable_utterance_logprob=-0.8,
)


class Family(Protocol):
    """A loaded checkpoint of any family."""

    @property
    def capabilities(self) -> Capabilities: ...

    @property
    def thresholds(self) -> Thresholds: ...

    def decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        """Decode each request once, regardless of the others. Threads may call this at once."""


class FamilyWrapper:
    """The base of a `Family` that adds a step around another's `decode`."""

    def __init__(self, family: Family) -> None:
        self._family = family

    @property
    def capabilities(self) -> Capabilities:
        return self._family.capabilities

    @property
    def thresholds(self) -> Thresholds:
        return self._family.thresholds


def assumed_language(capabilities: Capabilities, options: RecognitionOptions) -> str:
    """Return the language of a hypothesis that names none: the only one possible, if any is."""
    possible = {options.language} if options.language else options.languages
    first, *others = possible or capabilities.languages
    return UNDETERMINED if others else first
