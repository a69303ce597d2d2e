"""Whisper's prompts, language detection and decoding."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from operator import add
from typing import Generic

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.errors import FarmError
from stenofarm.speech.backend import (
    AlignRequest,
    AttendingBackend,
    Backend,
    Clip,
    Floats,
    GenerateRequest,
    Generation,
    ScoreRequest,
)
from stenofarm.speech.families.whisper.aligner import spans_from_attention
from stenofarm.speech.families.whisper.settings import WhisperSettings
from stenofarm.speech.family import (
    Hypothesis,
    likeliest,
    text_tokens,
    timed_words,
    untimed,
    word_starts,
)
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.steering.boosting import boost_table
from stenofarm.speech.steering.respelling import distance, respelled
from stenofarm.speech.steering.steerer import CACHED_JOBS, Steerer
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import SAMPLE_RATE
from stenofarm.transcript.chunks import ChunkResult

# Whisper writes on in the style of its prompt, so these keep fillers and false starts.
VERBATIM_PROMPTS = {
    "de": "Äh, also, wir, wir wollten, ähm, eigentlich schon, äh, früher anfangen. Mhm. Gut.",
    "en": "Uh, well, we, we were going to, um, I mean, we meant to, uh, start earlier. Mm-hmm.",
    "es": "Eh, bueno, que, queríamos, em, o sea, queríamos, eh, empezar antes. Ajá. Vale.",
    "fr": "Euh, bon, on, on voulait, euh, enfin, on voulait, hum, commencer plus tôt. Voilà.",
    "pt": "Hã, bom, a, a gente queria, hum, quer dizer, queria, é, começar mais cedo. Uhum. Certo.",
    "zh": "嗯，那个，我们，我们本来是想，呃，就是，早一点开始的。嗯嗯。对。",
}

_PROMPTED_HOTWORDS = 35
# The prompt must leave room to say it all again, and hotwords may take more tokens.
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
_LEAD_INS = {"zh": "这是一段简体中文的录音，我们来听一下。"}


def read_capabilities(settings: WhisperSettings) -> Capabilities:
    languages = [settings.tuned_language] if settings.tuned_language else settings.language_tokens
    return Capabilities(
        "whisper",
        frozenset(languages or ["en"]),
        settings.published_as,
        settings.translates,
        verbatim_languages=frozenset(VERBATIM_PROMPTS),
    )


class Whisper(Generic[Clip]):
    def __init__(self, backend: AttendingBackend[Clip], settings: WhisperSettings) -> None:
        self._backend = backend
        self._settings = settings
        self._steerer = HotwordSteerer(settings)
        self.capabilities = read_capabilities(settings)

    def decode(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Hypothesis]:
        settings = self._settings
        chunks = [chunk for chunk, _ in requests]
        given = [self._given_language(options) for _, options in requests]
        is_rough = settings.bears_short_windows and all(o.is_hurried for _, o in requests)
        clips = (self._backend.open_roughly if is_rough else self._backend.open)(chunks)

        candidates = [settings.no_speech, *settings.language_tokens.values()]
        scores = self._backend.score([ScoreRequest(c, [settings.start], candidates) for c in clips])
        heard = [
            {language: 1.0}
            if language
            else likeliest(list(settings.language_tokens), score[1:], options.languages)
            for language, score, (_, options) in zip(given, scores, requests, strict=True)
        ]
        languages = [next(iter(probabilities)) for probabilities in heard]

        leads = [self._lead_in(each, o) for each, (_, o) in zip(languages, requests, strict=True)]
        contexts = [self._context(o, lead) for lead, (_, o) in zip(leads, requests, strict=True)]
        tasks = [
            settings.task_prompt(each, o.task)
            for each, (_, o) in zip(languages, requests, strict=True)
        ]
        asked = list(
            map(self._generate_request, clips, chunks, languages, map(add, contexts, tasks))
        )
        generations = self._steerer.generate(self._backend, asked, [o for _, o in requests])
        spelled = [settings.vocabulary.words(text_tokens(each)) for each in generations]
        timed = [i for i, (_, options) in enumerate(requests) if options.draft_tokens is None]
        aligning = [self._align_request(clips[i], tasks[i], generations[i]) for i in timed]
        spans = list(map(untimed, spelled))
        for i, attention in zip(timed, self._backend.align(aligning), strict=True):
            count, words = (
                len(text_tokens(generations[i])),
                [(w.text, w.spoken) for w in spelled[i]],
            )
            spans[i] = spans_from_attention(attention, count, words, chunks[i], settings)
        return [
            Hypothesis(
                ChunkResult(
                    words=timed_words(spelled[i], spans[i], generation),
                    language=languages[i],
                    language_probabilities=heard[i],
                    no_speech_prob=min(math.exp(scores[i][0]), 1.0),
                ),
                generation.finish_reason,
                leads[i],
                generation,
                word_starts(spelled[i]),
            )
            for i, generation in enumerate(generations)
        ]

    def _given_language(self, options: RecognitionOptions) -> str | None:
        settings = self._settings
        known = settings.language_tokens.keys() or {"en"}
        if options.task == "translate" and settings.language_tokens and not settings.translates:
            raise FarmError(
                "invalid_option",
                f"task: {settings.name} was not trained to translate. Name a model that was, such "
                "as whisper-large-v3 or whisper-small.",
            )
        for language in {options.language, *options.languages} - {None, *known}:
            raise FarmError(
                "unknown_language",
                f"{settings.name} does not know the language {language!r}. Choose another "
                "model, or leave the language out.",
            )
        return (options.language or settings.tuned_language) if settings.language_tokens else "en"

    def _lead_in(self, language: str, options: RecognitionOptions) -> str:
        if not options.may_lead_in or options.task != "transcribe":
            return ""
        if options.verbatim and language in VERBATIM_PROMPTS:
            return VERBATIM_PROMPTS[language]
        is_wanted = self._settings.follows_lead_in and not options.prompt
        return _LEAD_INS.get(language, "") if is_wanted else ""

    def _context(self, options: RecognitionOptions, lead_in: str) -> list[int]:
        """Give the prompt's tokens, which Whisper takes as the text before the chunk."""
        settings, text = self._settings, " ".join(filter(None, (lead_in, options.prompt)))
        tokens = settings.vocabulary.encode(f" {text}")[-settings.prompt_room :] if text else []
        return [settings.previous, *tokens] if tokens else []

    def _generate_request(
        self, clip: Clip, chunk: Floats, language: str, prompt: list[int]
    ) -> GenerateRequest[Clip]:
        settings = self._settings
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
        self, clip: Clip, task: list[int], generation: Generation
    ) -> AlignRequest[Clip]:
        tokens = [*task, *text_tokens(generation)]
        return AlignRequest(clip, tokens, self._settings.timing.heads)


class HotwordSteerer:
    """Decodes a chunk without its hotwords, then with them, and merges the two.

    The second decoding has the hotwords that are nearest to the first one's text in its prompt, and
    all of them boosted. So a list of any length fits, and silence stays silence.
    """

    def __init__(self, settings: WhisperSettings) -> None:
        self._settings = settings
        self._steerer = Steerer(settings.vocabulary)
        self._boost = lru_cache(CACHED_JOBS)(partial(boost_table, settings.vocabulary, strength=1))

    def generate(
        self,
        backend: Backend[Clip],
        requests: Sequence[GenerateRequest[Clip]],
        options: Sequence[RecognitionOptions],
    ) -> list[Generation]:
        """As `Steerer.generate`, for requests whose prompts lack the hotwords."""
        steerer, vocabulary = self._steerer, self._settings.vocabulary
        said = steerer.decode(backend, requests, options)
        again = {
            index: self._with_hotwords(requests[index], options[index].hotwords, heard, plain)
            for index, plain in enumerate(said)
            # What ran out of tokens is decoded again in parts.
            if options[index].hotwords and plain.finish_reason == "stop"
            if (heard := normalise_word(vocabulary.decode(plain.tokens)))
        }
        steered = steerer.decode(backend, list(again.values()), [options[i] for i in again])
        for index, each in zip(again, steered, strict=True):
            said[index] = respelled(said[index], each, options[index].hotwords, vocabulary)
        return steerer.report(said, options)

    def _with_hotwords(
        self, request: GenerateRequest[Clip], hotwords: Sequence[str], heard: str, plain: Generation
    ) -> GenerateRequest[Clip]:
        settings, task = self._settings, request.prompt.index(self._settings.start)
        needed = len(request.prompt) - task + len(plain.tokens) + _SPARE_TOKENS
        room = max(min(settings.prompt_room, settings.context - needed), 0)
        hotwords = [term.translate(_STRAIGHT_APOSTROPHES) for term in hotwords]
        nearest = sorted(hotwords, key=lambda term: distance(normalise_word(term), heard))
        terms = settings.vocabulary.encode(f" {', '.join(nearest[:_PROMPTED_HOTWORDS])}")[:room]
        text = request.prompt[1:task][max(len(terms) + task - 1 - room, 0) :]
        return replace(
            request,
            prompt=[settings.previous, *terms, *text, *request.prompt[task:]],
            biases=[self._boost(tuple(hotwords))],
        )
