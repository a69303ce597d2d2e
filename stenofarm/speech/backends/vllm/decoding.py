"""Scoring and generation on vLLM, from a `Backend`'s requests to vLLM's and back.

The checks refuse a bad request with ValueError before any of its batch is sent. vLLM would cut some
of them short in silence, and others would kill its engine. No message holds a request's text.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from heapq import nlargest
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stenofarm.speech.backend import Floats, GenerateRequest, Generation, ScoreRequest, as_samples
from stenofarm.speech.backends.vllm.steering import (
    FilterRequest,
    PackedTable,
    Steering,
    SuppressedTokens,
)
from stenofarm.speech.generation.biasing import BiasTable
from stenofarm.speech.runtimes.gpu.memory import VllmSpec
from stenofarm.timebase import to_samples

if TYPE_CHECKING:
    from vllm import SamplingParams

    from stenofarm.speech.runtimes.gpu.vllm_server import VllmServer

_MAX_SECONDS = 30
# Squared and summed over a window, this still fits a float32.
_MAX_AMPLITUDE = 1e6
# Tokens between reports from a request. They only show that the engine is alive.
_REPORT_INTERVAL = 8
# In the order in which they are applied.
_PROCESSORS = ("Biasing", "Suppression", "Filtering")
# vLLM takes 256 today, and took 128 before.
_MAX_CANDIDATES = 128
_MAX_STOP_TOKENS = 128
_NO_ROOM = Generation([], [], "length")


@dataclass(frozen=True)
class Prompt:
    """Checked, and ready for the engine. `length` counts any tokens that stand for audio."""

    rendered: Mapping[str, Any]
    length: int


def generation_arguments() -> dict[str, Any]:
    """Return the arguments of `vllm.AsyncEngineArgs` that `score` and `generate` rely on."""
    return {
        "generation_config": "vllm",
        "logits_processors": [f"{__package__}.logits_processors:{name}" for name in _PROCESSORS],
        "logprobs_mode": "raw_logprobs",
        # Named tokens do not count. With more, vLLM keeps memory free for a whole prompt's logits.
        # `VllmServer` raises the limit once the engine has started.
        "max_logprobs": 0,
        "stream_interval": _REPORT_INTERVAL,
    }


def score(
    server: "VllmServer",
    spec: VllmSpec,
    requests: Sequence[ScoreRequest[Any]],
    prompts: Sequence[Prompt],
) -> list[Floats]:
    candidates = [check_tokens("candidates", r.candidates, spec).tolist() for r in requests]
    asked = []
    for index, prompt in enumerate(prompts):
        # vLLM scores only on the way to a token, which needs a place.
        check_length("prompt", prompt.length, spec.context - 1)
        distinct = sorted(set(candidates[index]))
        for start in range(0, len(distinct), _MAX_CANDIDATES):
            some = distinct[start : start + _MAX_CANDIDATES]
            asked.append((index, (prompt.rendered, _greedy(1, logprob_token_ids=some))))
    known: list[dict[int, Any]] = [{} for _ in requests]
    for (index, _), output in zip(asked, server.run([each for _, each in asked]), strict=True):
        known[index].update(_completion(output).logprobs[0])
    return [
        check_finite(np.array([entries[token].logprob for token in wanted], np.float32))
        for entries, wanted in zip(known, candidates, strict=True)
    ]


def generate(
    server: "VllmServer",
    spec: VllmSpec,
    requests: Sequence[GenerateRequest[Any]],
    prompts: Sequence[Prompt],
) -> list[Generation]:
    has_filters = any(request.filters for request in requests)
    with TemporaryDirectory(prefix="stenofarm-") if has_filters else nullcontext("") as scratch:
        asked, filterings = {}, []
        for index, (request, prompt) in enumerate(zip(requests, prompts, strict=True)):
            filtering = (
                FilterRequest.create(request, Path(scratch, str(index)))
                if request.filters
                else None
            )
            filterings.append(filtering)
            if parameters := _parameters(request, spec, prompt, filtering):
                asked[index] = (prompt.rendered, parameters)
        outputs = dict(zip(asked, server.run(list(asked.values())), strict=True))
        for filtering in filter(None, filterings):
            filtering.raise_if_failed()
    return [
        _generation(outputs[index], request.top_logprobs) if index in outputs else _NO_ROOM
        for index, request in enumerate(requests)
    ]


def check_samples(chunk: Floats) -> Floats:
    array = as_samples(chunk)
    if len(array) > to_samples(_MAX_SECONDS):
        raise ValueError(f"a chunk of {len(array)} samples is over {_MAX_SECONDS} s")
    if not (np.abs(array) <= _MAX_AMPLITUDE).all():
        raise ValueError("a chunk has samples that are not finite, or are far outside [-1, 1]")
    return array


def check_tokens(
    field: str, values: Sequence[int] | NDArray[np.uint32], spec: VllmSpec
) -> NDArray[np.int32]:
    array = np.asarray(values)
    if not array.size:
        return np.zeros(0, np.int32)
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise ValueError(f"{field} must be a list of token ids")
    if array.min() < 0:
        raise ValueError(f"a token in {field} is negative")
    if array.max() >= spec.vocabulary:
        raise ValueError(f"a token in {field} is outside the vocabulary of {spec.vocabulary}")
    return array.astype(np.int32)


def _check_bias_table(table: BiasTable, spec: VllmSpec) -> None:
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
    check_tokens("biases", table.tokens, spec)


def check_length(field: str, count: int, context: int) -> None:
    if count > context:
        raise ValueError(f"{count} tokens in {field} exceed the context of {context}")


def check_opened_by(clip: Any, backend: object) -> None:
    if getattr(clip, "opener", None) is not backend:
        raise ValueError("the clip was opened by another model")


def _check_budget(request: GenerateRequest[Any]) -> int:
    if not isinstance(request.max_tokens, int | np.integer) or request.max_tokens < 0:
        raise ValueError("max_tokens must be a whole number, and not negative")
    return int(request.max_tokens)


def check_finite(values: Floats) -> Floats:
    """Check a model's output."""
    if not np.isfinite(values).all():
        raise RuntimeError("the logits are not finite; the model's weights may be damaged")
    return values


def _parameters(
    request: GenerateRequest[Any], spec: VllmSpec, prompt: Prompt, filtering: FilterRequest | None
) -> "SamplingParams | None":
    """Return None if there is no room for a token."""
    stop_tokens = check_tokens("stop_tokens", request.stop_tokens, spec).tolist()
    if len(stop_tokens) > _MAX_STOP_TOKENS:
        raise ValueError(f"vLLM takes at most {_MAX_STOP_TOKENS} stop_tokens")
    for table in request.biases:
        _check_bias_table(table, spec)
    tables = tuple((PackedTable.pack(table), table.state) for table in request.biases)
    suppressed = SuppressedTokens(
        check_tokens("suppress", request.suppress, spec).tobytes(),
        check_tokens("suppress_first", request.suppress_first, spec).tobytes(),
    )
    if suppressed.masks(spec.vocabulary).all(axis=1).any():
        raise ValueError("every token is suppressed")
    rules = suppressed.to_extra_args() | Steering(tables, filtering).to_extra_args()
    if not (budget := min(_check_budget(request), spec.context - prompt.length)):
        return None
    return _greedy(
        budget, logprobs=request.top_logprobs, stop_token_ids=stop_tokens, extra_args=rules
    )


def _greedy(max_tokens: int, **more: Any) -> "SamplingParams":
    from vllm import SamplingParams
    from vllm.sampling_params import RequestOutputKind

    return SamplingParams(
        temperature=0,
        max_tokens=max_tokens,
        # Only the request's own stop tokens end it.
        ignore_eos=True,
        detokenize=False,
        output_kind=RequestOutputKind.CUMULATIVE,
        **more,
    )


def _completion(output: Any) -> Any:
    (completion,) = output.outputs
    if completion.finish_reason not in ("stop", "length"):
        raise RuntimeError(f"vLLM ended a request with {completion.finish_reason!r}")
    return completion


def _generation(output: Any, top_logprobs: int) -> Generation:
    completion = _completion(output)
    tokens = list(completion.token_ids)
    logprobs = [
        step[token].logprob for token, step in zip(tokens, completion.logprobs, strict=True)
    ]
    check_finite(np.array(logprobs, np.float32))
    # A step also lists its own token, however unlikely.
    alternatives = [
        nlargest(top_logprobs, ((id, each.logprob) for id, each in step.items()), itemgetter(1))
        for step in (completion.logprobs if top_logprobs else ())
    ]
    return Generation(tokens, logprobs, completion.finish_reason, alternatives)
