import subprocess
import sys

ASK_THE_LIBRARIES = """
import os
from stenofarm.speech import download
from stenofarm.speech.speakers import networks

import hf_xet, huggingface_hub

assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
assert hf_xet.XetConfig().get("telemetry.enabled") is False
# onnxruntime cannot be asked, and vLLM need not be installed.
assert os.environ["ORT_DISABLE_TELEMETRY"] == os.environ["VLLM_NO_USAGE_STATS"] == "1"
"""


def test_no_library_has_its_telemetry_on(tmp_path):
    subprocess.run([sys.executable, "-c", ASK_THE_LIBRARIES], env={"HOME": tmp_path}, check=True)
    # With telemetry on, onnxruntime keeps an id for the machine there.
    assert not list(tmp_path.rglob("*onnxruntime*"))
