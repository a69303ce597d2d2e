"""Runs the networks on accelerators: one vLLM engine for each, and torch for Whisper's timing."""

import asyncio
import atexit
import logging
import threading
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from stenofarm.errors import EngineLostError
from stenofarm.hardware.devices import Hardware
from stenofarm.speech.backend import AttendingBackend, Backend, Classifier
from stenofarm.speech.backends.vllm import environment, shapes, sizing, support
from stenofarm.speech.backends.vllm.arguments import engine_arguments
from stenofarm.speech.backends.vllm.options import VllmOptions
from stenofarm.speech.backends.vllm.shapes import Shape
from stenofarm.speech.engines import Lineup

if TYPE_CHECKING:
    from stenofarm.speech.backends.vllm.server import Server
    from stenofarm.speech.backends.vllm.torch_pass import TorchPass

__all__ = ["VllmEngine", "VllmOptions"]

logger = logging.getLogger(__name__)

_Part = TypeVar("_Part", bound="Server | TorchPass")


class VllmEngine:
    """Raises `PermanentError`: `vllm_missing` or `vllm_too_old` at once, and `out_of_memory`,
    `bad_checkpoint` or `engine_failed` when a network is loaded.
    """

    def __init__(self, hardware: Hardware, options: VllmOptions) -> None:
        environment.prepare()
        support.require_vllm(hardware.accelerator)
        self._hardware, self._options = hardware, options
        self._shares = sizing.blind_shares(options)
        self._parts: list[Server | TorchPass] = []
        self._lock = threading.Lock()
        self._closed = False
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="vllm-loop", daemon=True).start()
        atexit.register(self.close)

    def check_aligner(self) -> None:
        support.require_network("aligner", self._hardware.accelerator)

    def prepare(self, lineup: Lineup) -> None:
        recogniser = self._shape(lineup.recogniser)
        aligner = self._shape(lineup.aligner) if lineup.aligner else None
        for shape in filter(None, (recogniser, aligner)):
            shapes.require_shardable(shape, len(self._hardware.devices))
        in_torch = recogniser.weight_bytes if recogniser.kind == "whisper" else 0
        if lineup.timing_model:
            in_torch += shapes.timing_model_bytes(lineup.timing_model)
        self._shares = sizing.share_memory(
            self._hardware, self._options, recogniser, aligner, in_torch
        )

    def whisper(self, folder: Path) -> AttendingBackend[Any]:
        from stenofarm.speech.backends.vllm.whisper import VllmWhisper

        shape = self._shape(folder)
        # First, because vLLM counts whatever is allocated during its start as its own.
        torch_pass = self._torch_pass(shape)
        return VllmWhisper(shape, torch_pass, self._serve(shape, self._shares.recogniser))

    def most_open_chunks(self) -> int | None:
        """vLLM admits requests as its cache has room."""
        return None

    def timing_whisper(self, folder: Path) -> AttendingBackend[Any]:
        from stenofarm.speech.backends.vllm.whisper import TorchWhisper

        shape = self._shape(folder)
        return TorchWhisper(shape, self._torch_pass(shape))

    def qwen3(self, folder: Path) -> Backend[Any]:
        from stenofarm.speech.backends.vllm.qwen3 import VllmQwen3

        shape = self._shape(folder)
        return VllmQwen3(shape, self._serve(shape, self._shares.recogniser))

    def aligner(self, folder: Path) -> Classifier[Any]:
        from stenofarm.speech.backends.vllm.qwen3 import VllmAligner

        shape = self._shape(folder)
        return VllmAligner(shape, self._serve(shape, self._shares.aligner))

    def qwen3_context(self, folder: Path) -> int:
        return self._shape(folder).context

    def identity(self) -> str:
        builds = [f"{name} {_version(name)}" for name in ("vllm", "torch")]
        devices = [device.name for device in self._hardware.devices]
        mode = "eager" if self._options.eager else "compiled"
        return ", ".join([*builds, mode, self._hardware.accelerator, *devices])

    def check_health(self) -> None:
        for part in tuple(self._parts):
            part.watch.check()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for part in self._parts:
            part.close()

    def _shape(self, folder: Path) -> Shape:
        return shapes.read_shape(folder, self._options.context_length)

    def _serve(self, shape: Shape, share: float) -> "Server":
        from stenofarm.speech.backends.vllm.server import Server

        support.require_network(shape.kind, self._hardware.accelerator)
        devices = max(len(self._hardware.devices), 1)
        arguments = engine_arguments(shape, self._options, share, devices)
        logger.info("Starting vLLM on %s with %.0f%% of device memory", shape.folder, 100 * share)
        return self._start(Server(shape, arguments, self._loop, self._options.timeout_seconds))

    def _torch_pass(self, shape: Shape) -> "TorchPass":
        from stenofarm.speech.backends.vllm.torch_pass import TorchPass

        return self._start(TorchPass(shape, self._options.timeout_seconds))

    def _start(self, part: _Part) -> _Part:
        """It is listed while it starts, which takes minutes, so that `close` can end it."""
        with self._lock:
            if self._closed:
                raise EngineLostError("The engine has been closed.")
            self._parts.append(part)
        try:
            part.start()
        except BaseException:
            with self._lock:
                self._parts = [other for other in self._parts if other is not part]
            part.close()
            raise
        return part


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "from source"
