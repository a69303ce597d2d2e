"""Ways in which ports of Qwen3 have gone wrong, each made on purpose in the reference."""

from typing import Any

import torch
from transformers.models.qwen3_asr.modeling_qwen3_asr import SinusoidsPositionEmbedding

CHUNK_FRAMES, CHUNK_TOKENS = 100, 13


def tail_not_padded(network: Any) -> None:
    """A short last chunk ends in each convolution's own zeros."""
    tower, frames = network.audio_tower, [0]

    def measure(_: Any, __: Any, inputs: dict[str, torch.Tensor]) -> None:
        frames[0] = int(inputs["input_features_mask"].sum()) % CHUNK_FRAMES or CHUNK_FRAMES

    def cut(_: Any, __: Any, image: torch.Tensor) -> None:
        frames[0] = (frames[0] + 1) // 2
        image[-1, ..., frames[0] :] = 0

    tower.register_forward_pre_hook(measure, with_kwargs=True)
    tower.conv2d1.register_forward_hook(cut)
    tower.conv2d2.register_forward_hook(cut)


def no_windows(network: Any) -> None:
    network.audio_tower.n_window_infer = 100 * CHUNK_FRAMES


def windows_of_100_tokens(network: Any) -> None:
    """As if there were 12.5 tokens to the second."""

    def regroup(_: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        rows = inputs[0]
        return rows, torch.tensor([*range(0, len(rows), 100), len(rows)])

    for layer in network.audio_tower.layers:
        layer.register_forward_pre_hook(regroup)


def positions_run_on(network: Any) -> None:
    """The encoder's positions do not start again in each chunk."""

    def shift(_: Any, __: Any, rows: torch.Tensor) -> torch.Tensor:
        count = len(rows) * CHUNK_TOKENS
        table = SinusoidsPositionEmbedding(count, rows.shape[-1])(count).view_as(rows)
        return rows + table - table[0]

    network.audio_tower.conv_out.register_forward_hook(shift)


def rope_pairs_neighbours(network: Any) -> None:
    """Queries and keys are reordered alike, which changes nothing but the pairs that turn."""
    for layer in network.language_model.layers:
        for norm in (layer.self_attn.q_norm, layer.self_attn.k_norm):
            norm.register_forward_hook(lambda _, __, x: torch.cat([x[..., ::2], x[..., 1::2]], -1))


def key_heads_in_turn(network: Any) -> None:
    """Query head `h` reads key head `h % key_heads`, and not `h // group`."""
    for layer in network.language_model.layers:
        attention = layer.self_attn
        split = (attention.num_key_value_groups, -1, attention.head_dim)
        queries, out = attention.q_proj.weight, attention.o_proj.weight.T
        for weight in (queries, out):
            weight.copy_(weight.unflatten(0, split).transpose(0, 1).flatten(0, 2).clone())


IN_THE_ENCODER = (tail_not_padded, no_windows, windows_of_100_tokens, positions_run_on)
IN_THE_DECODER = (rope_pairs_neighbours, key_heads_in_turn)
