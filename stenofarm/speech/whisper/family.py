"""Whisper's prompts, language detection and decoding."""

import math
from collections.abc import Sequence
from typing import Generic

import numpy as np

from stenofarm.errors import PermanentError
from stenofarm.speech.backend import (
    AlignRequest,
    AttendingBackend,
    Clip,
    Floats,
    GenerateRequest,
    Generation,
    ScoreRequest,
)
from stenofarm.speech.family import Attempt
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.timing import time_words
from stenofarm.speech.whisper.settings import WhisperSettings
from stenofarm.timebase import SAMPLE_RATE
from stenofarm.transcript.chunks import ChunkResult, ChunkWord

_REPORTED_LANGUAGES = 5

# The budget stops a loop early, and is about twice what fast speech needs.
_SPARE_TOKENS = 16
_TOKENS_PER_SECOND = 12
# The vocabulary spells these languages letter by letter, or byte by byte.
_SPELLED_OUT = frozenset(
    {"am", "as", "bn", "bo", "gu", "hi", "hy", "ka", "km", "kn", "lo", "ml", "mr", "my", "ne"}
    | {"pa", "ps", "sa", "sd", "si", "ta", "te", "th", "ur", "yi"}
)
_SPELLED_OUT_TOKENS_PER_SECOND = 45


class Whisper(Generic[Clip]):
    def __init__(self, backend: AttendingBackend[Clip], settings: WhisperSettings) -> None:
        self._backend = backend
        self._settings = settings

    def attempt(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Attempt]:
        settings = self._settings
        chunks = [chunk for chunk, _ in requests]
        given = [self._given_language(options) for _, options in requests]
        clips = self._backend.open(chunks)

        candidates = [settings.no_speech, *settings.language_tokens.values()]
        scores = self._backend.score([ScoreRequest(c, [settings.start], candidates) for c in clips])
        heard = [
            {language: 1.0} if language else self._likeliest_languages(score[1:])
            for language, score in zip(given, scores, strict=True)
        ]
        languages = [next(iter(probabilities)) for probabilities in heard]

        asked = list(map(self._generate_request, clips, chunks, languages))
        generations = self._backend.generate(asked)
        attentions = self._backend.align(list(map(self._align_request, asked, generations)))
        return [
            Attempt(
                ChunkResult(
                    words=self._words(generation, attentions[i], chunks[i]),
                    language=languages[i],
                    language_probabilities=heard[i],
                    no_speech_prob=min(math.exp(scores[i][0]), 1.0),
                ),
                generation.finish_reason,
            )
            for i, generation in enumerate(generations)
        ]

    def _given_language(self, options: RecognitionOptions) -> str | None:
        settings = self._settings
        known = settings.language_tokens.keys() or {"en"}
        if options.language and options.language not in known:
            raise PermanentError(
                "unknown_language",
                f"{settings.name} does not know the language {options.language!r}. Choose another "
                "model, or leave the language out.",
            )
        return (options.language or settings.tuned_language) if settings.language_tokens else "en"

    def _likeliest_languages(self, logprobs: Floats) -> dict[str, float]:
        """Give probabilities among the languages alone, highest first."""
        codes = list(self._settings.language_tokens)
        weights = np.exp(logprobs - logprobs.max())
        best = np.argsort(-weights, kind="stable")[:_REPORTED_LANGUAGES]
        return {codes[index]: float(weights[index] / weights.sum()) for index in best}

    def _generate_request(self, clip: Clip, chunk: Floats, language: str) -> GenerateRequest[Clip]:
        settings = self._settings
        prompt = [settings.start, settings.no_timestamps]
        if settings.language_tokens:
            prompt[1:1] = [settings.language_tokens[language], settings.transcribe]
        rate = _SPELLED_OUT_TOKENS_PER_SECOND if language in _SPELLED_OUT else _TOKENS_PER_SECOND
        budget = _SPARE_TOKENS + rate * len(chunk) // SAMPLE_RATE
        return GenerateRequest(
            clip,
            prompt,
            max_tokens=min(budget, settings.context - len(prompt)),
            stop_tokens=[settings.end],
            suppress=settings.suppress,
            suppress_first=settings.suppress_first,
        )

    def _align_request(
        self, request: GenerateRequest[Clip], generation: Generation
    ) -> AlignRequest[Clip]:
        tokens = [*request.prompt, *_text_tokens(generation)]
        return AlignRequest(request.clip, tokens, self._settings.timing.heads)

    def _words(self, generation: Generation, attention: Floats, chunk: Floats) -> list[ChunkWord]:
        tokens = _text_tokens(generation)
        words = self._settings.vocabulary.words(tokens)
        # The model looks at a token's sound while predicting it, one step before it is the input.
        # The row before those and the row after take the audio before and after the words.
        rows = attention[:, -len(tokens) - 2 :]
        spans = time_words(
            rows,
            [range(word.spoken.start + 1, word.spoken.stop + 1) for word in words],
            chunk,
            offset=self._settings.timing.offset,
        )
        return [
            ChunkWord(
                text=word.text,
                start=span.start,
                end=span.end,
                logprob=sum(generation.logprobs[word.spoken.start : word.spoken.stop]),
                token_count=len(word.spoken),
            )
            for word, span in zip(words, spans, strict=True)
        ]


def _text_tokens(generation: Generation) -> Sequence[int]:
    return generation.tokens[:-1] if generation.finish_reason == "stop" else generation.tokens
