"""Whisper's hotwords: a chunk is decoded without them, then with them, and the two are merged.

The second decoding has the hotwords that are nearest to the first one's text in its prompt, and
all of them boosted. So a list of any length fits, and silence stays silence.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from stenofarm.speech.backend import Backend, Clip, GenerateRequest, Generation
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.steering.boosting import boost_table
from stenofarm.speech.steering.respelling import distance, respelled
from stenofarm.speech.steering.steerer import CACHED_JOBS, Steerer
from stenofarm.speech.whisper.settings import WhisperSettings
from stenofarm.transcript.writing import bare

_PROMPTED_HOTWORDS = 35
# The prompt must leave room to say it all again, and hotwords may take more tokens.
_SPARE_TOKENS = 16
# Whisper writes these, and a hotword is boosted by its tokens.
_STRAIGHT_APOSTROPHES = str.maketrans("‘’", "''")


class HotwordSteerer:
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
            if (heard := bare(vocabulary.decode(plain.tokens)))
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
        nearest = sorted(hotwords, key=lambda term: distance(bare(term), heard))
        terms = settings.vocabulary.encode(f" {', '.join(nearest[:_PROMPTED_HOTWORDS])}")[:room]
        text = request.prompt[1:task][max(len(terms) + task - 1 - room, 0) :]
        return replace(
            request,
            prompt=[settings.previous, *terms, *text, *request.prompt[task:]],
            biases=[self._boost(tuple(hotwords))],
        )
