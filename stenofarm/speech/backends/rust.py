"""The CPU back ends: Whisper, Qwen3-ASR and the Qwen3 forced aligner on the Rust engine.

For all of them, `threads` defaults to the cores that the process may use, and models with the same
number of threads share those threads. A call with a bad request raises ValueError and runs none of
its requests. Load a model after any fork, not before.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from stenofarm import _engine
from stenofarm.errors import FarmError
from stenofarm.speech.backend import (
    AlignRequest,
    ClassifyRequest,
    Clip,
    Floats,
    GenerateRequest,
    Generation,
    ScoreRequest,
)
from stenofarm.speech.packing import packed_folder
from stenofarm.speech.scheduling import report_progress, yield_to_live
from stenofarm.speech.steering.filtering import Chooser
from stenofarm.timebase import to_samples

_KERNELS_SETTING = "STENOFARM_KERNELS"
# Whisper needs some silence to know that the speech has ended.
_ROUGH_PADDING = to_samples(4)

_Model = TypeVar("_Model")


class RustBackend:
    """An `AttendingBackend` that runs the Whisper checkpoint in `folder`.

    It keeps quantised weights in the folder `cache`, and so loads sooner the next time.
    """

    def __init__(
        self, folder: Path, *, threads: int | None = None, cache: Path | None = None
    ) -> None:
        packed = cache and packed_folder(cache, folder)
        self._model = _load(partial(_engine.Whisper, packed=packed), folder, threads)
        self.kernels: str = self._model.kernels
        self.threads: int = self._model.threads

    def open(self, chunks: Sequence[Floats]) -> list[_engine.WhisperAudio]:
        return _in_turn(self._model.encode, list(map(_samples, chunks)))

    def open_roughly(self, chunks: Sequence[Floats]) -> list[_engine.WhisperAudio]:
        open = partial(self._model.encode, padding=_ROUGH_PADDING)
        return _in_turn(open, list(map(_samples, chunks)))

    def score(self, requests: Sequence[ScoreRequest[_engine.WhisperAudio]]) -> list[Floats]:
        with _model_call():
            return self._model.score(requests)

    def generate(
        self, requests: Sequence[GenerateRequest[_engine.WhisperAudio]]
    ) -> list[Generation]:
        with _model_call():
            return [
                Generation(*each) for each in self._model.generate(requests, _choosers(requests))
            ]

    def align(self, requests: Sequence[AlignRequest[_engine.WhisperAudio]]) -> list[Floats]:
        with _model_call():
            return self._model.align(requests)


class RustQwen3Backend:
    """A `Backend` that runs the Qwen3-ASR checkpoint in `folder`.

    A clip remembers the prompt that it was read with, so a later prompt that starts the same way
    costs only its new tokens.
    """

    def __init__(self, folder: Path, *, threads: int | None = None) -> None:
        self._model = _load(_engine.Qwen3, folder, threads)
        self.kernels: str = self._model.kernels
        self.threads: int = self._model.threads

    def open(self, chunks: Sequence[Floats]) -> list[_engine.Qwen3Audio]:
        return _in_turn(self._model.encode, list(map(_samples, chunks)))

    def score(self, requests: Sequence[ScoreRequest[_engine.Qwen3Audio]]) -> list[Floats]:
        with _model_call():
            return self._model.score(requests)

    def generate(self, requests: Sequence[GenerateRequest[_engine.Qwen3Audio]]) -> list[Generation]:
        with _model_call():
            return [
                Generation(*each) for each in self._model.generate(requests, _choosers(requests))
            ]

    def log_mel(self, audio: Floats) -> Floats:
        """Give the encoder's input as [frame, band]."""
        return self._model.log_mel(_samples(audio))

    def audio_rows(self, clip: _engine.Qwen3Audio) -> Floats:
        """Give what takes the audio token's place, as [audio token, width]."""
        return clip.embeddings()


class RustAlignerBackend:
    """A `Classifier` that runs the Qwen3 forced aligner in `folder`."""

    def __init__(self, folder: Path, *, threads: int | None = None) -> None:
        self._model = _load(_engine.Qwen3Aligner, folder, threads)
        self.kernels: str = self._model.kernels
        self.threads: int = self._model.threads

    def open(self, chunks: Sequence[Floats]) -> list[_engine.Qwen3Audio]:
        return _in_turn(self._model.encode, list(map(_samples, chunks)))

    def classify(self, requests: Sequence[ClassifyRequest[_engine.Qwen3Audio]]) -> list[Floats]:
        with _model_call():
            return self._model.classify(requests)


@contextmanager
def _model_call() -> Iterator[None]:
    """A call cannot be interrupted, so live audio goes first. Its end is the task's progress."""
    yield_to_live()
    yield
    report_progress()


def _in_turn(open: Callable[[list[Floats]], list[Clip]], chunks: Sequence[Floats]) -> list[Clip]:
    """The engine encodes one at a time anyway, and live audio can then go in between."""
    clips = []
    for chunk in chunks:
        with _model_call():
            clips += open([chunk])
    return clips


def _choosers(requests: Sequence[GenerateRequest[Clip]]) -> dict[int, Chooser]:
    """The engine calls these on this thread, and takes the GIL for no other request."""
    return {
        index: Chooser(each.filters, each.said, each.suppress, each.suppress_first)
        for index, each in enumerate(requests)
        if each.filters
    }


def _load(
    model: Callable[[Path, str | None, int | None], _Model], folder: Path, threads: int | None
) -> _Model:
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    kernels = os.environ.get(_KERNELS_SETTING, "").strip().lower() or None
    try:
        return model(folder, kernels, threads)
    except _engine.CheckpointError as error:
        raise FarmError("bad_checkpoint", f"Cannot load the model: {error}") from error
    except _engine.KernelsError as error:
        message = f"Change or unset {_KERNELS_SETTING}: {error}."
        raise FarmError("bad_kernels", message) from error


def _samples(chunk: Floats) -> Floats:
    array: Floats = np.require(chunk, np.float32, ["C", "A"])
    if array.ndim != 1:
        raise ValueError("a chunk must be mono: an array of one dimension")
    return array
