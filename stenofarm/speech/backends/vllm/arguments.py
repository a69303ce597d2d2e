"""How vLLM is set up for each network."""

from typing import Any

from stenofarm.speech.backends.vllm.options import VllmOptions
from stenofarm.speech.backends.vllm.shapes import Shape
from stenofarm.speech.backends.vllm.support import ARCHITECTURES, lacks_flashinfer_kernels

# What one step may read. It also bounds the encoder, to 5 chunks of Whisper's or 21 of Qwen3's.
STEP_TOKENS = 8192
# Callers that may compute audio features at once.
FEATURE_THREADS = 4
# Tokens between reports from a request. They only show that the engine is alive.
_REPORT_INTERVAL = 8
# Seconds of audio that Qwen3's convolutions take at once. Each makes 3 MB, several times over, and
# the published 500 would take more than all of an engine's working memory.
_CONVOLVED_SECONDS = 60
# In the order in which they are applied.
_PROCESSORS = ("biasing:Biasing", "suppression:Suppression", "filtering:Filtering")


def step_tokens(options: VllmOptions) -> int:
    return max(STEP_TOKENS, options.batch_size)


def engine_arguments(
    shape: Shape, options: VllmOptions, share: float, devices: int
) -> dict[str, Any]:
    """Give the arguments of `vllm.AsyncEngineArgs`."""
    common = {
        "model": str(shape.folder),
        "hf_overrides": _config_overrides(shape),
        # Whisper was trained in float16, and many checkpoints are stored in float32.
        "dtype": "float16" if shape.kind == "whisper" else "auto",
        "tensor_parallel_size": devices,
        "gpu_memory_utilization": share,
        "enforce_eager": options.eager,
        "max_model_len": shape.context,
        "max_num_seqs": options.batch_size,
        "max_num_batched_tokens": step_tokens(options),
        "scheduling_policy": "priority",
        "limit_mm_per_prompt": {"audio": 1},
        # A clip keeps its own features. vLLM's cache of them is mirrored in two processes, and
        # needs every request to arrive, in the order in which it was prepared.
        "mm_processor_cache_gb": 0,
        "renderer_num_workers": FEATURE_THREADS,
        "disable_log_stats": True,
    }
    if lacks_flashinfer_kernels():
        # vLLM's second choice, whose kernels are in its own wheel.
        common["attention_backend"] = "FLASH_ATTN"
    return common | (_pooling(shape) if shape.kind == "aligner" else _generating(shape))


def _config_overrides(shape: Shape) -> dict[str, Any]:
    if shape.kind == "whisper":
        return {}
    return {
        "architectures": [ARCHITECTURES[shape.kind]],
        "audio_config": {"conv_chunksize": _CONVOLVED_SECONDS},
    }


def _generating(shape: Shape) -> dict[str, Any]:
    return {
        # Decoding then reuses what scoring has read of a chunk. vLLM cannot do so for Whisper.
        "enable_prefix_caching": shape.kind == "qwen3",
        "generation_config": "vllm",
        "logits_processors": [f"{__package__}.{name}" for name in _PROCESSORS],
        "logprobs_mode": "raw_logprobs",
        # Named tokens do not count. With more, vLLM keeps memory free for a whole prompt's logits.
        # `Server` raises the limit once the engine has started.
        "max_logprobs": 0,
        "stream_interval": _REPORT_INTERVAL,
    }


def _pooling(shape: Shape) -> dict[str, Any]:
    from vllm.config import PoolerConfig

    return {
        "runner": "pooling",
        "enable_prefix_caching": False,
        # Only the rows of the timestamp tokens leave the device.
        "pooler_config": PoolerConfig(tok_pooling_type="STEP", step_tag_id=shape.timestamp_token),
    }
