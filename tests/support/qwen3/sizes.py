"""The networks' dimensions, and the tensors that follow from them."""

from dataclasses import dataclass, replace

MEL_BANDS = 128
# What three convolutions of stride 2 leave of the bands.
STEM_BANDS = MEL_BANDS // 8

ENCODER, DECODER = "thinker.audio_tower.", "thinker.model."
EMBEDDING, HEAD = f"{DECODER}embed_tokens.weight", "thinker.lm_head.weight"

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Size:
    channels: int
    encoder_width: int
    encoder_layers: int
    encoder_heads: int
    encoder_inner: int
    width: int
    layers: int
    inner: int
    vocabulary: int
    heads: int = 16
    key_heads: int = 8
    head_size: int = 128
    context: int = 65_536
    classes: int = 5000


# The widths all differ, so that none can stand in for another.
TINY = Size(
    channels=32,
    encoder_width=128,
    encoder_layers=2,
    encoder_heads=2,
    encoder_inner=224,
    width=192,
    layers=2,
    inner=320,
    vocabulary=640,
    heads=4,
    key_heads=2,
    context=2048,
)
RECOGNISER_0_6B = Size(
    channels=480,
    encoder_width=896,
    encoder_layers=18,
    encoder_heads=14,
    encoder_inner=3584,
    width=1024,
    layers=28,
    inner=3072,
    vocabulary=151_936,
)
ALIGNER_0_6B = replace(
    RECOGNISER_0_6B,
    encoder_width=1024,
    encoder_layers=24,
    encoder_heads=16,
    encoder_inner=4096,
    vocabulary=152_064,
    context=8192,
)


def tensor_shapes(size: Size, *, aligner: bool) -> Shapes:
    """Return every tensor of the original layout."""
    head = (size.classes if aligner else size.vocabulary, size.width)
    return {**_encoder_shapes(size), **_decoder_shapes(size), HEAD: head}


def _encoder_shapes(size: Size) -> Shapes:
    width, channels = size.encoder_width, size.channels
    layer = {
        **{f"self_attn.{part}_proj": (width, width) for part in ("q", "k", "v", "out")},
        "self_attn_layer_norm": (width,),
        "fc1": (size.encoder_inner, width),
        "fc2": (width, size.encoder_inner),
        "final_layer_norm": (width,),
    }
    biased = {
        "conv2d1": (channels, 1, 3, 3),
        "conv2d2": (channels, channels, 3, 3),
        "conv2d3": (channels, channels, 3, 3),
        **_stacked(layer, size.encoder_layers),
        "ln_post": (width,),
        "proj1": (width, width),
        "proj2": (size.width, width),
    }
    shapes: Shapes = {f"{ENCODER}conv_out.weight": (width, channels * STEM_BANDS)}
    for name, shape in biased.items():
        shapes |= {f"{ENCODER}{name}.weight": shape, f"{ENCODER}{name}.bias": shape[:1]}
    return shapes


def _decoder_shapes(size: Size) -> Shapes:
    width, queries, keys = size.width, size.heads * size.head_size, size.key_heads * size.head_size
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "self_attn.q_norm": (size.head_size,),
        "self_attn.k_norm": (size.head_size,),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (size.inner, width),
        "mlp.up_proj": (size.inner, width),
        "mlp.down_proj": (width, size.inner),
    }
    parts = {
        "embed_tokens": (size.vocabulary, width),
        **_stacked(layer, size.layers),
        "norm": (width,),
    }
    return {f"{DECODER}{name}.weight": shape for name, shape in parts.items()}


def _stacked(layer: Shapes, count: int) -> Shapes:
    return {f"layers.{n}.{name}": shape for n in range(count) for name, shape in layer.items()}
