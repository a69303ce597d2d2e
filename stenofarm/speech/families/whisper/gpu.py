"""Whisper on an accelerator: vLLM generates, and torch scores and aligns.

vLLM shows no cross-attention, and runs the encoder again for every request. The torch pass has to
encode a chunk to align it, so it scores from the same encoding, and vLLM encodes only once more.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import WhisperFeatureExtractor

from stenofarm.speech.backend import (
    AlignRequest,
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
from stenofarm.speech.families.whisper.torch_network import Aligning, Scoring, WhisperNetwork
from stenofarm.speech.runtimes.gpu.memory import VllmSpec
from stenofarm.speech.runtimes.gpu.runtime import GpuRuntime
from stenofarm.timebase import SAMPLE_RATE

_SAMPLES_PER_FRAME = 320
# Its encoder then has 12,000 rows.
_TORCH_BATCH = 8


@dataclass(frozen=True, eq=False)
class WhisperClip:
    opener: object
    # In the host's memory, so that the device's does not grow with the clips that are open.
    encoded: torch.Tensor
    # Those that hold audio rather than padding.
    frames: int
    rendered: Mapping[str, Any] = field(default_factory=dict)


class TorchWhisper:
    """An `AttendingBackend` for timing another model's words, which needs no vLLM engine."""

    def __init__(self, spec: VllmSpec, runtime: GpuRuntime) -> None:
        def build(device: torch.device) -> WhisperNetwork:
            dtype = torch.float32 if device.type == "cpu" else torch.float16
            return WhisperNetwork(spec.folder, device, dtype)

        self._spec = spec
        self._torch = runtime.start_torch(spec.folder, build, _TORCH_BATCH)
        self._extractor = WhisperFeatureExtractor(self._torch.network.mel_bands)

    def open(self, chunks: Sequence[Floats]) -> list[WhisperClip]:
        checked = list(map(check_samples, chunks))
        # Whisper pads with silence anyway, and vLLM takes an empty array for no audio at all.
        features = [
            self._features(each if len(each) else np.zeros(1, np.float32)) for each in checked
        ]
        encoded = self._torch.run(self._torch.network.encode, [mel for mel, _ in features])
        return [
            WhisperClip(self, encoded[index], -(-len(samples) // _SAMPLES_PER_FRAME), rendered)
            for index, (samples, (_, rendered)) in enumerate(zip(checked, features, strict=True))
        ]

    def open_roughly(self, chunks: Sequence[Floats]) -> list[WhisperClip]:
        """vLLM only encodes whole windows."""
        return self.open(chunks)

    def score(self, requests: Sequence[ScoreRequest[WhisperClip]]) -> list[Floats]:
        work = [
            Scoring(
                each.clip.encoded,
                self._prompt(each.clip, each.prompt),
                check_tokens("candidates", each.candidates, self._spec).tolist(),
            )
            for each in requests
        ]
        return list(map(check_finite, self._torch.run(self._torch.network.score, work)))

    def generate(self, requests: Sequence[GenerateRequest[WhisperClip]]) -> list[Generation]:
        raise RuntimeError("this Whisper was loaded only to time words")

    def align(self, requests: Sequence[AlignRequest[WhisperClip]]) -> list[Floats]:
        work = [
            Aligning(
                each.clip.encoded,
                self._sequence(each.clip, "tokens", each.tokens),
                self._heads(each.heads),
                each.clip.frames,
            )
            for each in requests
        ]
        return list(map(check_finite, self._torch.run(self._torch.network.align, work)))

    def _features(self, samples: Floats) -> tuple[torch.Tensor, Mapping[str, Any]]:
        """Return the mel, and the prompt that holds it if vLLM will need one."""
        features = self._extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return features.input_features[0], {}

    def _prompt(self, clip: WhisperClip, values: Sequence[int]) -> list[int]:
        if not len(values):
            raise ValueError("the prompt is empty")
        return self._sequence(clip, "prompt", values)

    def _sequence(self, clip: WhisperClip, name: str, values: Sequence[int]) -> list[int]:
        check_opened_by(clip, self)
        check_length(name, len(values), self._spec.context)
        tokens: list[int] = check_tokens(name, values, self._spec).tolist()
        return tokens

    def _heads(self, heads: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        layers, each = self._spec.layers, self._spec.heads
        for layer, head in heads:
            if layer not in range(layers) or head not in range(each):
                raise ValueError(f"there is no head ({layer}, {head}) in {layers} layers of {each}")
        return [(int(layer), int(head)) for layer, head in heads]


class VllmWhisper(TorchWhisper):
    """An `AttendingBackend`."""

    def __init__(self, spec: VllmSpec, runtime: GpuRuntime) -> None:
        super().__init__(spec, runtime)
        self._server = runtime.start_vllm(spec)

    def generate(self, requests: Sequence[GenerateRequest[WhisperClip]]) -> list[Generation]:
        prompts = [_with_tokens(r.clip, self._prompt(r.clip, r.prompt)) for r in requests]
        return decoding.generate(self._server, self._spec, requests, prompts)

    def _features(self, samples: Floats) -> tuple[torch.Tensor, Mapping[str, Any]]:
        audio = {"prompt_token_ids": [0], "multi_modal_data": {"audio": (samples, SAMPLE_RATE)}}
        rendered = self._server.render(
            {"encoder_prompt": audio, "decoder_prompt": {"prompt_token_ids": [0]}}
        )
        (item,) = rendered["decoder_prompt"]["mm_kwargs"]["audio"]
        return item["input_features"].data, rendered


def _with_tokens(clip: WhisperClip, tokens: list[int]) -> Prompt:
    decoder = {**clip.rendered["decoder_prompt"], "prompt_token_ids": tokens}
    return Prompt({**clip.rendered, "decoder_prompt": decoder}, len(tokens))
