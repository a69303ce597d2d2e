"""The engine and the guards alone, on chunks that are already cut and in memory."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from benchmarks.contenders import Contender, Transcription
from benchmarks.corpus import chunks_of
from stenofarm.catalog.models import canonical_model
from stenofarm.models.chunks import PER_TASK
from stenofarm.speech.loading import load_recogniser
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.workers.process.model_worker import BATCHES_IN_FLIGHT

_recogniser = cache(load_recogniser)


@contextmanager
def bare_engine(
    model: str, language: str | None, recordings: Sequence[Path]
) -> Iterator[Contender]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(_cut_ahead, recordings).result()
        yield Contender(
            "bare engine",
            lambda path: process.submit(_run, canonical_model(model), path, language).result(),
            process.submit(os.getpid).result(),
        )


def _cut_ahead(recordings: Sequence[Path]) -> None:
    for path in recordings:
        chunks_of(path)


def _run(model: str, path: Path, language: str | None) -> Transcription:
    recogniser, chunks, options = _recogniser(model), chunks_of(path), RecognitionOptions(language)
    batches = [chunks[first : first + PER_TASK] for first in range(0, len(chunks), PER_TASK)]
    with ThreadPoolExecutor(BATCHES_IN_FLIGHT) as threads:
        list(threads.map(lambda batch: recogniser.transcribe(batch, options), batches))
    # Its words are the farm's, before they are stitched.
    return Transcription(None, language, [])
