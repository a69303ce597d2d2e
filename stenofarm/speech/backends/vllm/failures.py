"""Turns a failed start into one message."""

import re

from stenofarm.errors import FarmError
from stenofarm.speech.backends.vllm import options
from stenofarm.speech.backends.vllm.shapes import Shape

_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)
_MEMORY = re.compile(
    r"out ?of ?memory|free memory|available memory|KV cache is needed|memory.utilization",
    re.IGNORECASE,
)
_CACHE = re.compile(r"KV cache|cache blocks")
_DEVICE = re.compile(
    r"driver.*(too old|insufficient)|insufficient.?driver|no kernel image|unsupported toolchain"
    r"|unsupported display driver|forward compatibility was attempted",
    re.IGNORECASE,
)
# Functions and modules that read the checkpoint, as a traceback names them. Weights go to the
# device there too, so its own errors are ruled out first.
_DEVICE_ERROR = re.compile(r"\b(CUDA|HIP|MACA|MUSA|NPU|NCCL|NVIDIA)\b")
_LOADING = re.compile(r"load_weights|from_pretrained|get_config|create_model_config|safetensors")
_QUOTED_CHARACTERS = 300


def failed_start(shape: Shape, tracebacks: str) -> FarmError:
    """`tracebacks` are in the order in which they happened, so the first exception is the cause."""
    found = _EXCEPTION.search(tracebacks)
    story = tracebacks[: found.end()] if found else tracebacks
    cause = (found[0] if found else "no cause was logged")[:_QUOTED_CHARACTERS].rstrip(". ")
    if unfit := next(filter(_DEVICE.search, _EXCEPTION.findall(tracebacks)), None):
        return FarmError(
            "engine_failed",
            "This build of vLLM does not suit the device or its driver "
            f"({unfit[:_QUOTED_CHARACTERS].rstrip('. ')}). Update the driver, install a build that "
            "suits it (for NVIDIA's drivers before 580, that for CUDA 12.9), or set "
            "STENOFARM_ACCELERATOR=cpu.",
        )
    if memory := next(filter(_MEMORY.search, _EXCEPTION.findall(tracebacks)), None):
        share = options.ALIGNER_MEMORY_SHARE if shape.kind == "aligner" else options.MEMORY_SHARE
        # A smaller batch is given a smaller share, which is no cure for a cache that is too small.
        ways = (
            f"raise {share}" if _CACHE.search(memory) else f"lower {share} or {options.BATCH_SIZE}"
        )
        if shape.kind == "qwen3":
            ways += f", lower {options.CONTEXT_LENGTH}"
        return FarmError(
            "out_of_memory",
            f"The device has too little memory for {shape.folder} "
            f"({memory[:_QUOTED_CHARACTERS].rstrip('. ')}). Stop what else uses the device, "
            f"{ways}, or set {options.EAGER}=true.",
        )
    if _LOADING.search(story) and not _DEVICE_ERROR.search(cause):
        return FarmError(
            "bad_checkpoint",
            f"{shape.folder} cannot be loaded on this accelerator ({cause}). It needs weights "
            "that match its config.json, and the processor's files that transformers saves.",
        )
    return FarmError(
        "engine_failed",
        f"vLLM could not start on {shape.folder} ({cause}). The worker's log has the whole "
        f"error. If it comes from compilation or graph capture, set {options.EAGER}=true.",
    )
