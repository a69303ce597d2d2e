import subprocess
import sys

ASK_THE_LIBRARIES = """
import os
import stenofarm.speech

import hf_xet, huggingface_hub.constants

assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
assert hf_xet.XetConfig().get("telemetry.enabled") is False
# onnxruntime cannot be asked, and vLLM need not be installed.
assert os.environ["ORT_DISABLE_TELEMETRY"] == os.environ["VLLM_NO_USAGE_STATS"] == "1"
"""


def test_no_library_has_its_telemetry_on(tmp_path):
    subprocess.run([sys.executable, "-c", ASK_THE_LIBRARIES], env={"HOME": tmp_path}, check=True)
