"""What real checkpoints would need of a device, which takes neither vLLM nor a device."""

import pytest

from stenofarm.cli.commands import doctor
from stenofarm.errors import FarmError
from stenofarm.hardware.devices import GIB, Device, Hardware
from stenofarm.settings import Settings
from stenofarm.speech.registry import Checkpoint, open_checkpoint
from stenofarm.speech.runtimes.gpu.memory import GpuOptions
from tests.support.qwen3 import TINY, write_aligner, write_recogniser


def read_spec(folder, context_length=None):
    options = GpuOptions(context_length=context_length)
    return open_checkpoint(folder, "it", Checkpoint).gpu_needs(options).vllm


def test_specs_come_from_the_checkpoint(tiny_folder, tmp_path):
    whisper = read_spec(tiny_folder)
    assert (whisper.weight_bytes // 10**6, whisper.cache_bytes_per_token) == (75, 4 * 384 * 4)
    original, hf = (
        read_spec(write_recogniser(tmp_path / layout, layout=layout, shards=2), 1000)
        for layout in ("original", "hf")
    )
    assert (original.context, original.audio_token) == (1000, hf.audio_token)
    assert read_spec(write_aligner(tmp_path / "aligner")).classes == TINY.classes


def test_a_cut_off_download_is_found_before_vllm_starts(tmp_path):
    weights = write_recogniser(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(FarmError, match="cut off"):
        read_spec(tmp_path)


def test_the_doctor_skips_a_card_that_is_too_small_as_a_worker_does(monkeypatch, caplog):
    monkeypatch.setattr(
        doctor, "detect", lambda _: Hardware("nvidia", (Device("0", "a card", 2 * GIB),))
    )
    steps = dict(doctor._Checks(Settings(model="whisper-tiny", accelerator=None)).steps())
    assert steps["model"]() == "whisper-tiny gets the sample's words and times right"
    assert "a card (0) is skipped: whisper-tiny needs" in caplog.text
