"""Runs the real vLLM on a machine that has no accelerator."""

import os
from pathlib import Path

from stenofarm.hardware.detection import detect

_ROOT = Path(__file__).parents[3]
_ON_LOOPBACK = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
_ON_THE_CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    # vLLM's sampling kernels then run in Python. It keeps Triton on only if no device is listed.
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "STENOFARM_GPU_EAGER": "true",
    # The model then runs in the engine's own process, as it does on one GPU.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}

# A machine with a GPU runs these tests on it.
HARDWARE = detect()
IS_REAL = HARDWARE.accelerator != "cpu"
if not IS_REAL:
    HARDWARE = detect("nvidia")


def variables(scratch: Path) -> dict[str, str]:
    """Return what to add to the environment of a process that will start vLLM."""
    if IS_REAL:
        return _ON_LOOPBACK
    # vLLM finds plugins by their entry points, in any folder on the path.
    package = scratch / "stenofarm_test_plugin-0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: stenofarm-test-plugin\nVersion: 0\n")
    (package / "entry_points.txt").write_text(
        "[vllm.general_plugins]\nstenofarm_tests = tests.support.vllm_cpu.plugin:install\n"
    )
    return {**_ON_LOOPBACK, **_ON_THE_CPU, "PYTHONPATH": f"{scratch}{os.pathsep}{_ROOT}"}
