"""The CPU back end: Whisper on the Rust engine."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stenofarm import _engine
from stenofarm.errors import PermanentError
from stenofarm.speech.backend import AlignRequest, Floats, GenerateRequest, Generation, ScoreRequest

_KERNELS_SETTING = "STENOFARM_KERNELS"


class RustBackend:
    """A `Backend` that runs the checkpoint in `folder`.

    `threads` defaults to the cores that the process may use. A call with a bad request raises
    ValueError and runs none of its requests. Load the model after any fork, not before.
    """

    def __init__(self, folder: Path, *, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        kernels = os.environ.get(_KERNELS_SETTING, "").strip().lower() or None
        try:
            self._model = _engine.Whisper(folder, kernels, threads)
        except _engine.CheckpointError as error:
            raise PermanentError("bad_checkpoint", f"Cannot load the model: {error}") from error
        except _engine.KernelsError as error:
            message = f"Change or unset {_KERNELS_SETTING}: {error}."
            raise PermanentError("bad_kernels", message) from error
        self.kernels: str = self._model.kernels
        self.threads: int = self._model.threads

    def open(self, chunks: Sequence[Floats]) -> list[_engine.Clip]:
        arrays = [np.require(chunk, np.float32, ["C", "A"]) for chunk in chunks]
        if any(array.ndim != 1 for array in arrays):
            raise ValueError("a chunk must be mono: an array of one dimension")
        return self._model.open(arrays)

    def score(self, requests: Sequence[ScoreRequest[_engine.Clip]]) -> list[Floats]:
        return self._model.score(requests)

    def generate(self, requests: Sequence[GenerateRequest[_engine.Clip]]) -> list[Generation]:
        return [Generation(*fields) for fields in self._model.generate(requests)]

    def align(self, requests: Sequence[AlignRequest[_engine.Clip]]) -> list[Floats]:
        return self._model.align(requests)
