"""Which files a checkpoint needs, and reading its settings."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from stenofarm.errors import PermanentError

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
TOKENIZER = "tokenizer.json"
# Many fine-tunes have their tokenizer in this older form only.
TOKENIZER_PARTS = ("vocab.json", "merges.txt", "added_tokens.json")
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
_OPTIONAL = (GENERATION_CONFIG, "preprocessor_config.json")


def bad_checkpoint(where: object, problem: str) -> PermanentError:
    return PermanentError(
        "bad_checkpoint",
        f"{where} is not a usable Whisper checkpoint: {problem}. It needs {CONFIG}, {TOKENIZER} "
        "and safetensors weights, as transformers saves them; pickled, CTranslate2 and GGML "
        "weights cannot be read.",
    )


def needed_files(available: Collection[str]) -> list[str]:
    """Give the files to fetch from a repository that has `available`, shards aside."""
    has_only_parts = TOKENIZER not in available and TOKENIZER_PARTS[0] in available
    has_only_shards = WEIGHTS not in available and WEIGHTS_INDEX in available
    return [
        CONFIG,
        *(name for name in _OPTIONAL if name in available),
        *(TOKENIZER_PARTS if has_only_parts else [TOKENIZER]),
        WEIGHTS_INDEX if has_only_shards else WEIGHTS,
    ]


def shard_files(index: Path) -> list[str]:
    weight_map = read_settings(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise bad_checkpoint(index.parent, f"{index.name} lists no weights")
    return sorted(set(map(str, weight_map.values())))


def missing_files(folder: Path) -> list[str]:
    available = {path.name for path in folder.iterdir() if path.is_file()}
    needed = needed_files(available)
    if WEIGHTS_INDEX in needed:
        needed += shard_files(folder / WEIGHTS_INDEX)
    return [name for name in needed if name not in available]


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes())
    except ValueError as error:
        raise bad_checkpoint(path.parent, f"{path.name} is not valid JSON") from error
    if not isinstance(settings, dict):
        raise bad_checkpoint(path.parent, f"{path.name} is not a JSON object")
    return settings


def require_whisper(config: Path, where: object) -> None:
    if (model_type := read_settings(config).get("model_type")) != "whisper":
        raise bad_checkpoint(where, f"its model type is {model_type!r}")
