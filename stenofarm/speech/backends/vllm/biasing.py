"""Applies bias tables inside vLLM. Their states live on the device, and no step waits for it."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from stenofarm.speech.backends.vllm.steered import PackedTable, Steered
from stenofarm.speech.steering.bias import ROOT

# A job's requests share their tables.
_CACHED_TABLES = 64
# Above any key, so that a search always lands on an entry.
_LAST_KEY = np.iinfo(np.int64).max


class Biasing(LogitsProcessor):  # type: ignore[misc]
    """A step costs a few small kernels for each table in the batch, however many rows use it."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._requests = req_states
        self._upload = lru_cache(_CACHED_TABLES)(lambda packed: _DeviceTable(packed, req_states))
        # By slot: each of the request's tables, with the state in which it starts.
        self._tables: dict[int, dict[_DeviceTable, int]] = {}
        self._added: list[int] = []

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._tables.pop(req_idx, None)
        steered = Steered.from_extra_args(sampling_params.extra_args)
        if steered.tables:
            # A table that a request has twice needs a state for each time.
            numbered = [(packed, place) for place, (packed, _) in enumerate(steered.tables)]
            states = [state for _, state in steered.tables]
            self._tables[req_idx] = dict(zip(map(self._upload, numbered), states, strict=True))
            self._added.append(req_idx)
        return bool(steered.tables)

    def apply_staged_writes(self) -> None:
        for slot in self._added:
            prompt, filled = self._requests.prompt_len.np[slot], self._requests.prefill_len.np[slot]
            # A request that was preempted comes back with tokens of its own.
            said = self._requests.all_token_ids.gpu[slot, prompt:filled]
            for table, state in self._tables.get(slot, {}).items():
                table.start(slot, state, said.tolist() if len(said) else [])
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
        self._table = table = numbered[0].unpacked()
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

    def start(self, slot: int, state: int, said: list[int]) -> None:
        self._states[slot].fill_(replace(self._table, state=state).after(said).state)

    def advance(
        self, slots: torch.Tensor, tokens: torch.Tensor, is_generated: torch.Tensor
    ) -> torch.Tensor:
        """Give the slots' states after the tokens that this step has read."""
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
