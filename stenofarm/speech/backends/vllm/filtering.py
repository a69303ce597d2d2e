"""Runs installed filters inside vLLM, on a copy of their rows in the host's memory.

An exception here would kill the engine. So a filter's failure is left in a file for the caller, and
its sequence is made to stop.
"""

import logging
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from stenofarm.errors import FarmError
from stenofarm.speech.backend import Floats
from stenofarm.speech.backends.vllm.rules import Suppressed
from stenofarm.speech.backends.vllm.steered import FilterOrder, Steered
from stenofarm.speech.steering.filtering import Chooser, InstalledFilter
from stenofarm.speech.tokenizer import Vocabulary

logger = logging.getLogger(__name__)

_read_vocabulary = lru_cache(1)(Vocabulary)


class Filtering(LogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._requests = req_states
        self._sequences: dict[int, _Sequence] = {}

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._sequences.pop(req_idx, None)
        if order := Steered.from_extra_args(sampling_params.extra_args).filters:
            self._sequences[req_idx] = _Sequence(order, sampling_params)
        return order is not None

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        slots = ctx.idx_mapping_np.tolist() if self._sequences else []
        rows = [row for row, slot in enumerate(slots) if slot in self._sequences]
        if not rows:
            return logits
        requests, chosen = self._requests, []
        for row, length, copy in zip(
            rows, (ctx.pos[rows] + 1).tolist(), logits[rows].cpu().numpy(), strict=True
        ):
            slot = slots[row]
            said = requests.all_token_ids.gpu[slot, requests.prompt_len.np[slot] : length].tolist()
            # vLLM drops what it samples while a prompt is only partly read.
            is_kept = length >= requests.prefill_len.np[slot]
            chosen.append(self._sequences[slot].choose(said, copy) if is_kept else 0)
        logits[rows] = -torch.inf
        logits[rows, chosen] = 0
        return logits


class _Sequence:
    def __init__(self, order: FilterOrder, parameters: Any) -> None:
        self._order, self._parameters = order, parameters
        self._stop_tokens: list[int] = parameters.stop_token_ids or []
        self._chooser: Chooser | None = None
        self._has_failed = False

    def choose(self, said: list[int], logits: Floats) -> int:
        # vLLM may take a step beyond the last before it sees the end.
        has_ended = len(said) >= self._parameters.max_tokens or (
            said and said[-1] in self._stop_tokens
        )
        if not self._has_failed and not has_ended:
            try:
                self._chooser = self._chooser or self._make_chooser()
                return self._chooser(said, logits)
            except FarmError as error:
                logger.warning("%s", error.message, exc_info=error)
                self._has_failed = True
                self._order.report(error)
        return next(iter(self._stop_tokens), 0)

    def _make_chooser(self) -> Chooser:
        order = self._order
        vocabulary = _read_vocabulary(Path(order.folder), order.split_pattern)
        filters = [InstalledFilter(named, vocabulary) for named in order.filters]
        suppressed = Suppressed.from_extra_args(self._parameters.extra_args)
        return Chooser(filters, order.said, *suppressed.tokens())
