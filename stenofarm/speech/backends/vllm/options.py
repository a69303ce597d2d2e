"""What an operator may choose."""

from dataclasses import dataclass

MEMORY_SHARE = "STENOFARM_GPU_MEMORY_SHARE"
ALIGNER_MEMORY_SHARE = "STENOFARM_GPU_ALIGNER_MEMORY_SHARE"
EAGER = "STENOFARM_GPU_EAGER"
BATCH_SIZE = "STENOFARM_GPU_BATCH_SIZE"
CONTEXT_LENGTH = "STENOFARM_GPU_CONTEXT_LENGTH"
TIMEOUT = "STENOFARM_ENGINE_TIMEOUT_SECONDS"


@dataclass(frozen=True)
class VllmOptions:
    # Of each device's total memory. None has it worked out.
    memory_share: float | None = None
    aligner_memory_share: float | None = None
    # No compilation and no graph capture: quicker to start, and slower to run.
    eager: bool = False
    batch_size: int = 128
    # Of Qwen3-ASR, in tokens. Whisper's is fixed.
    context_length: int | None = None
    timeout_seconds: float = 120
