"""What networks run on: the Rust engine on a CPU, and vLLM or plain torch on an accelerator.

A runtime owns devices, threads, memory and health, and knows no model family. Each has three
methods that a worker calls:

- `identity()` names its build and device. Results may change when this does.
- `check_health()` raises `EngineLostError` if it has died or hung.
- `close()` ends any process that it started, and may be repeated.

The last two are quick, and safe from any thread.
"""
