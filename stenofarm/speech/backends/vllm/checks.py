"""Refuses a bad request with ValueError before any of its batch is sent.

vLLM would cut some of them short in silence, and others would kill its engine. No message holds a
request's text.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stenofarm.speech.backend import Floats, GenerateRequest
from stenofarm.speech.backends.vllm.shapes import Shape
from stenofarm.speech.steering.bias import BiasTable
from stenofarm.timebase import to_samples

MAX_SECONDS = 30
# Squared and summed over a window, this still fits a float32.
_MAX_AMPLITUDE = 1e6

Tokens = NDArray[np.int32]


def samples(chunk: Floats) -> Floats:
    array: Floats = np.require(chunk, np.float32, ["C", "A"])
    if array.ndim != 1:
        raise ValueError("a chunk must be mono: an array of one dimension")
    if len(array) > to_samples(MAX_SECONDS):
        raise ValueError(f"a chunk of {len(array)} samples is over {MAX_SECONDS} s")
    if not (np.abs(array) <= _MAX_AMPLITUDE).all():
        raise ValueError("a chunk has samples that are not finite, or are far outside [-1, 1]")
    return array


def tokens(field: str, values: Sequence[int] | NDArray[np.uint32], shape: Shape) -> Tokens:
    array = np.asarray(values)
    if not array.size:
        return np.zeros(0, np.int32)
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise ValueError(f"{field} must be a list of token ids")
    if array.min() < 0:
        raise ValueError(f"a token in {field} is negative")
    if array.max() >= shape.vocabulary:
        raise ValueError(f"a token in {field} is outside the vocabulary of {shape.vocabulary}")
    return array.astype(np.int32)


def bias_table(table: BiasTable, shape: Shape) -> None:
    columns = (table.starts, table.tokens, table.targets, table.biases)
    states, sizes = len(table.starts) - 1, np.diff(table.starts.astype(np.int64))
    is_whole = (
        [column.dtype for column in columns] == [np.uint32] * 3 + [np.float32]
        and 0 <= table.state < states
        and (sizes >= 0).all()
        and {sizes.sum(), table.starts[-1]} == set(map(len, columns[1:])) == {len(table.tokens)}
        and (table.targets < states).all()
        and (np.diff(np.repeat(np.arange(states) << 32, sizes) + table.tokens) > 0).all()
    )
    if not is_whole:
        raise ValueError("a table in biases is malformed")
    if not (table.biases < np.inf).all():
        raise ValueError("a value in biases is NaN or +inf")
    tokens("biases", table.tokens, shape)


def length(field: str, count: int, context: int) -> None:
    if count > context:
        raise ValueError(f"{count} tokens in {field} exceed the context of {context}")


def opened_by(clip: Any, backend: object) -> None:
    if getattr(clip, "opener", None) is not backend:
        raise ValueError("the clip was opened by another model")


def budget(request: GenerateRequest[Any]) -> int:
    if not isinstance(request.max_tokens, int | np.integer) or request.max_tokens < 0:
        raise ValueError("max_tokens must be a whole number, and not negative")
    return int(request.max_tokens)


def finite(values: Floats) -> Floats:
    """For what a model gives back."""
    if not np.isfinite(values).all():
        raise RuntimeError("the logits are not finite; the model's weights may be damaged")
    return values
