import subprocess
import sys

IMPORT_EVERY_FAMILY = """
import sys
import stenofarm.workers.process.model_loading
from stenofarm.speech.registry import Checkpoint, checkpoint_types

assert checkpoint_types(Checkpoint)
assert not {"torch", "transformers", "vllm"} & sys.modules.keys()
"""


def test_a_cpu_worker_imports_no_gpu_library():
    subprocess.run([sys.executable, "-c", IMPORT_EVERY_FAMILY], check=True)
