"""Suppresses tokens inside vLLM, whose own lists are too short for Whisper's."""

from functools import lru_cache
from typing import Any

import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from stenofarm.speech.backends.vllm.rules import Suppressed

# Nearly every request has the same rules, so their masks stay on the device.
_CACHED_MASKS = 16


class Suppression(LogitsProcessor):  # type: ignore[misc]
    """A step costs a few kernels for the whole batch, and never waits for the device."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._requests = req_states
        # [request's slot, whether it is the first token, token]
        size = (req_states.max_num_reqs, 2, req_states.vocab_size)
        self._masks = torch.zeros(size, dtype=torch.bool, device=req_states.device)
        self._masks_for = lru_cache(_CACHED_MASKS)(self._upload)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        suppressed = Suppressed.from_extra_args(sampling_params.extra_args)
        self._masks[req_idx] = self._masks_for(suppressed)
        return suppressed != Suppressed()

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        slots = ctx.expanded_idx_mapping.long()
        is_first = ctx.pos + 1 == self._requests.prompt_len.gpu[slots]
        return logits.masked_fill_(self._masks[slots, is_first.long()], -torch.inf)

    def _upload(self, suppressed: Suppressed) -> torch.Tensor:
        masks = torch.from_numpy(suppressed.masks(self._requests.vocab_size))
        return masks.to(self._requests.device)
