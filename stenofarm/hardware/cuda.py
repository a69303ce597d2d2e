"""What the CUDA builds of torch and vLLM need of an NVIDIA card and its driver."""

import re
from importlib.util import find_spec
from pathlib import Path

# That of the `gpu` extra.
DEFAULT_CUDA = 13
# https://docs.nvidia.com/cuda/archive/13.0.0/cuda-toolkit-release-notes/
_OLDEST_DRIVERS = {12: 525, 13: 580}
_LOWEST_CAPABILITY = 7.5


def installed_cuda() -> int:
    """Give the major version that torch was built for, without the seconds that importing takes."""
    spec = find_spec("torch")
    path = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    text = path.read_text() if path and path.is_file() else ""
    built_for = re.search(r"^cuda\b.*= ['\"](\d+)\.", text, re.MULTILINE)
    return int(built_for[1]) if built_for else DEFAULT_CUDA


def fault(driver: str, capability: str, cuda: int) -> str | None:
    """Say why vLLM cannot run on a card. A value that nvidia-smi does not know is no reason."""
    if re.fullmatch(r"\d+\.\d", capability) and float(capability) < _LOWEST_CAPABILITY:
        return f"its compute capability is {capability}, and vLLM needs {_LOWEST_CAPABILITY}"
    branch, oldest = driver.partition(".")[0], _OLDEST_DRIVERS.get(cuda, 0)
    if branch.isdecimal() and int(branch) < oldest:
        would_run_12 = int(branch) >= _OLDEST_DRIVERS[12]
        return (
            f"its driver is {driver}, and vLLM's build for CUDA {cuda} needs {oldest}. Update the "
            f"driver{', or install the build for CUDA 12.9' if would_run_12 else ''}"
        )
    return None
