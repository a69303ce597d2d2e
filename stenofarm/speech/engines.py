"""What runs the networks: one source of back ends for each kind of hardware."""

from pathlib import Path
from typing import Any, Protocol

from stenofarm import _engine
from stenofarm.speech.backend import AttendingBackend, Backend, Classifier
from stenofarm.speech.backends import rust


class Engine(Protocol):
    def whisper(self, folder: Path) -> AttendingBackend[Any]: ...

    def qwen3(self, folder: Path) -> Backend[Any]: ...

    def aligner(self, folder: Path) -> Classifier[Any]: ...

    def identity(self) -> str:
        """Its build and its device, once a network is loaded. Results may change when this does."""

    def check_health(self) -> None:
        """Raise `EngineLostError` if it has died or hung. Quick, and safe from any thread."""

    def close(self) -> None:
        """End any process that it started. Quick, and safe from any thread and to repeat."""


class RustEngine:
    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads
        self._kernels = ""

    def whisper(self, folder: Path) -> AttendingBackend[Any]:
        backend = rust.RustBackend(folder, threads=self._threads)
        self._kernels = backend.kernels
        return backend

    def qwen3(self, folder: Path) -> Backend[Any]:
        backend = rust.RustQwen3Backend(folder, threads=self._threads)
        self._kernels = backend.kernels
        return backend

    def aligner(self, folder: Path) -> Classifier[Any]:
        return rust.RustAlignerBackend(folder, threads=self._threads)

    def identity(self) -> str:
        built = Path(_engine.__file__).stat()
        return f"rust {self._kernels} {built.st_size} {built.st_mtime_ns}"

    def check_health(self) -> None:
        """It runs in this process, and so cannot die alone."""

    def close(self) -> None:
        """It starts no process."""
