"""Adds language detection to a family, and a fallback model for the languages that it lacks."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.errors import FarmError
from stenofarm.speech.family import DecodeRequest, Family, FamilyWrapper, Hypothesis
from stenofarm.speech.guards.chunk_decoder import SharedVad
from stenofarm.speech.guards.fallback import join_words
from stenofarm.speech.guards.missed_speech import words_within
from stenofarm.speech.languages.identification import Identifier, LanguageDetector
from stenofarm.speech.languages.segmentation import Passage, Segmenter
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.scheduling import raise_if_cancelled
from stenofarm.timebase import Span
from stenofarm.transcript.chunks import UNDETERMINED, ChunkWord

logger = logging.getLogger(__name__)


class LanguageRouter(FamilyWrapper):
    """A `Family` that decodes each passage with the model that suits its language.

    The primary model decodes every request first, unless the options name only languages that are
    the fallback's. A foreign passage then goes to `fallback`, a name and a family, if the options
    `allow_fallback`, and otherwise gets no words. Within one hypothesis a language has one model.

    An unavailable fallback fails a request that is mostly foreign. From any other it takes only the
    foreign passages, so that a long recording is not lost to one phrase.
    """

    def __init__(
        self, primary: Family, detector: LanguageDetector, fallback: tuple[str, Family] | None
    ) -> None:
        super().__init__(primary)
        self._detector, self._fallback, self._vad = detector, fallback, SharedVad()
        self._capabilities = replace(
            primary.capabilities,
            detects_language=True,
            forces_language=True,
            forces_prefix=False,
            fallback_model=fallback[0] if fallback else None,
        )

    @property
    def capabilities(self) -> Capabilities:
        return self._capabilities

    def decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        requests = [replace(each, options=self._effective(each.options)) for each in requests]
        foreign = [each for each in requests if self._names_only_foreign(each.options)]
        own = [each for each in requests if each not in foreign]
        hypotheses = dict(zip(foreign, self._decode_with_fallback(foreign), strict=True))
        for request, first in zip(own, self._family.decode(own) if own else [], strict=True):
            raise_if_cancelled()
            hypotheses[request] = self._route(request, first)
        return [hypotheses[each] for each in requests]

    def _effective(self, options: RecognitionOptions) -> RecognitionOptions:
        return replace(
            options,
            language=None if options.language == UNDETERMINED else options.language,
            allow_fallback=options.allow_fallback and self._fallback is not None,
        )

    def _names_only_foreign(self, options: RecognitionOptions) -> bool:
        named = [options.language] if options.language else options.languages
        return options.allow_fallback and bool(named) and not any(map(self._suits, named))

    def _route(self, request: DecodeRequest, first: Hypothesis) -> Hypothesis:
        """`first` is the primary model's hypothesis of the whole request."""
        samples, options, whole = request.samples, request.options, Span(0, len(request.samples))
        first = replace(first, thresholds=self.thresholds)
        if options.language and request.language_search == "none":
            return replace(first, language_probabilities={options.language: 1.0})

        @cache
        def decode_alone(span: Span) -> Hypothesis:
            if span == whole:
                return first
            (hypothesis,) = self._family.decode([request.within(span)])
            return replace(hypothesis.shifted(span.start), thresholds=self.thresholds)

        def find_speech(span: Span) -> list[Span]:
            speech = self._vad.speech_in(samples, span)
            return speech if speech or options.vad else _word_spans(first.words, span)

        passages = Segmenter(
            samples,
            Identifier(self._detector, self._family.capabilities, samples, options),
            find_speech,
            lambda span: decode_alone(span).words,
            self.thresholds,
        ).segment(request.language_search)
        foreign = sum(passage.span.length for passage in passages if passage.is_foreign)
        is_mostly_foreign = foreign > whole.length / 2
        parts = []
        for passage in passages:
            hypothesis, probabilities = None, passage.language_probabilities
            if passage.is_foreign:
                hypothesis = self._decode_foreign(request, passage, is_needed=is_mostly_foreign)
                probabilities = hypothesis.language_probabilities
                # The fallback may find that it is an own language after all, which the primary may
                # have written elsewhere in the chunk. A result has one model for each language.
                if self._suits(hypothesis.language) and (len(passages) > 1 or options.language):
                    hypothesis = None
            if hypothesis is None:
                own = {code: p for code, p in probabilities.items() if self._knows(code)}
                own = {options.language: 1.0} if options.language else own
                # Either decoding may have left out some of the passage.
                inside = replace(first, words=words_within(first.words, passage.span))
                best = max(
                    decode_alone(passage.span), inside, key=attrgetter("expected_right_words")
                )
                hypothesis = replace(best, language_probabilities=own)
            parts.append((passage.span, hypothesis))
        return parts[0][1] if len(parts) == 1 else _join(parts)

    def _decode_foreign(
        self, request: DecodeRequest, passage: Passage, *, is_needed: bool
    ) -> Hypothesis:
        options = request.options
        untranscribed = Hypothesis(
            [],
            language_probabilities=passage.language_probabilities,
            thresholds=self.thresholds,
            is_untranscribed=True,
        )
        if not options.allow_fallback:
            return untranscribed
        # Forced into a language that is not being spoken, the fallback would garble it too.
        is_expected = not options.language and not all(map(self._suits, options.languages))
        free = replace(options, language=None, languages=options.languages if is_expected else ())
        try:
            (hypothesis,) = self._decode_with_fallback(
                [replace(request.within(passage.span), options=free)]
            )
        except FarmError as error:
            if is_needed or error.code != "model_unavailable":
                raise
            logger.warning("A passage is left out. %s", error.message)
            return untranscribed
        return hypothesis.shifted(passage.span.start)

    def _decode_with_fallback(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        if not requests or not self._fallback:
            return []
        name, family = self._fallback
        return [
            replace(each, model=name, thresholds=family.thresholds)
            for each in family.decode(requests)
        ]

    def _knows(self, language: str) -> bool:
        return language in self._capabilities.languages

    def _suits(self, language: str | None) -> bool:
        return self._capabilities.suits(language or UNDETERMINED)


def _word_spans(words: Sequence[ChunkWord], within: Span) -> list[Span]:
    return [Span(w.start, w.end) for w in words if within.start <= w.start < w.end <= within.end]


def _join(parts: list[tuple[Span, Hypothesis]]) -> Hypothesis:
    """Return the hypothesis of the whole, which is in the language of its first words."""
    words: list[ChunkWord] = []
    for _, part in parts:
        words = join_words(words, part.words)
    first = next((part for _, part in parts if part.words), parts[0][1])
    style_prompt = " ".join(part.style_prompt for _, part in parts).strip()
    return replace(first, words=words, style_prompt=style_prompt, parts=parts)
