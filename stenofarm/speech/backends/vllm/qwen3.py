"""Qwen3-ASR and its forced aligner, which both read a clip among their tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

import numpy as np
from vllm import PoolingParams

from stenofarm.speech.backend import (
    ClassifyRequest,
    Floats,
    GenerateRequest,
    Generation,
    ScoreRequest,
)
from stenofarm.speech.backends.vllm import checks, decoding
from stenofarm.speech.backends.vllm.decoding import Prompt
from stenofarm.speech.backends.vllm.server import Server
from stenofarm.speech.backends.vllm.shapes import Shape
from stenofarm.timebase import SAMPLE_RATE

# Shorter chunks are padded with silence, which then counts as audio.
_MIN_SAMPLES = 8000


@dataclass(frozen=True, eq=False)
class Qwen3Clip:
    opener: object
    # A prompt of the audio alone, with its features and the name that vLLM caches it by.
    rendered: Mapping[str, Any]


class _Network:
    def __init__(self, shape: Shape, server: Server) -> None:
        self._shape, self._server = shape, server

    def open(self, chunks: Sequence[Floats]) -> list[Qwen3Clip]:
        return [self._open(samples) for samples in list(map(checks.samples, chunks))]

    def _open(self, samples: Floats) -> Qwen3Clip:
        padded = np.pad(samples, (0, max(_MIN_SAMPLES - len(samples), 0)))
        prompt = {
            "prompt_token_ids": [self._shape.audio_token],
            "multi_modal_data": {"audio": (padded, SAMPLE_RATE)},
            "multi_modal_uuids": {"audio": [uuid4().hex]},
        }
        return Qwen3Clip(self, self._server.render(prompt))

    def _prompt(self, clip: Qwen3Clip, field: str, values: Sequence[int]) -> Prompt:
        checks.opened_by(clip, self)
        tokens, audio = checks.tokens(field, values, self._shape).tolist(), self._shape.audio_token
        if (count := tokens.count(audio)) != 1:
            raise ValueError(f"{field} must hold the audio token {audio} once, not {count} times")
        start = tokens.index(audio)
        tokens[start : start + 1] = clip.rendered["prompt_token_ids"]
        checks.length(f"{field}, with the audio's,", len(tokens), self._shape.context)
        (place,) = clip.rendered["mm_placeholders"]["audio"]
        places = {"audio": [replace(place, offset=start)]}
        return Prompt(
            {**clip.rendered, "prompt_token_ids": tokens, "mm_placeholders": places}, len(tokens)
        )


class VllmQwen3(_Network):
    """A `Backend`."""

    def score(self, requests: Sequence[ScoreRequest[Qwen3Clip]]) -> list[Floats]:
        prompts = [self._prompt(each.clip, "prompt", each.prompt) for each in requests]
        return decoding.score(self._server, self._shape, requests, prompts)

    def generate(self, requests: Sequence[GenerateRequest[Qwen3Clip]]) -> list[Generation]:
        prompts = [self._prompt(each.clip, "prompt", each.prompt) for each in requests]
        return decoding.generate(self._server, self._shape, requests, prompts)


class VllmAligner(_Network):
    """A `Classifier`."""

    def classify(self, requests: Sequence[ClassifyRequest[Qwen3Clip]]) -> list[Floats]:
        prompts = [self._prompt(each.clip, "tokens", each.tokens) for each in requests]
        asked = {
            index: (prompt.rendered, PoolingParams(task="token_classify", use_activation=False))
            for index, prompt in enumerate(prompts)
            if self._shape.timestamp_token in requests[index].tokens
        }
        logits = {
            index: checks.finite(output.outputs.data.float().numpy().copy())
            for index, output in zip(asked, self._server.run(list(asked.values())), strict=True)
        }
        no_rows = np.zeros((0, self._shape.classes), np.float32)
        return [logits.get(index, no_rows) for index in range(len(requests))]
