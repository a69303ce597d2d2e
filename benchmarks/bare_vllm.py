"""vLLM alone, on the chunks that the farm would cut. It times no words and checks nothing."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.contenders import Contender, Transcription
from benchmarks.corpus import chunks_of
from stenofarm.catalog.models import QWEN3_LANGUAGES, canonical_model
from stenofarm.hardware.detection import detect, visibility_variables
from stenofarm.hardware.devices import Accelerator
from stenofarm.local.placement import device_sets
from stenofarm.settings import load_settings
from stenofarm.speech.backend import Floats
from stenofarm.speech.loading import locate_checkpoint
from stenofarm.speech.registry import RecogniserCheckpoint, open_checkpoint
from stenofarm.speech.runtimes.gpu import vllm_environment
from stenofarm.speech.runtimes.gpu.memory import GpuNeeds, plan_memory
from stenofarm.timebase import SAMPLE_RATE
from stenofarm.workers.process.model_loading import gpu_options

# What a chunk of 30 s may take.
MAX_TOKENS = 440
# The arguments that only the farm needs.
_OURS = ("logits_processors", "stream_interval", "renderer_num_workers")

_llm: Any = None


@contextmanager
def bare_vllm(
    model: str, language: str, accelerator: Accelerator, recording: Path
) -> Iterator[Contender]:
    """Call this once the farm has its share of the device."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(_start, model, accelerator, recording).result()
        yield Contender("bare vLLM", lambda path: process.submit(_run, path, language).result())
        process.submit(_stop).result()


def _start(model: str, accelerator: Accelerator, recording: Path) -> None:
    global _llm
    settings, hardware = load_settings(), detect(accelerator)
    devices, *others = device_sets(hardware, settings)
    if others:
        raise SystemExit("Make one device visible, or set STENOFARM_TOPOLOGY=sharded.")
    os.environ.update(visibility_variables(hardware, devices))
    vllm_environment.set_variables()
    from vllm import LLM

    from stenofarm.speech.runtimes.gpu.vllm_server import engine_arguments

    options = gpu_options(settings)
    folder = locate_checkpoint(canonical_model(model))
    spec = open_checkpoint(folder, model, RecogniserCheckpoint).gpu_needs(options).vllm
    if spec is None:
        raise SystemExit(f"vLLM does not serve {model}.")
    shares = plan_memory(hardware, replace(options, memory_share=None), [GpuNeeds(spec)])
    arguments = engine_arguments(spec, options, shares["recogniser"], max(len(devices), 1))
    # The same audio comes round again, and nothing may be remembered of it.
    arguments["enable_prefix_caching"] = False
    _llm = LLM(**{name: value for name, value in arguments.items() if name not in _OURS})
    chunks_of(recording)


def _stop() -> None:
    _llm.llm_engine.engine_core.shutdown()


def _run(path: Path, language: str) -> Transcription:
    from vllm import SamplingParams

    prompts = [_prompt(chunk, language) for chunk in chunks_of(path)]
    generated = _llm.generate(
        prompts, SamplingParams(temperature=0, max_tokens=MAX_TOKENS), use_tqdm=False
    )
    return Transcription(" ".join(each.outputs[0].text.strip() for each in generated), language, [])


def _prompt(chunk: Floats, language: str) -> dict[str, Any]:
    audio = {"multi_modal_data": {"audio": (chunk, SAMPLE_RATE)}}
    if _llm.model_config.is_encoder_decoder:
        start = f"<|startoftranscript|><|{language}|><|transcribe|><|notimestamps|>"
        return {"encoder_prompt": {"prompt": "", **audio}, "decoder_prompt": start}
    turns = (
        "<|im_start|>system\n<|im_end|>\n"
        "<|im_start|>user\n<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\n"
        f"<|im_start|>assistant\nlanguage {QWEN3_LANGUAGES[language]}<asr_text>"
    )
    return {"prompt": turns, **audio}
