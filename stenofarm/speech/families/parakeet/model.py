"""Parakeet's decoding: from audio to timed words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic

from stenofarm.catalog.models import unsupported_option
from stenofarm.errors import FarmError
from stenofarm.speech.aligners import make_spans_monotonic
from stenofarm.speech.backend import Clip, GenerateRequest, Generation, TransducerBackend
from stenofarm.speech.families.parakeet.left_context import with_left_context, without_left_context
from stenofarm.speech.families.parakeet.pauses import ShortenedAudio, shorten_pauses
from stenofarm.speech.families.parakeet.settings import ParakeetSettings
from stenofarm.speech.families.parakeet.thresholds import THRESHOLDS
from stenofarm.speech.families.parakeet.timing import emitted_frames
from stenofarm.speech.family import DecodeRequest, Hypothesis
from stenofarm.speech.generation.biasing import boost_table
from stenofarm.speech.generation.digits import may_lack_digits, merge_digits
from stenofarm.speech.generation.generator import TokenGenerator
from stenofarm.speech.generation.hotwords import merge_hotwords, nearest_hotwords
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.word_timing import extend_over_sound
from stenofarm.timebase import Span
from stenofarm.transcript.postprocess.numbers.english_words import DIGITS

# With no prompt to help, hotwords need twice Whisper's boost. That alone would spoil other words.
_HOTWORD_STRENGTH = 2
_MIN_HOTWORD_LOGPROB_PER_LETTER = -1.0


class Parakeet(Generic[Clip]):
    """A `Family` that neither detects a language nor can be made to use one.

    It has no token for silence. Its `no_speech_prob` is the lowest probability that blank had at
    any step: near 0 if even one token was clear, and 1 for audio that has no frames.
    """

    thresholds = THRESHOLDS

    def __init__(self, backend: TransducerBackend[Clip], settings: ParakeetSettings) -> None:
        self._backend, self._settings = backend, settings
        self.capabilities = settings.capabilities
        self._generator = TokenGenerator(backend, settings.vocabulary)
        self._digit_boost = boost_table(settings.vocabulary, list(DIGITS), _HOTWORD_STRENGTH)

    def decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        for request in requests:
            self._check_options(request.options)
        joined = self._decode(list(map(with_left_context, requests)))
        hypotheses = list(map(without_left_context, joined, requests))
        # After a change of language, it may leave the rest out.
        empty = [
            i
            for i, each in enumerate(requests)
            if each.left_context is not None and not hypotheses[i].words
        ]
        if empty:
            for i, alone in zip(empty, self._decode([requests[i] for i in empty]), strict=True):
                hypotheses[i] = alone
        return hypotheses

    def _decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        audio = [shorten_pauses(each.samples, vad=each.options.vad) for each in requests]
        clips = self._backend.open([each.samples for each in audio])
        prompts = list(map(self._settings.request, clips, (len(each.samples) for each in audio)))
        generations = self._generator.generate(prompts, requests)
        self._restore_digits(generations, prompts, requests)
        self._add_hotwords(generations, prompts, requests)
        return list(map(self._to_hypothesis, requests, audio, clips, generations))

    def _check_options(self, options: RecognitionOptions) -> None:
        name = self._settings.name
        if options.task != "transcribe":
            raise unsupported_option(name, "task")
        if options.prompt:
            raise unsupported_option(name, "prompt")
        if options.language and options.language not in self.capabilities.languages:
            raise FarmError(
                "unknown_language",
                f"{name} does not know the language {options.language!r}. Choose another model.",
            )

    def _restore_digits(
        self,
        results: list[Generation],
        prompts: Sequence[GenerateRequest[Clip]],
        requests: Sequence[DecodeRequest],
    ) -> None:
        """Decode again, with digits boosted, the clips that seem to hold a dictated number."""
        vocabulary = self._settings.vocabulary
        again = [i for i, plain in enumerate(results) if may_lack_digits(plain, vocabulary)]
        boosted = [replace(prompts[i], biases=[self._digit_boost]) for i in again]
        biased = self._generator.generate(boosted, [requests[i] for i in again])
        for i, each in zip(again, biased, strict=True):
            results[i] = merge_digits(results[i], each, vocabulary)

    def _add_hotwords(
        self,
        results: list[Generation],
        prompts: Sequence[GenerateRequest[Clip]],
        requests: Sequence[DecodeRequest],
    ) -> None:
        """Decode each clip again with its nearest hotwords boosted, and merge that into its result.

        Both passes use the same encoding, which is nearly all of the cost.
        """
        vocabulary = self._settings.vocabulary
        terms = {
            i: nearest_hotwords(requests[i].options.hotwords, vocabulary.decode(plain.tokens))
            for i, plain in enumerate(results)
            if requests[i].options.hotwords and plain.tokens and plain.finish_reason == "end"
        }
        boosted = [
            replace(prompts[i], biases=[boost_table(vocabulary, terms[i], _HOTWORD_STRENGTH)])
            for i in terms
        ]
        biased = self._generator.generate(boosted, [requests[i] for i in terms])
        for i, each in zip(terms, biased, strict=True):
            spelled = [
                vocabulary.decode(vocabulary.encode(term))
                for term in filter(vocabulary.can_spell, terms[i])
            ]
            results[i] = merge_hotwords(
                results[i], each, spelled, vocabulary, _MIN_HOTWORD_LOGPROB_PER_LETTER
            )

    def _to_hypothesis(
        self, request: DecodeRequest, audio: ShortenedAudio, clip: Clip, generation: Generation
    ) -> Hypothesis:
        settings, no_speech_logprob = self._settings, generation.min_blank_logprob
        frames = emitted_frames(settings.vocabulary.words(generation.tokens), generation)
        hidden_states = self._backend.hidden_states(clip)
        if settings.timing_head and hidden_states is not None:
            spans = settings.timing_head.time_words(hidden_states, frames, settings.frame)
            spans = extend_over_sound(spans, audio.samples)
        else:
            spans = [Span(*edges) for edges in (frames * settings.frame).tolist()]
        spans = list(map(audio.restore, make_spans_monotonic(spans, len(audio.samples))))
        untimed = self._generator.to_hypothesis(request, generation, {}, no_speech_logprob)
        return replace(untimed.with_times(spans), token_offsets=(), state=None)
