"""Qwen3-ASR and its forced aligner on vLLM. Both read a clip among their tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from stenofarm.errors import FarmError
from stenofarm.speech import checkpoints
from stenofarm.speech.backend import (
    ClassifyRequest,
    Floats,
    GenerateRequest,
    Generation,
    ScoreRequest,
)
from stenofarm.speech.backends.vllm import decoding
from stenofarm.speech.backends.vllm.decoding import (
    Prompt,
    check_finite,
    check_length,
    check_opened_by,
    check_samples,
    check_tokens,
)
from stenofarm.speech.families.qwen3.tokens import read_config
from stenofarm.speech.runtimes.gpu.memory import (
    CONTEXT_LENGTH_SETTING,
    VALUE_BYTES,
    EngineRole,
    GpuOptions,
    VllmSpec,
    weight_bytes,
)
from stenofarm.speech.runtimes.gpu.runtime import GpuRuntime
from stenofarm.timebase import SAMPLE_RATE

ARCHITECTURES: dict[EngineRole, str] = {
    "recogniser": "Qwen3ASRForConditionalGeneration",
    "aligner": "Qwen3ASRForcedAlignerForTokenClassification",
}
# Room for a 30 s chunk, its transcript, and a job's longest prompt and hotwords in a usual script.
_RECOGNISER_CONTEXT = 8192
# Room for a 30 s chunk, and the longest transcript with two timestamps for each of its tokens.
_ALIGNER_CONTEXT = 4096
# A 30 s chunk takes 405 tokens before a word is said.
_MIN_CONTEXT = 512
# Seconds of audio that Qwen3's convolutions take at once. Each makes 3 MB, several times over, and
# the published 500 would take more than all of an engine's working memory.
_CONVOLVED_SECONDS = 60
# Shorter chunks are padded with silence, which then counts as audio.
_MIN_SAMPLES = 8000


@dataclass(frozen=True, kw_only=True)
class Qwen3Spec(VllmSpec):
    audio_token: int
    # Of the aligner.
    timestamp_token: int = 0
    classes: int = 0

    def engine_arguments(self) -> dict[str, Any]:
        audio = {"conv_chunksize": _CONVOLVED_SECONDS}
        common = {"hf_overrides": {"architectures": [self.architecture], "audio_config": audio}}
        if self.role == "recogniser":
            # Decoding then reuses what scoring has read of a chunk.
            return common | decoding.generation_arguments() | {"enable_prefix_caching": True}
        from vllm.config import PoolerConfig

        # Only the rows of the timestamp tokens leave the device.
        pooler = PoolerConfig(tok_pooling_type="STEP", step_tag_id=self.timestamp_token)
        return {
            **common,
            "runner": "pooling",
            "enable_prefix_caching": False,
            "pooler_config": pooler,
        }


def read_spec(folder: Path, role: EngineRole, options: GpuOptions) -> Qwen3Spec:
    config, is_aligner = read_config(folder), role == "aligner"
    if is_aligner and "thinker_config" not in config:
        raise FarmError(
            "bad_checkpoint",
            f"vLLM cannot load {folder}: it reads the forced aligner only in its original layout. "
            "Give the checkpoint whose name does not end in -hf.",
        )
    if options.context_length is not None and options.context_length < _MIN_CONTEXT:
        message = f"Set {CONTEXT_LENGTH_SETTING} to {_MIN_CONTEXT} or more, or a chunk cannot fit."
        raise FarmError("bad_setting", message)
    wanted = _ALIGNER_CONTEXT if is_aligner else options.context_length or _RECOGNISER_CONTEXT
    with checkpoints.validating_config(folder):
        text = config["text_config"]
        layers = int(text["num_hidden_layers"])
        key_width = int(text["num_key_value_heads"]) * int(text["head_dim"])
        return Qwen3Spec(
            folder=folder,
            architecture=ARCHITECTURES[role],
            role=role,
            has_adjustable_context=not is_aligner,
            vocabulary=int(text["vocab_size"]),
            context=min(wanted, int(text["max_position_embeddings"])),
            weight_bytes=weight_bytes(folder),
            cache_bytes_per_token=2 * VALUE_BYTES * layers * key_width,
            layers=layers,
            heads=int(text["num_attention_heads"]),
            audio_token=int(config["audio_token_id"]),
            timestamp_token=int(config["timestamp_token_id"]) if is_aligner else 0,
            classes=int(config["classify_num"]) if is_aligner else 0,
        )


@dataclass(frozen=True, eq=False)
class Qwen3Clip:
    opener: object
    # A prompt of the audio alone, with its features and the name that vLLM caches it by.
    rendered: Mapping[str, Any]


class _Network:
    def __init__(self, spec: Qwen3Spec, runtime: GpuRuntime) -> None:
        self._spec, self._server = spec, runtime.start_vllm(spec)

    def open(self, chunks: Sequence[Floats]) -> list[Qwen3Clip]:
        return [self._open(samples) for samples in list(map(check_samples, chunks))]

    def _open(self, samples: Floats) -> Qwen3Clip:
        padded = np.pad(samples, (0, max(_MIN_SAMPLES - len(samples), 0)))
        prompt = {
            "prompt_token_ids": [self._spec.audio_token],
            "multi_modal_data": {"audio": (padded, SAMPLE_RATE)},
            "multi_modal_uuids": {"audio": [uuid4().hex]},
        }
        return Qwen3Clip(self, self._server.render(prompt))

    def _prompt(self, clip: Qwen3Clip, field: str, values: Sequence[int]) -> Prompt:
        check_opened_by(clip, self)
        tokens, audio = check_tokens(field, values, self._spec).tolist(), self._spec.audio_token
        if (count := tokens.count(audio)) != 1:
            raise ValueError(f"{field} must hold the audio token {audio} once, not {count} times")
        start = tokens.index(audio)
        tokens[start : start + 1] = clip.rendered["prompt_token_ids"]
        check_length(f"{field}, with the audio's,", len(tokens), self._spec.context)
        (place,) = clip.rendered["mm_placeholders"]["audio"]
        places = {"audio": [replace(place, offset=start)]}
        return Prompt(
            {**clip.rendered, "prompt_token_ids": tokens, "mm_placeholders": places}, len(tokens)
        )


class VllmQwen3(_Network):
    """A `Backend`."""

    def score(self, requests: Sequence[ScoreRequest[Qwen3Clip]]) -> list[Floats]:
        prompts = [self._prompt(each.clip, "prompt", each.prompt) for each in requests]
        return decoding.score(self._server, self._spec, requests, prompts)

    def generate(self, requests: Sequence[GenerateRequest[Qwen3Clip]]) -> list[Generation]:
        prompts = [self._prompt(each.clip, "prompt", each.prompt) for each in requests]
        return decoding.generate(self._server, self._spec, requests, prompts)


class VllmAligner(_Network):
    """A `Classifier`."""

    def classify(self, requests: Sequence[ClassifyRequest[Qwen3Clip]]) -> list[Floats]:
        from vllm import PoolingParams

        prompts = [self._prompt(each.clip, "tokens", each.tokens) for each in requests]
        asked = {
            index: (prompt.rendered, PoolingParams(task="token_classify", use_activation=False))
            for index, prompt in enumerate(prompts)
            if self._spec.timestamp_token in requests[index].tokens
        }
        logits = {
            index: check_finite(output.outputs.data.float().numpy().copy())
            for index, output in zip(asked, self._server.run(list(asked.values())), strict=True)
        }
        no_rows = np.zeros((0, self._spec.classes), np.float32)
        return [logits.get(index, no_rows) for index in range(len(requests))]
