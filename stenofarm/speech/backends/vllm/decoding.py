"""Scoring and generation, from the seam's requests to vLLM's and back."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from heapq import nlargest
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from vllm import SamplingParams
from vllm.sampling_params import RequestOutputKind

from stenofarm.speech.backend import Floats, GenerateRequest, Generation, ScoreRequest
from stenofarm.speech.backends.vllm import checks
from stenofarm.speech.backends.vllm.rules import Suppressed
from stenofarm.speech.backends.vllm.server import Server
from stenofarm.speech.backends.vllm.shapes import Shape
from stenofarm.speech.backends.vllm.steered import FilterOrder, PackedTable, Steered

# vLLM takes 256 today, and took 128 before.
_MAX_CANDIDATES = 128
_MAX_STOP_TOKENS = 128
_NO_ROOM = Generation([], [], "length")


@dataclass(frozen=True)
class Prompt:
    """Checked, and ready for the engine. `length` counts any tokens that stand for audio."""

    rendered: Mapping[str, Any]
    length: int


def score(
    server: Server, shape: Shape, requests: Sequence[ScoreRequest[Any]], prompts: Sequence[Prompt]
) -> list[Floats]:
    candidates = [checks.tokens("candidates", r.candidates, shape).tolist() for r in requests]
    asked = []
    for index, prompt in enumerate(prompts):
        # vLLM scores only on the way to a token, which needs a place.
        checks.length("prompt", prompt.length, shape.context - 1)
        distinct = sorted(set(candidates[index]))
        for start in range(0, len(distinct), _MAX_CANDIDATES):
            some = distinct[start : start + _MAX_CANDIDATES]
            asked.append((index, (prompt.rendered, _greedy(1, logprob_token_ids=some))))
    known: list[dict[int, Any]] = [{} for _ in requests]
    for (index, _), output in zip(asked, server.run([each for _, each in asked]), strict=True):
        known[index].update(_completion(output).logprobs[0])
    return [
        checks.finite(np.array([entries[token].logprob for token in wanted], np.float32))
        for entries, wanted in zip(known, candidates, strict=True)
    ]


def generate(
    server: Server,
    shape: Shape,
    requests: Sequence[GenerateRequest[Any]],
    prompts: Sequence[Prompt],
) -> list[Generation]:
    has_filters = any(request.filters for request in requests)
    with TemporaryDirectory(prefix="stenofarm-") if has_filters else nullcontext("") as scratch:
        asked, orders = {}, []
        for index, (request, prompt) in enumerate(zip(requests, prompts, strict=True)):
            order = FilterOrder.of(request, Path(scratch, str(index))) if request.filters else None
            orders.append(order)
            if parameters := _parameters(request, shape, prompt, order):
                asked[index] = (prompt.rendered, parameters)
        outputs = dict(zip(asked, server.run(list(asked.values())), strict=True))
        for order in filter(None, orders):
            order.raise_if_failed()
    return [
        _generation(outputs[index], request.top_logprobs) if index in outputs else _NO_ROOM
        for index, request in enumerate(requests)
    ]


def _parameters(
    request: GenerateRequest[Any], shape: Shape, prompt: Prompt, order: FilterOrder | None
) -> SamplingParams | None:
    """Give None if there is no room for a token."""
    stop_tokens = checks.tokens("stop_tokens", request.stop_tokens, shape).tolist()
    if len(stop_tokens) > _MAX_STOP_TOKENS:
        raise ValueError(f"vLLM takes at most {_MAX_STOP_TOKENS} stop_tokens")
    tables = tuple((PackedTable.of(table, shape), table.state) for table in request.biases)
    rules = Suppressed.of(request, shape).to_extra_args() | Steered(tables, order).to_extra_args()
    if not (budget := min(checks.budget(request), shape.context - prompt.length)):
        return None
    return _greedy(
        budget, logprobs=request.top_logprobs, stop_token_ids=stop_tokens, extra_args=rules
    )


def _greedy(max_tokens: int, **more: Any) -> SamplingParams:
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
    checks.finite(np.array(logprobs, np.float32))
    # A step also lists its own token, however unlikely.
    alternatives = [
        nlargest(top_logprobs, ((id, each.logprob) for id, each in step.items()), itemgetter(1))
        for step in (completion.logprobs if top_logprobs else ())
    ]
    return Generation(tokens, logprobs, completion.finish_reason, alternatives)
