"""The variables that vLLM reads as it is imported, here and in the processes that it starts."""

import os
from pathlib import Path

# An operator may set these otherwise.
_DEFAULTS = {
    # An engine never spans hosts, and nothing on its sockets is authenticated.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # Decoding is greedy, yet the warm-up would compile this sampler with whatever nvcc it finds.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_LOGGING_LEVEL": "WARNING",
}
_REQUIRED = {
    # A worker has threads, connections and perhaps a device context. None survives a fork.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_CONFIGURE_LOGGING": "1",
    "VLLM_LOGGING_CONFIG_PATH": str(Path(__file__).with_name("logs.json")),
}


def prepare() -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ.update(_REQUIRED)
