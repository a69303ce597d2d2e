"""Random tensors, and safetensors files that are written one tensor at a time."""

import json
import math
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tests.support.qwen3.sizes import EMBEDDING, HEAD, Shapes

Values = NDArray[np.float32]
# Changes a tensor in place, given its name in the original layout.
Edit = Callable[[str, Values], None]

# Biases of zero and gains of one would hide a mix-up between them, and wrong padding.
BIAS_SPREAD, GAIN_SPREAD = 0.2, 0.2
LOGIT_SPREAD = 2.0
# Makes up for what GELU takes away, so that the audio is not drowned by biases and positions.
CONVOLUTION_GAIN = 1.7

BF16_BYTES = 2
BLOCK = 1 << 18
# Picking from a table is several times as fast as drawing each value.
_NORMAL = np.random.default_rng(0).standard_normal(1 << 16, np.float32)


def random_tensor(name: str, shape: tuple[int, ...], seed: int) -> Values:
    """Return values that depend on nothing else, and that keep activations near 1."""
    if name.endswith(".bias"):
        mean, spread = 0.0, BIAS_SPREAD
    elif len(shape) == 1:
        mean, spread = 1.0, GAIN_SPREAD
    else:
        gain = CONVOLUTION_GAIN if "conv" in name else 1.0
        gain = LOGIT_SPREAD if name in (EMBEDDING, HEAD) else gain
        mean, spread = 0.0, gain / math.sqrt(math.prod(shape[1:]))
    table = _NORMAL * spread + mean
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    values = np.empty(shape, np.float32)
    for block in _blocks(values):
        table.take(random.integers(len(table), size=len(block), dtype=np.uint16), out=block)
    return values


def write_weights(folder: Path, shapes: Shapes, make: Callable[[str], Values], shards: int) -> None:
    if shards == 1:
        _write_file(folder / "model.safetensors", shapes, make)
        return
    # Dealt out in turn, so that every layer is spread over several files.
    files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    homes = {name: files[n % shards] for n, name in enumerate(shapes)}
    for file in files:
        _write_file(folder / file, {n: s for n, s in shapes.items() if homes[n] == file}, make)
    total = BF16_BYTES * sum(map(math.prod, shapes.values()))
    index = {"metadata": {"total_size": total}, "weight_map": homes}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def _write_file(path: Path, shapes: Shapes, make: Callable[[str], Values]) -> None:
    entries, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + BF16_BYTES * math.prod(shape)
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in shapes:
            for block in _blocks(make(name)):
                file.write((block.view(np.uint32) >> 16).astype("<u2"))


def _blocks(values: Values) -> list[Values]:
    flat = values.reshape(-1)
    return [flat[start : start + BLOCK] for start in range(0, len(flat), BLOCK)]
