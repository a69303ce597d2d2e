"""How a device's memory is divided, which needs neither vLLM nor a device."""

from dataclasses import replace
from pathlib import Path

import pytest

from stenofarm.errors import PermanentError
from stenofarm.hardware.devices import Device
from stenofarm.speech.backends.vllm.options import VllmOptions
from stenofarm.speech.backends.vllm.shapes import Shape, read_shape, require_shardable
from stenofarm.speech.backends.vllm.sizing import GIB, PROCESS_BYTES, share_memory
from tests.qwen3 import TINY, write_aligner, write_recogniser

# Qwen3-ASR 1.7B and the aligner.
RECOGNISER = Shape(Path("asr"), "qwen3", 151_936, 8192, int(3.8 * GIB), 114_688, 28, 16)
ALIGNER = replace(RECOGNISER, kind="aligner", context=4096, weight_bytes=int(1.7 * GIB))


def card(total, free=None):
    return Device("0", "a card", total * GIB, int((total if free is None else free) * GIB))


def gibibytes(*devices, **options):
    shares = share_memory(devices, VllmOptions(**options), RECOGNISER, ALIGNER)
    return [share * devices[0].total_bytes / GIB for share in (shares.recogniser, shares.aligner)]


@pytest.mark.parametrize(("total", "free"), [(12, 12), (16, 15), (24, 24), (80, 14), (80, 80)])
def test_both_engines_fit_in_what_is_free(total, free):
    recogniser, aligner = gibibytes(card(total, free))
    assert recogniser + aligner <= free - 2 * PROCESS_BYTES / GIB + 1e-6
    assert recogniser > 3.8 + 1
    assert aligner > 1.7 + 1


def test_a_big_card_gives_only_what_the_batch_can_use():
    usual, double = (gibibytes(card(80), batch_size=size)[0] for size in (128, 256))
    assert double - usual == pytest.approx(14)
    assert gibibytes(card(140))[0] == pytest.approx(usual)


def test_sharding_divides_the_weights_and_heeds_the_fullest_device():
    with pytest.raises(PermanentError):
        gibibytes(card(8))
    assert sum(gibibytes(card(24), card(24, 8))) == pytest.approx(7)


@pytest.mark.parametrize(("heads", "devices", "fitting"), [(20, 8, 5), (16, 3, 2), (6, 4, 3)])
def test_heads_that_the_devices_cannot_share_are_refused(heads, devices, fitting):
    shape = replace(RECOGNISER, heads=heads)
    with pytest.raises(PermanentError, match=f"`isolated`, or leave {fitting} of them"):
        require_shardable(shape, devices)
    require_shardable(shape, fitting)


def test_an_override_is_kept_and_the_other_share_gives_way():
    recogniser, aligner = gibibytes(card(24), memory_share=0.8)
    assert recogniser == pytest.approx(0.8 * 24)
    assert aligner == pytest.approx(0.2 * 24 - 1)


@pytest.mark.parametrize(
    ("device", "options", "advice"),
    [
        (card(80, 6), {}, "has 6.0 GiB free.*stop what else uses the device"),
        (card(24, 12), {"memory_share": 0.9}, "lower STENOFARM_GPU_MEMORY_SHARE"),
        (card(24), {"aligner_memory_share": 0.05}, "ALIGNER_MEMORY_SHARE allows 1.2 GiB"),
    ],
)
def test_too_little_memory_is_refused_with_the_way_out(device, options, advice):
    with pytest.raises(PermanentError, match=advice) as refusal:
        gibibytes(device, **options)
    assert refusal.value.code == "out_of_memory"


def test_unknown_memory_leaves_room_for_both():
    shares = share_memory([Device("0", "a card")], VllmOptions(), RECOGNISER, ALIGNER)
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
    with pytest.raises(PermanentError, match="cut off"):
        read_shape(tmp_path)
