"""How a device's memory is divided, which needs neither vLLM nor a device."""

import math
from dataclasses import replace
from pathlib import Path

import pytest

from stenofarm.catalog.models import MODELS, TIMING_MODEL
from stenofarm.cli import doctor
from stenofarm.errors import FarmError
from stenofarm.hardware.detection import describe
from stenofarm.hardware.devices import Device, Hardware
from stenofarm.local.placement import with_room_for
from stenofarm.settings import Settings
from stenofarm.speech.backends.vllm.failures import failed_start
from stenofarm.speech.backends.vllm.options import VllmOptions
from stenofarm.speech.backends.vllm.shapes import (
    Shape,
    read_shape,
    require_shardable,
    timing_model_bytes,
)
from stenofarm.speech.backends.vllm.sizing import GIB, PROCESS_BYTES, least_bytes, share_memory
from tests.support.qwen3 import TINY, write_aligner, write_recogniser
from tests.support.qwen3.sizes import ALIGNER_0_6B, RECOGNISER_0_6B, tensor_shapes

# Qwen3-ASR 1.7B and the aligner.
RECOGNISER = Shape(Path("asr"), "qwen3", 151_936, 8192, int(3.8 * GIB), 114_688, 28, 16)
ALIGNER = replace(RECOGNISER, kind="aligner", context=4096, weight_bytes=int(1.7 * GIB))


def card(total, free=None):
    return Device("0", "a card", total * GIB, int((total if free is None else free) * GIB))


def gibibytes(*devices, on="nvidia", **options):
    shares = share_memory(Hardware(on, devices), VllmOptions(**options), RECOGNISER, ALIGNER)
    return [share * devices[0].total_bytes / GIB for share in (shares.recogniser, shares.aligner)]


@pytest.mark.parametrize(("total", "free"), [(13, 13), (16, 15), (24, 24), (80, 14), (80, 80)])
def test_both_engines_fit_in_what_is_free(total, free):
    recogniser, aligner = gibibytes(card(total, free))
    assert recogniser + aligner <= free - 2 * PROCESS_BYTES / GIB - 1 + 1e-6
    assert recogniser > 3.8 + 1
    assert aligner > 1.7 + 1


def test_rocm_is_left_its_larger_margin():
    assert sum(gibibytes(card(16))) - sum(gibibytes(card(16), on="amd")) == pytest.approx(2)


def whisper_shape(model, layers, width):
    weights = timing_model_bytes(model)
    return Shape(Path(model), "whisper", 51_866, 448, weights, 4 * layers * width, layers, 4, 1500)


def test_even_a_batch_of_one_has_the_cache_that_vllm_wants_for_whisper():
    large = whisper_shape("whisper-large-v3", 32, 1280)
    shares = share_memory(Hardware("nvidia", (card(24),)), VllmOptions(batch_size=1), large)
    assert shares.recogniser * 24 - large.weight_bytes / GIB - 1.5 == pytest.approx(1.32, abs=0.01)


WHISPERS = {"tiny": (4, 384), "base": (6, 512), "small": (12, 768), "medium": (24, 1024)}
WHISPERS |= {"large-v3": (32, 1280), "large-v3-turbo": (4, 1280)}
QWEN3S = {
    "qwen3-asr-0.6b": RECOGNISER_0_6B,
    "qwen3-asr-1.7b": replace(ALIGNER_0_6B, width=2048, inner=6144, vocabulary=151_936),
}


def qwen3_bytes(size, aligner=False):
    return 2 * sum(map(math.prod, tensor_shapes(size, aligner=aligner).values()))


@pytest.mark.parametrize("model", MODELS)
def test_the_stated_minimum_is_the_plans(model):
    if decoder := WHISPERS.get(model.removeprefix("whisper-")):
        shape = whisper_shape(model, *decoder)
        networks = shape, None, shape.weight_bytes
    else:
        shape = replace(RECOGNISER, weight_bytes=qwen3_bytes(QWEN3S[model]))
        aligner = replace(ALIGNER, weight_bytes=qwen3_bytes(ALIGNER_0_6B, aligner=True))
        networks = shape, aligner, timing_model_bytes(TIMING_MODEL)

    def plan(size):
        share_memory(Hardware("nvidia", (Device("0", "a card", size),)), VllmOptions(), *networks)

    plan(least_bytes(model, "nvidia"))
    with pytest.raises(FarmError, match="needs"):
        plan(least_bytes(model, "nvidia") - GIB // 10)


def test_a_card_that_is_too_small_is_skipped_unless_the_operator_has_sized_the_model():
    def used(*devices, model="qwen3-asr-1.7b", accelerator=None, **others):
        settings = Settings(accelerator=accelerator, **others)
        hardware = with_room_for(model, Hardware("nvidia", devices), settings)
        return hardware.devices or describe(hardware)

    assert used(card(8), card(24)) == used(card(8), card(24), accelerator="nvidia") == (card(24),)
    assert used(card(8)).startswith("CPU. a card (0) is skipped: qwen3-asr-1.7b needs 13.")
    for way_out in {"model": "whisper-small"}, {"aligner": "whisper"}, {"accelerator": "nvidia"}:
        assert used(card(8), **way_out) == (card(8),)


def test_the_doctor_skips_a_card_that_is_too_small_as_a_worker_does(monkeypatch, caplog):
    monkeypatch.setattr(doctor, "detect", lambda _: Hardware("nvidia", (card(2),)))
    steps = dict(doctor._Examination(Settings(model="whisper-tiny", accelerator=None)).steps())
    assert steps["model"]() == "whisper-tiny gets the sample's words and times right"
    assert "a card (0) is skipped: whisper-tiny needs" in caplog.text


@pytest.mark.parametrize(
    ("error", "code", "advice"),
    [
        ("RuntimeError: The NVIDIA driver on your system is too old", "engine_failed", "CUDA 12.9"),
        ("RuntimeError: CUDA error: no kernel image is available", "engine_failed", "a build"),
        ("RuntimeError: CUDA error: device(s) is/are busy", "engine_failed", "worker's log"),
        ("ValueError: 1.32 GiB KV cache is needed, which is larger", "out_of_memory", "raise"),
        ("torch.OutOfMemoryError: CUDA out of memory", "out_of_memory", "BATCH_SIZE"),
        ("KeyError: 'encoder.conv1.weight'", "bad_checkpoint", "config.json"),
    ],
)
def test_a_failure_while_loading_is_put_down_to_its_cause(error, code, advice):
    refusal = failed_start(RECOGNISER, f'  File "network.py", line 1, in _load_weights\n{error}\n')
    assert refusal.code == code
    assert advice in refusal.message


def test_a_big_card_gives_only_what_the_batch_can_use():
    usual, double = (gibibytes(card(80), batch_size=size)[0] for size in (128, 256))
    assert double - usual == pytest.approx(14)
    assert gibibytes(card(140))[0] == pytest.approx(usual)


def test_sharding_divides_the_weights_and_heeds_the_fullest_device():
    with pytest.raises(FarmError):
        gibibytes(card(8))
    assert sum(gibibytes(card(24), card(24, 9))) == pytest.approx(7)


@pytest.mark.parametrize(("heads", "devices", "fitting"), [(20, 8, 5), (16, 3, 2), (6, 4, 3)])
def test_heads_that_the_devices_cannot_share_are_refused(heads, devices, fitting):
    shape = replace(RECOGNISER, heads=heads)
    with pytest.raises(FarmError, match=f"`isolated`, or leave {fitting} of them"):
        require_shardable(shape, devices)
    require_shardable(shape, fitting)


def test_an_override_is_kept_and_the_other_share_gives_way():
    recogniser, aligner = gibibytes(card(24), memory_share=0.75)
    assert recogniser == pytest.approx(0.75 * 24)
    assert aligner == pytest.approx(0.25 * 24 - 2)


@pytest.mark.parametrize(
    ("device", "options", "advice"),
    [
        (card(80, 6), {}, "has 6.0 GiB free.*stop what else uses the device"),
        (card(24, 12), {"memory_share": 0.9}, "lower STENOFARM_GPU_MEMORY_SHARE"),
        (card(24), {"aligner_memory_share": 0.05}, "ALIGNER_MEMORY_SHARE allows 1.2 GiB"),
    ],
)
def test_too_little_memory_is_refused_with_the_way_out(device, options, advice):
    with pytest.raises(FarmError, match=advice) as refusal:
        gibibytes(device, **options)
    assert refusal.value.code == "out_of_memory"


def test_unknown_memory_leaves_room_for_both():
    shares = share_memory(
        Hardware("nvidia", (Device("0", "a card"),)), VllmOptions(), RECOGNISER, ALIGNER
    )
    assert 0 < shares.aligner < shares.recogniser < 1 - shares.aligner


def test_shapes_come_from_the_checkpoint(tiny_folder, tmp_path):
    whisper = read_shape(tiny_folder)
    assert (whisper.weight_bytes // 10**6, whisper.cache_bytes_per_token) == (75, 4 * 384 * 4)
    original, hf = (
        read_shape(write_recogniser(tmp_path / layout, layout=layout, shards=2), 1000)
        for layout in ("original", "hf")
    )
    assert (original.context, original.audio_token) == (1000, hf.audio_token)
    assert read_shape(write_aligner(tmp_path / "aligner")).classes == TINY.classes


def test_a_cut_off_download_is_found_before_vllm_starts(tmp_path):
    weights = write_recogniser(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(FarmError, match="cut off"):
        read_shape(tmp_path)
