"""Whisper's prompts, language detection and decoding."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Generic

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.catalog.models import unsupported_option
from stenofarm.errors import FarmError
from stenofarm.speech.backend import (
    AlignRequest,
    Clip,
    CrossAttentionBackend,
    GenerateRequest,
    Generation,
    ScoreRequest,
)
from stenofarm.speech.families.whisper.aligner import spans_from_attention
from stenofarm.speech.families.whisper.settings import WhisperSettings
from stenofarm.speech.family import AUTOREGRESSIVE_THRESHOLDS, DecodeRequest, Hypothesis
from stenofarm.speech.generation.biasing import boost_table
from stenofarm.speech.generation.generator import CACHED_JOBS, TokenGenerator, rank_languages
from stenofarm.speech.generation.hotwords import merge_hotwords, nearest_hotwords
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import SAMPLE_RATE

# Whisper writes on in the style of its prompt, so these keep fillers and false starts.
VERBATIM_PROMPTS = {
    "de": "Äh, also, wir, wir wollten, ähm, eigentlich schon, äh, früher anfangen. Mhm. Gut.",
    "en": "Uh, well, we, we were going to, um, I mean, we meant to, uh, start earlier. Mm-hmm.",
    "es": "Eh, bueno, que, queríamos, em, o sea, queríamos, eh, empezar antes. Ajá. Vale.",
    "fr": "Euh, bon, on, on voulait, euh, enfin, on voulait, hum, commencer plus tôt. Voilà.",
    "pt": "Hã, bom, a, a gente queria, hum, quer dizer, queria, é, começar mais cedo. Uhum. Certo.",
    "zh": "嗯，那个，我们，我们本来是想，呃，就是，早一点开始的。嗯嗯。对。",
}

# The prompt must leave room to write it all again, and hotwords may take more tokens.
_SPARE_TOKENS = 16
# Whisper writes these, and a hotword is boosted by its tokens.
_STRAIGHT_APOSTROPHES = str.maketrans("‘’", "''")
# The budget stops a loop early, and is about twice what fast speech needs.
_TOKENS_PER_SECOND = 12
# The vocabulary spells these languages letter by letter, or byte by byte.
_SPELLED_OUT = frozenset(
    {"am", "as", "bn", "bo", "gu", "hi", "hy", "ka", "km", "kn", "lo", "ml", "mr", "my", "ne"}
    | {"pa", "ps", "sa", "sd", "si", "ta", "te", "th", "ur", "yi"}
)
_SPELLED_OUT_TOKENS_PER_SECOND = 45
# Left alone, Whisper changes between simplified and traditional characters from chunk to chunk.
_SCRIPT_PROMPTS = {"zh": "这是一段简体中文的录音，我们来听一下。"}


def read_capabilities(settings: WhisperSettings) -> Capabilities:
    languages = [settings.tuned_language] if settings.tuned_language else settings.language_tokens
    return Capabilities(
        "whisper",
        frozenset(languages or ["en"]),
        settings.published_as,
        # An English-only checkpoint has no task token, and its English is its translation.
        settings.translates or not settings.language_tokens,
        verbatim_languages=frozenset(VERBATIM_PROMPTS),
    )


class Whisper(Generic[Clip]):
    thresholds = AUTOREGRESSIVE_THRESHOLDS

    def __init__(self, backend: CrossAttentionBackend[Clip], settings: WhisperSettings) -> None:
        self._backend, self._settings = backend, settings
        self.capabilities = read_capabilities(settings)
        self._generator = TokenGenerator(backend, settings.vocabulary)
        self._boost = lru_cache(CACHED_JOBS)(partial(boost_table, settings.vocabulary, strength=1))

    def decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        settings, backend = self._settings, self._backend
        given = [self._given_language(each.options) for each in requests]
        is_short = settings.allows_short_window and all(each.short_window for each in requests)
        encode = backend.open_roughly if is_short else backend.open
        clips = encode([each.samples for each in requests])

        candidates = [settings.no_speech, *settings.language_tokens.values()]
        scores = backend.score([ScoreRequest(c, [settings.start], candidates) for c in clips])
        detected = [
            rank_languages(settings.language_tokens, score[1:], language, request.options)
            for language, score, request in zip(given, scores, requests, strict=True)
        ]
        languages = [next(iter(probabilities)) for probabilities in detected]
        styles = list(map(self._style_prompt, requests, languages))
        prompts = list(map(self._generate_request, requests, clips, languages, styles))
        generations = self._generate_with_hotwords(prompts, requests)
        no_speech = [score[0] for score in scores]
        untimed = map(self._generator.to_hypothesis, requests, generations, detected, no_speech)
        hypotheses = [replace(h, style_prompt=s) for h, s in zip(untimed, styles, strict=True)]

        spoken = [
            settings.task_prompt(language, request.options.task) + list(generation.text_tokens)
            for language, request, generation in zip(languages, requests, generations, strict=True)
        ]
        heads = settings.timing.heads
        aligning = [AlignRequest(*pair, heads) for pair in zip(clips, spoken, strict=True)]
        for i, attention in enumerate(backend.align(aligning)):
            tokens, samples = generations[i].text_tokens, requests[i].samples
            words = [(word.text, word.spoken) for word in settings.vocabulary.words(tokens)]
            spans = spans_from_attention(attention, len(tokens), words, samples, settings)
            hypotheses[i] = hypotheses[i].with_times(spans)
        return hypotheses

    def _given_language(self, options: RecognitionOptions) -> str | None:
        settings = self._settings
        known = settings.language_tokens.keys() or {"en"}
        if options.task == "translate" and not self.capabilities.translates:
            raise unsupported_option(settings.name, "task")
        for language in {options.language, *options.languages} - {None, *known}:
            raise FarmError(
                "unknown_language",
                f"{settings.name} does not know the language {language!r}. Choose another "
                "model, or leave the language out.",
            )
        return (options.language or settings.tuned_language) if settings.language_tokens else "en"

    def _style_prompt(self, request: DecodeRequest, language: str) -> str:
        options = request.options
        if not request.allow_style_prompt or options.task != "transcribe":
            return ""
        if options.verbatim and language in VERBATIM_PROMPTS:
            return VERBATIM_PROMPTS[language]
        is_wanted = self._settings.takes_style_prompt and not options.prompt
        return _SCRIPT_PROMPTS.get(language, "") if is_wanted else ""

    def _generate_request(
        self, request: DecodeRequest, clip: Clip, language: str, style_prompt: str
    ) -> GenerateRequest[Clip]:
        settings, options = self._settings, request.options
        prompt = settings.task_prompt(language, options.task)
        # Whisper takes a prompt as the text before the chunk.
        text = " ".join(filter(None, (style_prompt, options.prompt)))
        if text and (context := settings.vocabulary.encode(f" {text}")[-settings.prompt_room :]):
            prompt = [settings.previous, *context, *prompt]
        rate = _SPELLED_OUT_TOKENS_PER_SECOND if language in _SPELLED_OUT else _TOKENS_PER_SECOND
        budget = _SPARE_TOKENS + rate * len(request.samples) // SAMPLE_RATE
        return GenerateRequest(
            clip,
            prompt,
            max_tokens=min(budget, settings.context - len(prompt)),
            stop_tokens=[settings.end],
            suppress=settings.suppress,
            suppress_first=settings.suppress_first,
        )

    def _generate_with_hotwords(
        self, prompts: Sequence[GenerateRequest[Clip]], requests: Sequence[DecodeRequest]
    ) -> list[Generation]:
        """Decode each chunk without its hotwords, then with them, and merge the two.

        The second pass has the hotwords that are nearest to the first one's text in its prompt, and
        all of them boosted. So a list of any length fits, and silence stays silence.
        """
        vocabulary = self._settings.vocabulary
        results = self._generator.generate(prompts, requests)
        again = {
            i: self._with_hotwords(prompts[i], requests[i].options.hotwords, text, plain)
            for i, plain in enumerate(results)
            # What was truncated is decoded again in parts.
            if requests[i].options.hotwords and plain.finish_reason == "stop"
            if (text := normalise_word(vocabulary.decode(plain.tokens)))
        }
        biased = self._generator.generate(list(again.values()), [requests[i] for i in again])
        for i, each in zip(again, biased, strict=True):
            results[i] = merge_hotwords(results[i], each, requests[i].options.hotwords, vocabulary)
        return results

    def _with_hotwords(
        self, request: GenerateRequest[Clip], hotwords: Sequence[str], text: str, plain: Generation
    ) -> GenerateRequest[Clip]:
        settings, task = self._settings, request.prompt.index(self._settings.start)
        needed = len(request.prompt) - task + len(plain.tokens) + _SPARE_TOKENS
        room = max(min(settings.prompt_room, settings.context - needed), 0)
        hotwords = [term.translate(_STRAIGHT_APOSTROPHES) for term in hotwords]
        terms = settings.vocabulary.encode(f" {', '.join(nearest_hotwords(hotwords, text))}")[:room]
        context = request.prompt[1:task][max(len(terms) + task - 1 - room, 0) :]
        return replace(
            request,
            prompt=[settings.previous, *terms, *context, *request.prompt[task:]],
            biases=[self._boost(tuple(hotwords))],
        )
