"""Whisper's forward pass over tokens that are all known, so with no cache and no loop.

It is written on the checkpoint's tensors, because transformers gives every head's attention or
none, and differs between the versions that vendors ship.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from stenofarm.speech import checkpoints
from stenofarm.speech.backend import Floats

Head = tuple[int, int]

# A head's attention takes up to 2.7 MB.
_HEADS_AT_ONCE = 16
_EMBEDDINGS = "decoder.embed_tokens.weight"


@dataclass(frozen=True, eq=False)
class Scoring:
    encoded: Tensor
    tokens: list[int]
    candidates: list[int]


@dataclass(frozen=True, eq=False)
class Aligning:
    encoded: Tensor
    tokens: list[int]
    heads: list[Head]
    frames: int


class WhisperNetwork:
    """Takes and gives tensors on the host."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self._config = checkpoints.read_settings(folder / checkpoints.CONFIG)
        self._device, self._dtype = device, dtype
        self.mel_bands: int = self._config["num_mel_bins"]
        self._weights: dict[str, Tensor] = {}
        self._load_weights(folder)

    def encode(self, mels: Sequence[Tensor]) -> list[Tensor]:
        """From [band, time] to [frame, width]."""
        hidden = self._upload(mels)
        for name, stride in (("encoder.conv1", 1), ("encoder.conv2", 2)):
            hidden = functional.conv1d(hidden, *self._affine(name), stride=stride, padding=1)
            hidden = functional.gelu(hidden)
        hidden = hidden.transpose(1, 2) + self._weights["encoder.embed_positions.weight"]
        for layer in range(self._config["encoder_layers"]):
            name = f"encoder.layers.{layer}"
            hidden = self._feed_forward(name, self._attend_to_self(name, hidden, causal=False))
        return list(self._norm("encoder.layer_norm", hidden).cpu())

    def score(self, batch: Sequence[Scoring]) -> list[Floats]:
        audio, hidden = self._upload([each.encoded for each in batch]), self._embed(batch)
        for layer in range(self._config["decoder_layers"]):
            name = f"decoder.layers.{layer}"
            hidden = self._attend_to_self(name, hidden, causal=True)
            hidden = self._finish_layer(
                name, hidden, *self._cross_queries_and_keys(name, hidden, audio), audio
            )
        last = torch.stack([hidden[row, len(each.tokens) - 1] for row, each in enumerate(batch)])
        tied = self._config.get("tie_word_embeddings", True)
        output = self._weights[_EMBEDDINGS if tied else "proj_out.weight"]
        logits = functional.linear(self._norm("decoder.layer_norm", last), output)
        logprobs = logits.float().log_softmax(-1).cpu().numpy()
        return [logprobs[row, each.candidates] for row, each in enumerate(batch)]

    def align(self, batch: Sequence[Aligning]) -> list[Floats]:
        wanted = {head for each in batch if each.tokens for head in each.heads}
        seen = self._queries_and_keys(batch, wanted) if wanted else {}
        return [_attention(each, row, seen) for row, each in enumerate(batch)]

    def _queries_and_keys(
        self, batch: Sequence[Aligning], wanted: set[Head]
    ) -> dict[Head, tuple[Tensor, Tensor]]:
        """They are a tenth of the size of the attention that they give."""
        audio, hidden = self._upload([each.encoded for each in batch]), self._embed(batch)
        deepest, seen = max(wanted)[0], {}
        for layer in range(deepest + 1):
            name = f"decoder.layers.{layer}"
            hidden = self._attend_to_self(name, hidden, causal=True)
            queries, keys = self._cross_queries_and_keys(name, hidden, audio)
            for head in (head for at, head in wanted if at == layer):
                seen[layer, head] = queries[:, head].clone(), keys[:, head].clone()
            if layer < deepest:
                hidden = self._finish_layer(name, hidden, queries, keys, audio)
        return seen

    def _embed(self, batch: Sequence[Scoring | Aligning]) -> Tensor:
        """Attention is causal, so the padding after a sequence changes nothing in it."""
        longest = max(len(each.tokens) for each in batch)
        padded = [each.tokens + [0] * (longest - len(each.tokens)) for each in batch]
        tokens = self._weights[_EMBEDDINGS][torch.tensor(padded, device=self._device)]
        return tokens + self._weights["decoder.embed_positions.weight"][:longest]

    def _attend_to_self(self, layer: str, hidden: Tensor, *, causal: bool) -> Tensor:
        normed = self._norm(f"{layer}.self_attn_layer_norm", hidden)
        parts = [self._project_heads(f"{layer}.self_attn.{part}_proj", normed) for part in "qkv"]
        return hidden + self._attend(f"{layer}.self_attn", *parts, causal=causal)

    def _cross_queries_and_keys(
        self, layer: str, hidden: Tensor, audio: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the cross-attention's queries and keys."""
        normed = self._norm(f"{layer}.encoder_attn_layer_norm", hidden)
        queries = self._project_heads(f"{layer}.encoder_attn.q_proj", normed)
        return queries, self._project_heads(f"{layer}.encoder_attn.k_proj", audio)

    def _finish_layer(
        self, layer: str, hidden: Tensor, queries: Tensor, keys: Tensor, audio: Tensor
    ) -> Tensor:
        values = self._project_heads(f"{layer}.encoder_attn.v_proj", audio)
        attended = self._attend(f"{layer}.encoder_attn", queries, keys, values, causal=False)
        return self._feed_forward(layer, hidden + attended)

    def _feed_forward(self, layer: str, hidden: Tensor) -> Tensor:
        inner = self._linear(f"{layer}.fc1", self._norm(f"{layer}.final_layer_norm", hidden))
        return hidden + self._linear(f"{layer}.fc2", functional.gelu(inner))

    def _attend(self, name: str, *parts: Tensor, causal: bool) -> Tensor:
        mixed = functional.scaled_dot_product_attention(*parts, is_causal=causal)
        return self._linear(f"{name}.out_proj", mixed.transpose(1, 2).flatten(2))

    def _project_heads(self, name: str, rows: Tensor) -> Tensor:
        """Project to [sequence, head, position, head's width]."""
        heads = self._config[f"{name.partition('.')[0]}_attention_heads"]
        return self._linear(name, rows).unflatten(-1, (heads, -1)).transpose(1, 2)

    def _linear(self, name: str, rows: Tensor) -> Tensor:
        return functional.linear(rows, *self._affine(name))

    def _norm(self, name: str, rows: Tensor) -> Tensor:
        return functional.layer_norm(rows, rows.shape[-1:], *self._affine(name))

    def _affine(self, name: str) -> tuple[Tensor, Tensor | None]:
        return self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias")

    def _upload(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.stack([tensor.to(self._device, self._dtype) for tensor in tensors])

    def _load_weights(self, folder: Path) -> None:
        for path in checkpoints.weight_files(folder):
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118 (it cannot be iterated over)
                    tensor = file.get_tensor(name).to(self._dtype)
                    self._weights[name.removeprefix("model.")] = tensor.to(self._device)
        # A missing or misshapen tensor has to fail now, and not on someone's recording.
        silence = torch.zeros(self.mel_bands, 2 * self._config["max_source_positions"])
        with torch.inference_mode():
            self.score([Scoring(self.encode([silence])[0], [0], [0])])


def _attention(request: Aligning, row: int, seen: dict[Head, tuple[Tensor, Tensor]]) -> Floats:
    tokens, frames = len(request.tokens), request.frames
    attention = np.zeros((len(request.heads), tokens, frames), np.float32)
    for start in range(0, len(attention) if attention.size else 0, _HEADS_AT_ONCE):
        heads = request.heads[start : start + _HEADS_AT_ONCE]
        queries = torch.stack([seen[head][0][row, :tokens] for head in heads]).float()
        keys = torch.stack([seen[head][1][row, :frames] for head in heads]).float()
        scores = queries @ keys.transpose(1, 2) / queries.shape[-1] ** 0.5
        attention[start : start + len(heads)] = scores.softmax(-1).cpu().numpy()
    return attention
