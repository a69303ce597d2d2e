"""Writes a Parakeet checkpoint with random weights, in the published layout, with NumPy alone.

Its words are nonsense, but any audio gives a mix of blanks, tokens and all the durations.
"""

import itertools
import json
import math
import string
from dataclasses import dataclass

import numpy as np

WORD_START = "▁"
# As in the published vocabulary, the digits lie among control tokens that are never emitted.
CONTROL_TOKENS = ("<unk>", "<|nospeech|>", "<pad>", "<|endoftext|>", "<|en|>", "<|de|>")
SPARE_TOKENS = ("<|spltoken0|>", "<|spltoken1|>")
BLANK = "<blank>"
_ADDED = (*CONTROL_TOKENS, *string.digits, *SPARE_TOKENS)
_SPECIAL = ("<unk>", "<pad>", BLANK)
_CHARACTERS = WORD_START + string.ascii_letters + ".,?!'-%äöüéñжд"
_COMMON_MERGES = (
    "▁+t h+e ▁t+he i+n e+r a+n ▁+a ▁+s ▁+w o+n ▁+o r+e e+n ▁+b ▁+c ▁+f ▁+m ▁+d ▁+p o+u a+t i+s "
    "o+r i+t e+d in+g ▁+h ▁+l ▁+n ▁+an ▁an+d ▁t+o ▁o+f ▁+in ▁+u ▁u+m ▁+I ▁+T ▁T+he ▁+A ▁+S"
)
_LOGIT_SCALE = 4.0


@dataclass(frozen=True)
class ParakeetSizes:
    """The defaults are odd on purpose: none is a multiple of a kernel's tile."""

    mel_bands: int = 40
    subsampling_channels: int = 11
    width: int = 78
    heads: int = 3
    inner_width: int = 139
    layers: int = 3
    kernel: int = 7
    decoder_width: int = 53
    decoder_layers: int = 2
    # With blank, which is last.
    vocabulary: int = 151
    durations: tuple[int, ...] = (0, 1, 2, 3, 4)
    max_symbols_per_step: int = 10
    attention_bias: bool = False
    convolution_bias: bool = False
    scale_input: bool = False


PUBLISHED_SIZES = ParakeetSizes(128, 256, 1024, 8, 4096, 24, 9, 640, 2, 8193)


def write_checkpoint(folder, sizes=None, edit=None, **changes):
    """Write every file into `folder`, and return it. `changes` are fields of `ParakeetSizes`.

    `edit` may change the tensors, by name, before they are written.
    """
    sizes = ParakeetSizes(**(vars(sizes or ParakeetSizes()) | changes))
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in _settings(sizes).items():
        (folder / name).write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
    tensors = random_weights(sizes)
    if edit:
        edit(tensors)
    write_weights(folder / "model.safetensors", tensors)
    return folder


def random_weights(sizes):
    """Return every tensor by name. No norm or bias is left at a value that would hide a mistake."""
    weights = _Weights()
    _add_subsampling(weights, sizes)
    for layer in range(sizes.layers):
        _add_block(weights, f"encoder.layers.{layer}", sizes)
    weights.linear("encoder_projector", (sizes.decoder_width, sizes.width))
    _add_decoder(weights, sizes)
    _add_joint(weights, sizes)
    return weights.tensors


def write_weights(path, tensors):
    """Write a safetensors file one tensor at a time, as the published sizes take 2.5 GB."""
    # The widest type first, so that every tensor is aligned.
    tensors = dict(sorted(tensors.items(), key=lambda item: -item[1].itemsize))
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, values in tensors.items():
        start, end = end, end + values.nbytes
        dtype = {"float32": "F32", "int64": "I64"}[values.dtype.name]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for values in tensors.values():
            values.tofile(file)


class _Weights:
    def __init__(self):
        self.tensors, self._random = {}, np.random.default_rng(0)

    def add(self, name, shape, deviation, mean=0.0):
        """Uniform values are several times quicker to draw than normal ones."""
        values = self._random.random(shape, np.float32)
        values *= math.sqrt(12) * deviation
        values += mean - math.sqrt(3) * deviation
        self.tensors[name] = values
        return values

    def linear(self, name, shape, gain=1.0, bias=True, centred=False):
        """A layer after ReLU is `centred`, or its inputs' mean would drown out the audio."""
        weight = self.add(f"{name}.weight", shape, gain / math.sqrt(math.prod(shape[1:])))
        if centred:
            weight -= weight.mean(tuple(range(1, len(shape))), keepdims=True)
        if bias:
            self.add(f"{name}.bias", shape[:1], 0.1)

    def norm(self, name, width, deviation=0.1):
        self.add(f"{name}.weight", (width,), deviation, 1.0)
        self.add(f"{name}.bias", (width,), deviation / 2)


def _add_subsampling(weights, sizes):
    name, channels = "encoder.subsampling", sizes.subsampling_channels
    weights.linear(f"{name}.layers.0", (channels, 1, 3, 3), 2.0)
    for index in (2, 5):
        weights.linear(f"{name}.layers.{index}", (channels, 1, 3, 3), 1.5, centred=True)
        weights.linear(f"{name}.layers.{index + 1}", (channels, channels, 1, 1), 1.5)
    shape = (sizes.width, channels * (sizes.mel_bands // 8))
    weights.linear(f"{name}.linear", shape, centred=True)
    if sizes.scale_input:
        for part in ("weight", "bias"):
            weights.tensors[f"{name}.linear.{part}"] /= math.sqrt(sizes.width) / 2


def _add_block(weights, name, sizes):
    width, inner, bias = sizes.width, sizes.inner_width, sizes.attention_bias
    # What a block adds shrinks with depth, or every frame would end up alike.
    gain = min(1.0, 1.2 / math.sqrt(sizes.layers))
    for norm in ("feed_forward1", "self_att", "conv", "feed_forward2"):
        weights.norm(f"{name}.norm_{norm}", width, 0.2)
    weights.norm(f"{name}.norm_out", width, 0.15 * gain)
    for part in ("feed_forward1", "feed_forward2"):
        weights.linear(f"{name}.{part}.linear1", (inner, width), bias=bias)
        weights.linear(f"{name}.{part}.linear2", (width, inner), gain, bias, centred=True)

    for part, scale in {"q": 1.2, "k": 1.2, "v": 1.0, "o": gain / 2}.items():
        weights.linear(f"{name}.self_attn.{part}_proj", (width, width), scale, bias)
    weights.linear(f"{name}.self_attn.relative_k_proj", (width, width), 1.5, bias=False)
    for part in ("bias_u", "bias_v"):
        weights.add(f"{name}.self_attn.{part}", (sizes.heads, width // sizes.heads), 0.5)

    name, bias = f"{name}.conv", sizes.convolution_bias
    weights.linear(f"{name}.pointwise_conv1", (2 * width, width, 1), bias=bias)
    weights.linear(f"{name}.depthwise_conv", (width, 1, sizes.kernel), bias=bias)
    weights.norm(f"{name}.norm", width, 0.2)
    weights.add(f"{name}.norm.running_mean", (width,), 0.15)
    weights.add(f"{name}.norm.running_var", (width,), 0.15, 0.45)
    weights.tensors[f"{name}.norm.num_batches_tracked"] = np.array(1000, np.int64)
    weights.linear(f"{name}.pointwise_conv2", (width, width, 1), gain, bias, centred=True)


def _add_decoder(weights, sizes):
    width = sizes.decoder_width
    weights.add("decoder.embedding.weight", (sizes.vocabulary, width), 1.0)[-1] = 0
    for layer, part in itertools.product(range(sizes.decoder_layers), ("ih", "hh")):
        gain = (3.0 if layer else 1.5) if part == "ih" else 1.0
        weights.add(f"decoder.lstm.weight_{part}_l{layer}", (4 * width, width), gain / width**0.5)
        weights.add(f"decoder.lstm.bias_{part}_l{layer}", (4 * width,), 0.2)
    weights.linear("decoder.decoder_projector", (width, width), 3.0)


def _add_joint(weights, sizes):
    blank, shape = sizes.vocabulary - 1, (sizes.vocabulary + len(sizes.durations),)
    weights.linear("joint.head", (*shape, sizes.decoder_width), _LOGIT_SCALE, centred=True)
    bias = weights.tensors["joint.head.bias"]
    bias[[index for index, piece in enumerate(_ADDED) if not piece.isdigit()]] = -40
    # About as much as the greatest of the other tokens' logits.
    bias[blank] = 0.6 * _LOGIT_SCALE * math.sqrt(2 * math.log(sizes.vocabulary))
    # Or one frame would too often repeat a token until the limit.
    bias[sizes.vocabulary :][np.equal(sizes.durations, 0)] = -_LOGIT_SCALE / 3


def _settings(sizes):
    blank = sizes.vocabulary - 1
    pad, end = _ADDED.index("<pad>"), _ADDED.index("<|endoftext|>")
    encoder = {
        "model_type": "parakeet_encoder",
        "attention_bias": sizes.attention_bias,
        "conv_kernel_size": sizes.kernel,
        "convolution_bias": sizes.convolution_bias,
        "hidden_act": "silu",
        "hidden_size": sizes.width,
        "intermediate_size": sizes.inner_width,
        "max_position_embeddings": 5000,
        "num_attention_heads": sizes.heads,
        "num_hidden_layers": sizes.layers,
        "num_key_value_heads": sizes.heads,
        "num_mel_bins": sizes.mel_bands,
        "scale_input": sizes.scale_input,
        "subsampling_conv_channels": sizes.subsampling_channels,
        "subsampling_conv_kernel_size": 3,
        "subsampling_conv_stride": 2,
        "subsampling_factor": 8,
    }
    return {
        "config.json": {
            "architectures": ["ParakeetForTDT"],
            "model_type": "parakeet_tdt",
            "blank_token_id": blank,
            "decoder_hidden_size": sizes.decoder_width,
            "dtype": "float32",
            "durations": sizes.durations,
            "encoder_config": encoder,
            "hidden_act": "relu",
            "is_encoder_decoder": True,
            "max_symbols_per_step": sizes.max_symbols_per_step,
            "num_decoder_layers": sizes.decoder_layers,
            "pad_token_id": pad,
            "vocab_size": sizes.vocabulary,
        },
        "generation_config.json": {
            "decoder_start_token_id": blank,
            "eos_token_id": end,
            "pad_token_id": pad,
            "suppress_tokens": [blank + 1 + index for index in range(len(sizes.durations))],
        },
        "processor_config.json": {
            "blank_token": BLANK,
            "feature_extractor": {
                "feature_extractor_type": "ParakeetFeatureExtractor",
                "feature_size": sizes.mel_bands,
                "hop_length": 160,
                "n_fft": 512,
                "padding_side": "right",
                "padding_value": 0.0,
                "preemphasis": 0.97,
                "return_attention_mask": True,
                "sampling_rate": 16000,
                "win_length": 400,
            },
            "processor_class": "ParakeetProcessor",
        },
        "tokenizer.json": _tokenizer(blank),
        "tokenizer_config.json": {
            "backend": "tokenizers",
            "clean_up_tokenization_spaces": False,
            "eos_token": "<|endoftext|>",
            "pad_token": "<pad>",
            "processor_class": "ParakeetProcessor",
            "tokenizer_class": "ParakeetTokenizer",
            "unk_token": "<unk>",
        },
    }


def _tokenizer(size):
    """Return a BPE of `size` pieces: added tokens, merged pieces, characters. Blank follows."""
    room = size - len(_ADDED) - len(_CHARACTERS)
    if room < 0:
        raise ValueError(f"the vocabulary needs at least {size - room + 1} tokens")
    merges = {}
    for left, right in _merges():
        if len(merges) == room:
            break
        merges.setdefault(left + right, [left, right])
    vocabulary = {piece: index for index, piece in enumerate([*_ADDED, *merges, *_CHARACTERS])}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    metaspace = {
        "type": "Metaspace",
        "replacement": WORD_START,
        "prepend_scheme": "always",
        "split": True,
    }
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [
            {"id": vocabulary.get(text, size), "content": text, "special": text in _SPECIAL} | flags
            for text in (*_ADDED, BLANK)
        ],
        "normalizer": {
            "type": "Sequence",
            "normalizers": [
                {"type": "NFKC"},
                {"type": "Strip", "strip_left": False, "strip_right": True},
                {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": WORD_START},
            ],
        },
        "pre_tokenizer": metaspace,
        "post_processor": None,
        "decoder": metaspace,
        "model": {
            "type": "BPE",
            "dropout": None,
            "unk_token": "<unk>",
            "continuing_subword_prefix": None,
            "end_of_word_suffix": None,
            "fuse_unk": True,
            "byte_fallback": True,
            "ignore_merges": False,
            "vocab": vocabulary,
            "merges": list(merges.values()),
        },
    }


def _merges():
    """Yield common English merges, and then every word's start, shortest first, without end."""
    yield from (pair.split("+") for pair in _COMMON_MERGES.split())
    for length in itertools.count(1):
        for letters in itertools.product(string.ascii_lowercase, repeat=length):
            yield WORD_START + "".join(letters[:-1]), letters[-1]
