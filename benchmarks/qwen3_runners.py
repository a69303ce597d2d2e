"""The same work on a batch of chunks, done by the engine or by transformers."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from stenofarm.speech.backend import ClassifyRequest, Floats, GenerateRequest
from stenofarm.speech.backends.rust import RustAlignerBackend, RustQwen3Backend
from tests.support.qwen3.prompts import alignment_prompt, audio_tokens, recognition_prompt

# Random weights never stop by themselves, so a chunk is given what brisk speech would take.
CHUNK_SECONDS, TOKENS, WORDS = 30, 100, 75
WARMING_TOKENS = 2
PROMPT = recognition_prompt()
# Words of one and two tokens, which come to `TOKENS` in all.
SLOTS = alignment_prompt(["ab"] * (TOKENS - WORDS) + ["a"] * (2 * WORDS - TOKENS))


class Runner(Protocol):
    def __call__(self, chunks: Sequence[Floats], *, warming: bool = False) -> None: ...


def load(task: str, folder: Path, dtype: str | None) -> Runner:
    """Load transformers with weights of `dtype`, or the engine if there is none."""
    if dtype:
        return _transformers(folder, dtype, aligner=task == "alignment")
    return _our_aligner(folder) if task == "alignment" else _our_recogniser(folder)


def _our_recogniser(folder: Path) -> Runner:
    engine = RustQwen3Backend(folder)

    def run(chunks: Sequence[Floats], *, warming: bool = False) -> None:
        budget = WARMING_TOKENS if warming else TOKENS
        generated = engine.generate(
            [GenerateRequest(c, PROMPT, budget, []) for c in engine.open(chunks)]
        )
        assert [len(generation.tokens) for generation in generated] == [budget] * len(chunks)

    return run


def _our_aligner(folder: Path) -> Runner:
    engine = RustAlignerBackend(folder)

    def run(chunks: Sequence[Floats], *, warming: bool = False) -> None:
        found = engine.classify([ClassifyRequest(clip, SLOTS) for clip in engine.open(chunks)])
        assert [len(logits) for logits in found] == [2 * WORDS] * len(chunks)

    return run


def _transformers(folder: Path, dtype: str, *, aligner: bool) -> Runner:
    # Not at the top, or torch would count towards the engine's memory.
    import torch
    from transformers.utils import logging

    from tests.support.qwen3.reference import Reference, expand, features

    logging.disable_progress_bar()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = Reference(folder, aligner=aligner, dtype=dtype).model

    @torch.inference_mode()
    def run(chunks: Sequence[Floats], *, warming: bool = False) -> None:
        rows = audio_tokens(len(chunks[0]))
        prompt = expand(SLOTS if aligner else PROMPT, model.config.audio_token_id, rows)
        ids, audio = torch.tensor([prompt] * len(chunks)), features(chunks)
        audio["input_features"] = audio["input_features"].to(model.dtype)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), **audio}
        if aligner:
            found = model(**inputs, use_cache=False).logits[ids == model.config.timestamp_token_id]
            assert len(found) == 2 * WORDS * len(chunks)
        else:
            budget = WARMING_TOKENS if warming else TOKENS
            generated = model.generate(**inputs, min_new_tokens=budget, max_new_tokens=budget)
            assert generated.shape == (len(chunks), len(prompt) + budget)

    return run
