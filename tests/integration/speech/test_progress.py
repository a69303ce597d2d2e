"""A task is hung when no model call finishes, however long the whole task takes."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from stenofarm.models.chunks import ChunkBatch
from stenofarm.speech.loading import load_recogniser
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.runtimes.gpu.health import Watchdog
from stenofarm.speech.sample import read_sample
from stenofarm.speech.scheduling import cancelled_by, reporting_progress
from stenofarm.timebase import Span
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages import transcribe


class Recording:
    """An engine that notes the lease's last progress as each of its calls begins."""

    def __init__(self, engine, lease):
        self.engine, self.lease, self.calls = engine, lease, []

    def __getattr__(self, name):
        self.calls.append((name, self.lease.last_progress))
        return getattr(self.engine, name)


def test_each_call_to_the_cpu_engine_is_progress(monkeypatch):
    recogniser, lease, audio = load_recogniser("whisper-tiny"), Lease(None), read_sample()
    backend = recogniser.family._family._backend
    backend._model = engine = Recording(backend._model, lease)
    monkeypatch.setattr(transcribe, "read_chunks", lambda *_: [audio])
    worker = transcribe.Transcriber(
        recogniser, recogniser.family.capabilities, "cpu", lambda *_: None
    )
    batch = ChunkBatch("key", 0, [Span(0, len(audio))])
    worker._recognise(SimpleNamespace(storage=None), lease, [batch], RecognitionOptions("en"))
    names, progress = zip(*engine.calls, strict=True)
    assert set(names) == {"encode", "score", "generate", "align"}
    assert len(set(progress)) == len(progress)


def test_a_finished_gpu_request_is_progress_and_waiting_for_a_hung_one_is_not():
    done, hung, events = Future(), Future(), []
    done.set_result(None)

    def poll():
        events.append("poll")
        if events.count("poll") == 3:
            raise InterruptedError

    with (
        cancelled_by(poll),
        reporting_progress(lambda: events.append("progress")),
        pytest.raises(InterruptedError),
    ):
        Watchdog("the engine", timeout_seconds=600).wait([done, hung])
    assert events == ["poll", "progress", "poll", "poll"]
