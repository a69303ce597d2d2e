"""The GPU runtime without vLLM, as a family that needs only torch uses it."""

import os
import sys
from contextlib import closing
from unittest.mock import patch

import pytest

from stenofarm.errors import EngineLostError
from stenofarm.hardware.devices import Hardware
from stenofarm.speech.family import DecodeRequest
from stenofarm.speech.loading import Loader, ModelConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.runtimes.gpu.memory import GpuOptions
from stenofarm.speech.runtimes.gpu.runtime import GpuRuntime
from tests.support import toy_family, vllm_cpu

# torch is installed only with vLLM, in the full tier.
pytestmark = pytest.mark.vllm


@patch.dict(os.environ)
def test_a_family_runs_on_torch_alone(tmp_path, monkeypatch):
    toy_family.register(monkeypatch)
    for name in ["vllm", *(name for name in sys.modules if name.startswith("vllm."))]:
        monkeypatch.setitem(sys.modules, name, None)
    hardware = vllm_cpu.HARDWARE if vllm_cpu.IS_REAL else Hardware("cpu")
    words = list(toy_family.HERTZ)
    requests = [DecodeRequest(toy_family.speak(word), RecognitionOptions()) for word in words]
    with closing(GpuRuntime(hardware, GpuOptions())) as runtime:
        family = Loader(ModelConfig(str(toy_family.write_checkpoint(tmp_path))), runtime).load()
        decoded = family.decode(requests)
        runtime.check_health()
    assert [word.text.strip() for each in decoded for word in each.words] == words
    with pytest.raises(EngineLostError, match="has been closed"):
        family.decode(requests)
