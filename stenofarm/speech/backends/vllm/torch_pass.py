"""Runs Whisper in torch, in this process, on the first of vLLM's devices."""

import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from vllm.platforms import current_platform

from stenofarm.speech.backends.vllm.failures import failed_start
from stenofarm.speech.backends.vllm.shapes import Shape
from stenofarm.speech.backends.vllm.watch import Watch
from stenofarm.speech.backends.vllm.whisper_network import WhisperNetwork

# One batch runs at a time, which bounds the device memory in use. Its encoder has 12,000 rows.
_BATCH = 8

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class TorchPass:
    # Set by `start`.
    network: WhisperNetwork

    def __init__(self, shape: Shape, timeout_seconds: float) -> None:
        self.watch = Watch(f"The torch pass for {shape.folder}", timeout_seconds)
        self._shape = shape
        self._thread = ThreadPoolExecutor(1, "whisper-torch")

    def start(self) -> None:
        try:
            self._device = torch.device(current_platform.device_type)
            dtype = torch.float32 if self._device.type == "cpu" else torch.float16
            self.network = WhisperNetwork(self._shape.folder, self._device, dtype)
        except Exception as error:
            raise failed_start(self._shape, traceback.format_exc()) from error

    def run(
        self, step: Callable[[Sequence[_Item]], list[_Result]], items: Sequence[_Item]
    ) -> list[_Result]:
        self.watch.check()
        batches = [items[start : start + _BATCH] for start in range(0, len(items), _BATCH)]
        done = self.watch.wait([self._thread.submit(self._run, step, each) for each in batches])
        return [result for batch in done for result in batch]

    def close(self) -> None:
        self.watch.lose("has been closed")

    def _run(
        self, step: Callable[[Sequence[_Item]], list[_Result]], batch: Sequence[_Item]
    ) -> list[_Result]:
        try:
            with torch.inference_mode():
                return step(batch)
        except RuntimeError as error:
            if not self._device_answers():
                self.watch.lose(f"has lost its device ({str(error).splitlines()[0]})")
            raise
        finally:
            self.watch.note_progress()

    def _device_answers(self) -> bool:
        """Running out of memory passes, but a faulted device fails every later call."""
        try:
            return bool(torch.ones(1, device=self._device).item())
        except RuntimeError:
            return False
