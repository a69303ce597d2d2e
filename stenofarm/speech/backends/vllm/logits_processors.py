"""Our logits processors, which run inside vLLM: bias tables, suppressed tokens and filters."""

import logging
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from stenofarm.errors import FarmError
from stenofarm.speech.backend import Floats
from stenofarm.speech.backends.vllm.steering import (
    FilterRequest,
    PackedTable,
    Steering,
    SuppressedTokens,
)
from stenofarm.speech.generation.biasing import ROOT
from stenofarm.speech.generation.filters import FilteredTokenSelector, InstalledFilter
from stenofarm.speech.tokenizer import Vocabulary

logger = logging.getLogger(__name__)

# A job's requests share their tables.
_CACHED_TABLES = 64
# Above any key, so that a search always lands on an entry.
_LAST_KEY = np.iinfo(np.int64).max
# Nearly every request has the same rules, so their masks stay on the device.
_CACHED_MASKS = 16

_read_vocabulary = lru_cache(1)(Vocabulary)


class Biasing(LogitsProcessor):  # type: ignore[misc]
    """Applies bias tables. Their states live on the device, and no step waits for it.

    A step costs a few small kernels for each table in the batch, however many rows use it.
    """

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._requests = req_states
        self._upload = lru_cache(_CACHED_TABLES)(lambda packed: _DeviceTable(packed, req_states))
        # By slot: each of the request's tables, with the state in which it starts.
        self._tables: dict[int, dict[_DeviceTable, int]] = {}
        self._added: list[int] = []

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._tables.pop(req_idx, None)
        steering = Steering.from_extra_args(sampling_params.extra_args)
        if steering.tables:
            # A table that a request has twice needs a state for each time.
            numbered = [(packed, place) for place, (packed, _) in enumerate(steering.tables)]
            states = [state for _, state in steering.tables]
            self._tables[req_idx] = dict(zip(map(self._upload, numbered), states, strict=True))
            self._added.append(req_idx)
        return bool(steering.tables)

    def apply_staged_writes(self) -> None:
        for slot in self._added:
            prompt, filled = self._requests.prompt_len.np[slot], self._requests.prefill_len.np[slot]
            # A request that was preempted comes back with tokens of its own.
            generated = self._requests.all_token_ids.gpu[slot, prompt:filled]
            for table, state in self._tables.get(slot, {}).items():
                table.start(slot, state, generated.tolist() if len(generated) else [])
        self._added.clear()

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        users: dict[_DeviceTable, list[int]] = {}
        for row, slot in enumerate(ctx.idx_mapping_np.tolist() if self._tables else ()):
            for table in self._tables.get(slot, ()):
                users.setdefault(table, []).append(row)
        for table, listed in users.items():
            rows = torch.tensor(listed).to(logits.device, non_blocking=True)
            slots = ctx.expanded_idx_mapping[rows].long()
            is_generated = ctx.pos[rows] >= self._requests.prefill_len.gpu[slots]
            table.add(logits, rows, table.advance(slots, ctx.input_ids[rows], is_generated))
        return logits


class _DeviceTable:
    def __init__(self, numbered: tuple[PackedTable, int], requests: Any) -> None:
        self._table = table = numbered[0].unpack()
        self._vocabulary = requests.vocab_size

        def upload(array: Any, dtype: Any = np.int64) -> torch.Tensor:
            return torch.from_numpy(np.array(array, dtype)).to(requests.device)

        sources = np.repeat(np.arange(len(table.starts) - 1), np.diff(table.starts))
        self._keys = upload(np.append(sources * self._vocabulary + table.tokens, _LAST_KEY))
        self._targets = upload(np.append(table.targets, ROOT))
        self._states = upload(np.zeros(requests.max_num_reqs))

        from_root = (table.biases != 0) & (sources == ROOT)
        self._root_tokens = upload(table.tokens[from_root])
        self._root_biases = upload(table.biases[from_root], np.float32)
        own = (table.biases != 0) & (sources != ROOT)
        counts = np.bincount(sources[own], minlength=len(table.starts) - 1)
        self._counts, self._firsts = upload(counts), upload(np.cumsum(counts) - counts)
        self._places = upload(np.arange(counts.max()))
        # The last entry changes nothing, and pads a state that has fewer edges than the widest.
        self._tokens = upload(np.append(table.tokens[own], 0))
        self._biases = upload(np.append(table.biases[own], 0), np.float32)

    def start(self, slot: int, state: int, generated: list[int]) -> None:
        self._states[slot].fill_(replace(self._table, state=state).after(generated).state)

    def advance(
        self, slots: torch.Tensor, tokens: torch.Tensor, is_generated: torch.Tensor
    ) -> torch.Tensor:
        """Return the slots' states after the tokens that this step has read."""
        states, tokens = self._states[slots], tokens.long()
        wanted = torch.stack([states * self._vocabulary + tokens, tokens])
        edges = torch.searchsorted(self._keys, wanted)
        found, targets = self._keys[edges] == wanted, self._targets[edges]
        moved = torch.where(found[0], targets[0], torch.where(found[1], targets[1], ROOT))
        self._states[slots] = states = torch.where(is_generated, moved, states)
        return states

    def add(self, logits: torch.Tensor, rows: torch.Tensor, states: torch.Tensor) -> None:
        logits[rows[:, None], self._root_tokens] += self._root_biases
        is_edge = self._places < self._counts[states, None]
        edges = torch.where(is_edge, self._firsts[states, None] + self._places, -1)
        places = rows[:, None] * logits.shape[1] + self._tokens[edges]
        logits.view(-1).scatter_add_(0, places.flatten(), self._biases[edges].flatten())


class Suppression(LogitsProcessor):  # type: ignore[misc]
    """Suppresses tokens, since vLLM's own lists are too short for Whisper's.

    A step costs a few kernels for the whole batch, and never waits for the device.
    """

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._requests = req_states
        # [request's slot, whether it is the first token, token]
        size = (req_states.max_num_reqs, 2, req_states.vocab_size)
        self._masks = torch.zeros(size, dtype=torch.bool, device=req_states.device)
        self._masks_for = lru_cache(_CACHED_MASKS)(self._upload)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        suppressed = SuppressedTokens.from_extra_args(sampling_params.extra_args)
        self._masks[req_idx] = self._masks_for(suppressed)
        return suppressed != SuppressedTokens()

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        slots = ctx.expanded_idx_mapping.long()
        is_first = ctx.pos + 1 == self._requests.prompt_len.gpu[slots]
        return logits.masked_fill_(self._masks[slots, is_first.long()], -torch.inf)

    def _upload(self, suppressed: SuppressedTokens) -> torch.Tensor:
        masks = torch.from_numpy(suppressed.masks(self._requests.vocab_size))
        return masks.to(self._requests.device)


class Filtering(LogitsProcessor):  # type: ignore[misc]
    """Runs installed filters, on a copy of their rows in the host's memory.

    An exception here would kill the engine. So a filter's failure is left in a file for the caller,
    and its sequence is made to stop.
    """

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._requests = req_states
        self._sequences: dict[int, _FilteredSequence] = {}

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._sequences.pop(req_idx, None)
        if filtering := Steering.from_extra_args(sampling_params.extra_args).filters:
            self._sequences[req_idx] = _FilteredSequence(filtering, sampling_params)
        return filtering is not None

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
            generated = requests.all_token_ids.gpu[
                slot, requests.prompt_len.np[slot] : length
            ].tolist()
            # vLLM drops what it samples while a prompt is only partly read.
            is_kept = length >= requests.prefill_len.np[slot]
            chosen.append(self._sequences[slot].choose(generated, copy) if is_kept else 0)
        logits[rows] = -torch.inf
        logits[rows, chosen] = 0
        return logits


class _FilteredSequence:
    def __init__(self, filtering: FilterRequest, parameters: Any) -> None:
        self._filtering, self._parameters = filtering, parameters
        self._stop_tokens: list[int] = parameters.stop_token_ids or []
        self._chooser: FilteredTokenSelector | None = None
        self._has_failed = False

    def choose(self, generated: list[int], logits: Floats) -> int:
        # vLLM may take a step beyond the last before it sees the end.
        has_ended = len(generated) >= self._parameters.max_tokens or (
            generated and generated[-1] in self._stop_tokens
        )
        if not self._has_failed and not has_ended:
            try:
                self._chooser = self._chooser or self._make_chooser()
                return self._chooser(generated, logits)
            except FarmError as error:
                logger.warning("%s", error.message, exc_info=error)
                self._has_failed = True
                self._filtering.report(error)
        return next(iter(self._stop_tokens), 0)

    def _make_chooser(self) -> FilteredTokenSelector:
        filtering = self._filtering
        vocabulary = _read_vocabulary(Path(filtering.folder), filtering.split_pattern)
        filters = [InstalledFilter(named, vocabulary) for named in filtering.filters]
        suppressed = SuppressedTokens.from_extra_args(self._parameters.extra_args)
        return FilteredTokenSelector(filters, filtering.prefix, *suppressed.tokens())
