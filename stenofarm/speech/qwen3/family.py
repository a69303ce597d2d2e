"""Qwen3-ASR's language detection and decoding.

The model answers `language NAME<asr_text>TRANSCRIPT`, or `language None<asr_text>` for no speech.
One step scores every name. The header is then forced, so all that is decoded is transcript.
"""

import math
from collections.abc import Sequence
from typing import Generic

from stenofarm.catalog import QWEN3_LANGUAGES
from stenofarm.errors import PermanentError
from stenofarm.speech import checkpoint
from stenofarm.speech.backend import (
    Backend,
    Clip,
    Floats,
    GenerateRequest,
    Generation,
    ScoreRequest,
)
from stenofarm.speech.family import Attempt, likeliest, text_tokens, timed_words
from stenofarm.speech.qwen3.tokens import Qwen3Tokens
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.timers import Utterance, WordTimer
from stenofarm.timebase import SAMPLE_RATE
from stenofarm.transcript.chunks import ChunkResult

_NO_SPEECH = "None"
_NOTHING = Generation([], [], "stop")
# The budget stops a loop early, and is about twice what fast speech needs.
_SPARE_TOKENS = 32
_TOKENS_PER_SECOND = 14
# The vocabulary spells these languages nearly letter by letter.
_SPELLED_OUT = frozenset({"el", "fa", "hi", "mk", "th"})
_SPELLED_OUT_TOKENS_PER_SECOND = 36


class Qwen3(Generic[Clip]):
    def __init__(self, backend: Backend[Clip], tokens: Qwen3Tokens, timer: WordTimer) -> None:
        self._backend, self._tokens, self._timer = backend, tokens, timer
        self._stop = tokens.controls("<|im_end|>", "<|endoftext|>")
        # The controls, and the unused ids after them, all follow the text tokens.
        self._suppress = [id for id in range(min(self._stop), tokens.size) if id not in self._stop]
        self._opening = tokens.vocabulary.encode("language")
        names = (_NO_SPEECH, *QWEN3_LANGUAGES.values())
        self._name_starts = [tokens.header(name)[len(self._opening)] for name in names]
        if len(set(self._name_starts)) < len(names):
            raise checkpoint.bad_checkpoint(tokens.name, "its tokenizer is not Qwen3's")

    def attempt(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Attempt]:
        chunks = [chunk for chunk, _ in requests]
        given = [self._given_language(options) for _, options in requests]
        prompts = [self._tokens.recognition_prompt(_context(options)) for _, options in requests]
        scores, heard, generations = self._recognise(chunks, prompts, given)
        languages = [next(iter(probabilities)) for probabilities in heard]
        spelled = [self._tokens.vocabulary.words(text_tokens(each)) for each in generations]
        spans = self._timer.time(
            [
                Utterance(chunk, [word.text for word in words], language)
                for chunk, words, language in zip(chunks, spelled, languages, strict=True)
            ]
        )
        return [
            Attempt(
                ChunkResult(
                    words=timed_words(spelled[i], spans[i], generation),
                    language=languages[i],
                    language_probabilities=heard[i],
                    no_speech_prob=min(math.exp(scores[i][0]), 1.0),
                ),
                generation.finish_reason,
            )
            for i, generation in enumerate(generations)
        ]

    def _recognise(
        self, chunks: Sequence[Floats], prompts: Sequence[list[int]], given: Sequence[str | None]
    ) -> tuple[list[Floats], list[dict[str, float]], list[Generation]]:
        """The clips are large, and are dropped here before the aligner needs the room."""
        clips = self._backend.open(chunks)
        scores = self._backend.score(
            [
                ScoreRequest(clip, prompt + self._opening, self._name_starts)
                for clip, prompt in zip(clips, prompts, strict=True)
            ]
        )
        heard = [
            {language: 1.0} if language else likeliest(list(QWEN3_LANGUAGES), score[1:])
            for language, score in zip(given, scores, strict=True)
        ]
        asked = {
            i: self._generate_request(clips[i], chunks[i], prompts[i], next(iter(heard[i])))
            for i, score in enumerate(scores)
            if given[i] or score.argmax() != 0
        }
        said = dict(zip(asked, self._backend.generate(list(asked.values())), strict=True))
        return scores, heard, [said.get(i, _NOTHING) for i in range(len(chunks))]

    def _given_language(self, options: RecognitionOptions) -> str | None:
        if options.language and options.language not in QWEN3_LANGUAGES:
            raise PermanentError(
                "unknown_language",
                f"{self._tokens.name} does not know the language {options.language!r}. Use a "
                "Whisper model for it.",
            )
        return options.language

    def _generate_request(
        self, clip: Clip, chunk: Floats, prompt: list[int], language: str
    ) -> GenerateRequest[Clip]:
        rate = _SPELLED_OUT_TOKENS_PER_SECOND if language in _SPELLED_OUT else _TOKENS_PER_SECOND
        return GenerateRequest(
            clip,
            prompt + self._tokens.header(QWEN3_LANGUAGES[language]),
            max_tokens=_SPARE_TOKENS + rate * len(chunk) // SAMPLE_RATE,
            stop_tokens=self._stop,
            suppress=self._suppress,
        )


def _context(options: RecognitionOptions) -> str:
    return " ".join(filter(None, (options.prompt, *options.hotwords)))
