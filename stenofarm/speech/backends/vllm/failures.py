"""Turns a failed start into one message."""

import re

from stenofarm.errors import PermanentError
from stenofarm.speech.backends.vllm import options
from stenofarm.speech.backends.vllm.shapes import Shape

_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)
_MEMORY = re.compile(
    r"out ?of ?memory|free memory|available memory|KV cache is needed|memory.utilization",
    re.IGNORECASE,
)
# Functions and modules that read the checkpoint, as a traceback names them.
_LOADING = re.compile(r"load_weights|from_pretrained|get_config|create_model_config|safetensors")
_QUOTED_CHARACTERS = 300


def failed_start(shape: Shape, tracebacks: str) -> PermanentError:
    """`tracebacks` are in the order in which they happened, so the first exception is the cause."""
    found = _EXCEPTION.search(tracebacks)
    story = tracebacks[: found.end()] if found else tracebacks
    cause = (found[0] if found else "no cause was logged")[:_QUOTED_CHARACTERS].rstrip(". ")
    if memory := next(filter(_MEMORY.search, _EXCEPTION.findall(tracebacks)), None):
        share = options.ALIGNER_MEMORY_SHARE if shape.kind == "aligner" else options.MEMORY_SHARE
        return PermanentError(
            "out_of_memory",
            f"The device has too little memory for {shape.folder} "
            f"({memory[:_QUOTED_CHARACTERS].rstrip('. ')}). Stop what else uses the device, "
            f"change {share}, lower {options.BATCH_SIZE} or {options.CONTEXT_LENGTH}, or set "
            f"{options.EAGER}=true.",
        )
    if _LOADING.search(story):
        return PermanentError(
            "bad_checkpoint",
            f"{shape.folder} cannot be loaded on this accelerator ({cause}). It needs weights "
            "that match its config.json, and the processor's files that transformers saves.",
        )
    return PermanentError(
        "engine_failed",
        f"vLLM could not start on {shape.folder} ({cause}). The worker's log has the whole "
        f"error. If it comes from compilation or graph capture, set {options.EAGER}=true.",
    )
