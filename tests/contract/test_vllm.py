"""vLLM beside the Rust engine, and what becomes of requests when its engine is harmed."""

import logging
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from stenofarm.errors import EngineLostError
from stenofarm.hardware.devices import Device, Hardware
from stenofarm.speech.backend import AlignRequest, ClassifyRequest, GenerateRequest, ScoreRequest
from stenofarm.speech.families.qwen3.checkpoint import Qwen3Checkpoint
from stenofarm.speech.families.whisper.checkpoint import WhisperCheckpoint
from stenofarm.speech.registry import minimum_gpu_bytes
from stenofarm.speech.runtimes.gpu import memory
from stenofarm.speech.runtimes.gpu.memory import ACTIVATION_BYTES, GpuOptions
from stenofarm.speech.sample import SAMPLE_TEXT
from stenofarm.speech.scheduling import cancelled_by
from stenofarm.timebase import to_samples
from tests.contract.subjects import HEADS, generate
from tests.support.farm import is_gone, wait_for
from tests.support.qwen3.prompts import alignment_prompt
from tests.support.qwen3.sizes import RECOGNISER_0_6B
from tests.support.vllm_cpu import HARDWARE

pytestmark = pytest.mark.vllm

BOTH = ("rust", "vllm")
# The Rust engine rounds to 8 bits, and is held to the same limits against transformers.
LOGIT_ERROR, TIE, MIN_SAME = 0.12, 0.24, 0.85
STEPS = 12


@pytest.fixture(scope="module")
def clips(speech):
    return [np.resize(speech, to_samples(seconds)) for seconds in (0.3, 8.5, 29.3)]


def assert_same_choices(chosen, logits):
    """Random weights leave near ties, which any rounding may break."""
    shortfall = logits.max(axis=-1) - logits[range(len(chosen)), chosen]
    assert shortfall.max() < TIE
    assert (shortfall == 0).mean() >= MIN_SAME


def test_the_least_that_the_plan_takes_passes_vllms_own_checks(vllm, tiny_folder):
    from vllm.config import SchedulerConfig
    from vllm.v1.core.single_type_kv_cache_manager import CrossAttentionManager
    from vllm.v1.worker.extensible_kv_cache import measure_kv_cache_bytes

    from stenofarm.speech.runtimes.gpu.vllm_server import engine_arguments

    options, accelerator = GpuOptions(), HARDWARE.accelerator
    needs = WhisperCheckpoint(tiny_folder, "whisper-tiny").gpu_needs(options)
    spec, free = needs.vllm, minimum_gpu_bytes("whisper-tiny", accelerator)
    hardware = Hardware(accelerator, (Device("0", "a card", free),))
    share = memory.plan_memory(hardware, options, [needs])["recogniser"]
    # The torch pass and both processes come first. The rest is as the plan estimates it.
    free -= spec.weight_bytes + memory.TORCH_WORKING_BYTES + 2 * memory.PROCESS_BYTES
    cache_bytes = measure_kv_cache_bytes(
        init_free_memory=free,
        free_memory=free - spec.weight_bytes - memory.GRAPH_BYTES,
        committed_bytes=0,
        requested_memory=int(share * hardware.devices[0].total_bytes),
        transient_peak_bytes=ACTIVATION_BYTES,
    )
    scheduler = SchedulerConfig(
        max_num_batched_tokens=engine_arguments(spec, options, share, 1)["max_num_batched_tokens"],
        max_model_len=spec.context,
        is_encoder_decoder=True,
    )
    config = SimpleNamespace(scheduler_config=scheduler)
    positions = CrossAttentionManager.max_allocated_blocks_per_request(None, 1, False, config)
    assert cache_bytes >= (positions + spec.context) * spec.cache_bytes_per_token


def test_both_give_qwen3s_tokens(load, random_models, clips):
    model = random_models["qwen3"]
    rust, vllm = (load(name, model.folder) for name in BOTH)
    generated = vllm.generate(
        [GenerateRequest(c, model.prompt, STEPS, []) for c in vllm.open(clips)]
    )
    assert len({tuple(each.tokens) for each in generated}) == len(clips)
    steps = [
        ScoreRequest(clip, [*model.prompt, *each.tokens[:step]], range(model.vocabulary))
        for clip, each in zip(rust.open(clips), generated, strict=True)
        for step in range(STEPS)
    ]
    scores, tokens = np.array(rust.score(steps)), np.ravel([each.tokens for each in generated])
    assert_same_choices(tokens, scores)
    logprobs = np.ravel([each.logprobs for each in generated])
    np.testing.assert_allclose(logprobs, scores[range(len(tokens)), tokens], atol=TIE)


def test_both_give_the_aligners_classes(load, aligner_folder, clips):
    tokens = alignment_prompt(SAMPLE_TEXT.split())
    rust, vllm = (
        np.concatenate(aligner.classify([ClassifyRequest(c, tokens) for c in aligner.open(clips)]))
        for aligner in (load(name, aligner_folder) for name in BOTH)
    )
    assert (rust - vllm).std(axis=-1).max() < LOGIT_ERROR
    assert_same_choices(vllm.argmax(axis=-1), rust)


def test_both_see_whisper_attend_to_the_same_frames(load, speakers, speech):
    model = speakers["whisper"]
    tokens = model.prompt + model.tokenizer.encode(f" {SAMPLE_TEXT}", add_special_tokens=False).ids
    rust, vllm = (
        backend.align([AlignRequest(backend.open([speech])[0], tokens, HEADS)])[0]
        for backend in (load(name, model.folder) for name in BOTH)
    )
    moved = np.abs(rust - vllm).sum(axis=-1) / 2
    assert moved.mean() < 0.05


@pytest.mark.parametrize("network", ["qwen3", "aligner"])
def test_the_published_convolutions_would_fit_an_engines_working_memory(
    load, random_models, aligner_folder, network
):
    folder = aligner_folder if network == "aligner" else random_models["qwen3"].folder
    config = load("vllm", folder)._server._llm.model_config.hf_config.audio_config
    # The first one halves a second's 128 bands and 100 frames, and gives 16-bit values.
    output_bytes = config.conv_chunksize * RECOGNISER_0_6B.channels * 64 * 50 * 2
    # Its output, the activation of that, and a transposed copy for the next.
    assert 3 * output_bytes < ACTIVATION_BYTES


def test_a_device_would_do_no_needless_work(vllm):
    from vllm import envs

    assert not logging.getLogger("vllm.compilation.cuda_graph").isEnabledFor(logging.DEBUG)
    assert not envs.VLLM_USE_FLASHINFER_SAMPLER


class CancelledError(Exception):
    pass


def test_a_cancelled_call_is_aborted_and_a_hung_engine_is_lost(start_vllm, random_models, speech):
    model, others = random_models["qwen3"], set(psutil.Process().children(recursive=True))
    with closing(start_vllm(timeout_seconds=10)) as runtime:
        backend = Qwen3Checkpoint(model.folder, "it").load_backend(runtime)
        started = set(psutil.Process().children(recursive=True)) - others
        (core,) = (each for each in started if "EngineCor" in each.name())
        (clip,), requests = backend.open([speech]), backend._server._llm.output_processor

        def cancel_once_it_runs():
            if requests.has_unfinished_requests():
                raise CancelledError

        with cancelled_by(cancel_once_it_runs), pytest.raises(CancelledError):
            generate(backend, model, clip, max_tokens=1500, stop_tokens=[])
        # Left alone, the long request would outlast this one.
        assert generate(backend, model, clip, max_tokens=3, stop_tokens=[]).tokens
        assert not requests.has_unfinished_requests()

        core.send_signal(signal.SIGSTOP)
        with ThreadPoolExecutor(2) as pool:
            calls = [pool.submit(generate, backend, model, clip) for _ in range(2)]
        assert all(isinstance(call.exception(), EngineLostError) for call in calls)
        with pytest.raises(EngineLostError, match="STENOFARM_ENGINE_TIMEOUT_SECONDS"):
            runtime.check_health()
        family = [core, *core.children(recursive=True)]
    wait_for(lambda: all(map(is_gone, family)))
