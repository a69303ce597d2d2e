"""What sizing and the checks on requests need to know of a checkpoint."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stenofarm.errors import FarmError
from stenofarm.speech import checkpoints
from stenofarm.speech.backends.vllm import options

# Weights and caches are held in 16 bits, however they are stored.
_VALUE_BYTES = 2
# Room for a 30 s chunk, its transcript, and a job's longest prompt and hotwords in a usual script.
_QWEN3_CONTEXT = 8192
# Room for a 30 s chunk, and the longest transcript with two timestamps for each of its tokens.
_ALIGNER_CONTEXT = 4096
# A 30 s chunk takes 405 tokens before a word is said.
_MIN_CONTEXT = 512
_MILLION_PARAMETERS = {
    "whisper-tiny": 38,
    "whisper-base": 73,
    "whisper-small": 242,
    "whisper-medium": 764,
    "whisper-large-v3-turbo": 809,
    "whisper-large-v3": 1544,
}


@dataclass(frozen=True)
class Shape:
    folder: Path
    kind: checkpoints.Kind
    vocabulary: int
    # In tokens, as it will be served.
    context: int
    weight_bytes: int
    # Keys and values, over all layers.
    cache_bytes_per_token: int
    layers: int
    heads: int
    # Whisper: the positions of cross-attention, which each request caches beside its tokens.
    audio_positions: int = 0
    # Qwen3.
    audio_token: int = 0
    timestamp_token: int = 0
    classes: int = 0


def read_shape(folder: Path, context_length: int | None = None) -> Shape:
    kind = checkpoints.kind_of(folder / checkpoints.CONFIG, folder)
    config = checkpoints.read_settings(folder / checkpoints.CONFIG)
    try:
        if kind == "whisper":
            return _whisper(folder, config)
        return _qwen3(folder, kind, config, context_length)
    except (KeyError, TypeError, ValueError) as error:
        raise checkpoints.bad_checkpoint(folder, f"its config is not valid ({error})") from error


def require_shardable(shape: Shape, devices: int) -> None:
    if devices and shape.heads % devices:
        fitting = max(count for count in range(1, devices) if shape.heads % count == 0)
        raise FarmError(
            "bad_setting",
            f"The {shape.heads} attention heads of {shape.folder} cannot be divided between "
            f"{devices} devices. Use the topology `isolated`, or leave {fitting} of them visible.",
        )


def timing_model_bytes(model: str) -> int:
    """It is fetched only when first needed, so a model of unknown size counts as the largest."""
    if Path(model).is_absolute() and Path(model).is_dir():
        return _weight_bytes(Path(model))
    millions = _MILLION_PARAMETERS.get(model.partition("@")[0], max(_MILLION_PARAMETERS.values()))
    return _VALUE_BYTES * 10**6 * millions


def _whisper(folder: Path, config: dict[str, Any]) -> Shape:
    layers = int(config["decoder_layers"])
    return Shape(
        folder,
        "whisper",
        vocabulary=int(config["vocab_size"]),
        context=int(config["max_target_positions"]),
        weight_bytes=_weight_bytes(folder),
        cache_bytes_per_token=2 * _VALUE_BYTES * layers * int(config["d_model"]),
        layers=layers,
        heads=int(config["decoder_attention_heads"]),
        audio_positions=int(config["max_source_positions"]),
    )


def _qwen3(
    folder: Path, kind: checkpoints.Kind, top: dict[str, Any], context_length: int | None
) -> Shape:
    is_aligner = kind == "aligner"
    if is_aligner and "thinker_config" not in top:
        raise FarmError(
            "bad_checkpoint",
            f"vLLM cannot load {folder}: it reads the forced aligner only in its original layout. "
            "Give the checkpoint whose name does not end in -hf.",
        )
    if context_length is not None and context_length < _MIN_CONTEXT:
        message = f"Set {options.CONTEXT_LENGTH} to {_MIN_CONTEXT} or more, or a chunk cannot fit."
        raise FarmError("bad_setting", message)
    config = checkpoints.unnested(top)
    text = config["text_config"]
    layers = int(text["num_hidden_layers"])
    key_width = int(text["num_key_value_heads"]) * int(text["head_dim"])
    wanted = _ALIGNER_CONTEXT if is_aligner else context_length or _QWEN3_CONTEXT
    return Shape(
        folder,
        kind,
        vocabulary=int(text["vocab_size"]),
        context=min(wanted, int(text["max_position_embeddings"])),
        weight_bytes=_weight_bytes(folder),
        cache_bytes_per_token=2 * _VALUE_BYTES * layers * key_width,
        layers=layers,
        heads=int(text["num_attention_heads"]),
        audio_token=int(config["audio_token_id"]),
        timestamp_token=int(config["timestamp_token_id"]) if is_aligner else 0,
        classes=int(config["classify_num"]) if is_aligner else 0,
    )


def _weight_bytes(folder: Path) -> int:
    return _VALUE_BYTES * sum(tensor.size for tensor in checkpoints.read_tensors(folder).values())
