"""What runs the networks: one source of back ends for each kind of hardware."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from stenofarm import _engine
from stenofarm.speech import checkpoints
from stenofarm.speech.backend import AttendingBackend, Backend, Classifier
from stenofarm.speech.backends import rust

# A task's chunks, and a few of another that are being heard again. A second full batch would save
# a few cores little time.
_MIN_OPEN_CHUNKS = 10
_OPEN_CHUNKS_PER_THREAD = 2


@dataclass(frozen=True)
class Lineup:
    """The networks that will share an engine's memory."""

    recogniser: Path
    aligner: Path | None = None
    # A name, since it may be fetched only when first needed.
    timing_model: str | None = None


class Engine(Protocol):
    def check_aligner(self) -> None:
        """Raise `PermanentError` if it cannot run the forced aligner."""

    def prepare(self, lineup: Lineup) -> None:
        """Call this before any network is loaded."""

    def whisper(self, folder: Path) -> AttendingBackend[Any]: ...

    def most_open_chunks(self) -> int | None:
        """How many a Whisper that it has loaded may hold at once, unless it sees to that itself."""

    def timing_whisper(self, folder: Path) -> AttendingBackend[Any]:
        """Give a Whisper that need not be able to generate."""

    def qwen3(self, folder: Path) -> Backend[Any]: ...

    def aligner(self, folder: Path) -> Classifier[Any]: ...

    def qwen3_context(self, folder: Path) -> int:
        """The most tokens in a sequence, for a Qwen3-ASR or an aligner that it has loaded."""

    def identity(self) -> str:
        """Its build and its device, once a network is loaded. Results may change when this does."""

    def check_health(self) -> None:
        """Raise `EngineLostError` if it has died or hung. Quick, and safe from any thread."""

    def close(self) -> None:
        """End any process that it started. Quick, and safe from any thread and to repeat."""


class RustEngine:
    def __init__(self, threads: int | None = None, cache: Path | None = None) -> None:
        self._threads, self._cache = threads, cache
        self._kernels = ""

    def check_aligner(self) -> None:
        """Every build runs it."""

    def prepare(self, lineup: Lineup) -> None:
        """Each network takes memory as it needs it."""

    def whisper(self, folder: Path) -> AttendingBackend[Any]:
        backend = rust.RustBackend(folder, threads=self._threads, cache=self._cache)
        self._kernels, self._threads = backend.kernels, backend.threads
        return backend

    def most_open_chunks(self) -> int | None:
        return max(_MIN_OPEN_CHUNKS, _OPEN_CHUNKS_PER_THREAD * (self._threads or 1))

    def timing_whisper(self, folder: Path) -> AttendingBackend[Any]:
        return self.whisper(folder)

    def qwen3(self, folder: Path) -> Backend[Any]:
        backend = rust.RustQwen3Backend(folder, threads=self._threads)
        self._kernels = backend.kernels
        return backend

    def aligner(self, folder: Path) -> Classifier[Any]:
        return rust.RustAlignerBackend(folder, threads=self._threads)

    def qwen3_context(self, folder: Path) -> int:
        config = checkpoints.unnested(checkpoints.read_settings(folder / checkpoints.CONFIG))
        return int(config["text_config"]["max_position_embeddings"])

    def identity(self) -> str:
        built = Path(_engine.__file__).stat()
        return f"rust {self._kernels} {built.st_size} {built.st_mtime_ns}"

    def check_health(self) -> None:
        """It runs in this process, and so cannot die alone."""

    def close(self) -> None:
        """It starts no process."""
