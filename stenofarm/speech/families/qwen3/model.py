"""Qwen3-ASR's language detection and decoding.

The model answers `language NAME<asr_text>TRANSCRIPT`, or `language None<asr_text>` for no speech.
One step scores every name. The header is then forced, so all that is decoded is transcript.
Text may follow `None` too, when the model cannot name its language. It gives no word times.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Generic

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.catalog.models import QWEN3_LANGUAGES, unsupported_option
from stenofarm.errors import FarmError
from stenofarm.speech import checkpoints
from stenofarm.speech.backend import Backend, Clip, GenerateRequest, ScoreRequest
from stenofarm.speech.families.qwen3.tokens import MAX_AUDIO_TOKENS, Qwen3Tokens
from stenofarm.speech.family import AUTOREGRESSIVE_THRESHOLDS, DecodeRequest, Hypothesis
from stenofarm.speech.generation.generator import TokenGenerator, rank_languages
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import SAMPLE_RATE

_NO_SPEECH = "None"
# The budget stops a loop early, and is about twice what fast speech needs.
_SPARE_TOKENS = 32
_TOKENS_PER_SECOND = 14
# The vocabulary spells these languages nearly letter by letter.
_SPELLED_OUT = frozenset({"el", "fa", "hi", "mk", "th"})
_SPELLED_OUT_TOKENS_PER_SECOND = 36
# What a job's prompt and hotwords must leave for the longest chunk and its transcript.
_CHUNK_TOKENS = MAX_AUDIO_TOKENS + _SPARE_TOKENS + 30 * _TOKENS_PER_SECOND
# By the decoder's width and layers.
_PUBLISHED = {(1024, 28): "qwen3-asr-0.6b", (2048, 28): "qwen3-asr-1.7b"}


def read_capabilities(config: Mapping[str, Any]) -> Capabilities:
    """A published model is known by its size, so its fine-tunes get its name too."""
    decoder = config["text_config"]
    published_as = _PUBLISHED.get((decoder.get("hidden_size"), decoder.get("num_hidden_layers")))
    return Capabilities("qwen3", frozenset(QWEN3_LANGUAGES), published_as)


class Qwen3(Generic[Clip]):
    thresholds = AUTOREGRESSIVE_THRESHOLDS

    def __init__(self, backend: Backend[Clip], tokens: Qwen3Tokens, context_length: int) -> None:
        self._backend, self._tokens = backend, tokens
        self.capabilities = read_capabilities(tokens.config)
        self._generator = TokenGenerator(backend, tokens.vocabulary)
        self._room = max(context_length - len(tokens.recognition_prompt("")) - _CHUNK_TOKENS, 0)
        self._stop = tokens.controls("<|im_end|>", "<|endoftext|>")
        # The controls, and the unused ids after them, all follow the text tokens.
        self._suppress = [id for id in range(min(self._stop), tokens.size) if id not in self._stop]
        self._opening = tokens.vocabulary.encode("language")
        names = (_NO_SPEECH, *QWEN3_LANGUAGES.values())
        self._name_starts = [tokens.header(name)[len(self._opening)] for name in names]
        if len(set(self._name_starts)) < len(names):
            raise checkpoints.bad_checkpoint(tokens.name, "its tokenizer is not Qwen3's")

    def decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        given = [self._given_language(each.options) for each in requests]
        prompts = [self._tokens.recognition_prompt(self._context(r.options)) for r in requests]
        clips = self._backend.open([each.samples for each in requests])
        scores = self._backend.score(
            [
                ScoreRequest(clip, prompt + self._opening, self._name_starts)
                for clip, prompt in zip(clips, prompts, strict=True)
            ]
        )
        detected, to_generate = [], []
        for i, (request, language, score) in enumerate(zip(requests, given, scores, strict=True)):
            detected.append(rank_languages(QWEN3_LANGUAGES, score[1:], language, request.options))
            named = next(iter(detected[i])) if language or score.argmax() != 0 else None
            to_generate.append(self._generate_request(request, clips[i], prompts[i], named))
        generations = self._generator.generate(to_generate, requests)
        no_speech = [score[0] for score in scores]
        return list(map(self._generator.to_hypothesis, requests, generations, detected, no_speech))

    def _given_language(self, options: RecognitionOptions) -> str | None:
        if options.task == "translate":
            message = f"task: {self._tokens.name} cannot translate. Use a Whisper model."
            raise FarmError("invalid_option", message)
        if options.verbatim:
            raise unsupported_option(self._tokens.name, "verbatim")
        for language in {options.language, *options.languages} - {None, *QWEN3_LANGUAGES}:
            raise FarmError(
                "unknown_language",
                f"{self._tokens.name} does not know the language {language!r}. Use a "
                "Whisper model for it.",
            )
        return options.language

    def _context(self, options: RecognitionOptions) -> str:
        context = " ".join(filter(None, (options.prompt, *options.hotwords)))
        if (length := len(self._tokens.vocabulary.encode(context))) > self._room:
            raise FarmError(
                "invalid_option",
                f"prompt and hotwords: they take {length} tokens, and {self._tokens.name} has room "
                f"for {self._room} on this worker. Give fewer.",
            )
        return context

    def _generate_request(
        self, request: DecodeRequest, clip: Clip, prompt: list[int], language: str | None
    ) -> GenerateRequest[Clip]:
        rate = _SPELLED_OUT_TOKENS_PER_SECOND if language in _SPELLED_OUT else _TOKENS_PER_SECOND
        return GenerateRequest(
            clip,
            prompt + self._tokens.header(QWEN3_LANGUAGES[language] if language else _NO_SPEECH),
            max_tokens=_SPARE_TOKENS + rate * len(request.samples) // SAMPLE_RATE,
            stop_tokens=self._stop,
            suppress=self._suppress,
        )
