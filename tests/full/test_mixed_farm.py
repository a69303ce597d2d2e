"""A real vLLM worker and a Rust worker on one farm, with real whisper-tiny."""

import signal
from contextlib import ExitStack
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from stenofarm.local.supervisor import stenofarm_command
from stenofarm.models import task_queue
from stenofarm.speech.sample import SAMPLE_PATH, SAMPLE_TIMES
from stenofarm.workers.process.leases import EXIT_BROKEN
from tests.support import media, vllm_cpu
from tests.support.farm import is_gone, process, running_farm, wait_for

GPU = vllm_cpu.HARDWARE.accelerator
# Long pauses give each repetition a chunk, and so the job two tasks.
TIMES, PAUSE = 10, 22
# vLLM's first start after it is installed, on two slow cores.
START_SECONDS = 600


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    options = ("--workers=0", "--model=whisper-tiny")
    with running_farm(tmp_path_factory.mktemp("farm"), *options) as running:
        yield running


@pytest.fixture(scope="module")
def workers(farm, tmp_path_factory):
    env = farm.env | vllm_cpu.variables(tmp_path_factory.mktemp("plugin"))
    with ExitStack() as stack:
        gpu, cpu = (
            stack.enter_context(
                process(stenofarm_command("worker", f"--accelerator={kind}", "--slots=1"), env)
            )
            for kind in (GPU, "cpu")
        )

        def ready():
            assert gpu.poll() is cpu.poll() is None
            return {w.accelerator for w in farm.client.fleet().workers if w.state == "ready"}

        wait_for(lambda: ready() == {GPU, "cpu"}, START_SECONDS)
        yield SimpleNamespace(gpu=gpu, cpu=cpu)


def words_of(transcript):
    return [word for segment in transcript.segments for word in segment.words]


def running_tasks(farm):
    with farm.inside.database.transaction() as session:
        return [task for task in task_queue.in_flight(session) if task.worker]


def test_both_give_the_same_fields(farm, workers):
    jobs = [farm.client.submit(SAMPLE_PATH, accelerator=pin).id for pin in ("gpu", "cpu")]
    gpu, cpu = map(farm.client.result, jobs)
    assert [list(farm.client.job(job).accelerators) for job in jobs] == [[GPU], ["cpu"]]
    assert (gpu.text, gpu.language) == (cpu.text, "en")
    assert gpu.language_probability == pytest.approx(cpu.language_probability, abs=0.02)
    for ours, theirs in zip(gpu.segments, cpu.segments, strict=True):
        assert ours.avg_logprob == pytest.approx(theirs.avg_logprob, abs=0.03)
        assert ours.no_speech_prob == pytest.approx(theirs.no_speech_prob, rel=0.3)
    for ours, theirs in zip(words_of(gpu), words_of(cpu), strict=True):
        assert (ours.start, ours.end) == pytest.approx((theirs.start, theirs.end), abs=0.1)


@pytest.mark.skipif(vllm_cpu.IS_REAL, reason="a real GPU rightly takes the whole job")
def test_one_job_is_shared_and_stitched(farm, workers, tmp_path):
    path = media.write_audio(tmp_path / "long.flac", media.speech(TIMES, pause=PAUSE))
    # Or the Rust worker might be back for the second task before it is cut.
    workers.cpu.send_signal(signal.SIGSTOP)
    job = farm.client.submit(path)
    wait_for(lambda: running_tasks(farm))
    workers.cpu.send_signal(signal.SIGCONT)
    transcript = farm.client.result(job.id)

    assert set(farm.client.job(job.id).accelerators) == {GPU, "cpu"}
    assert media.plain_words(transcript.text) == media.SAMPLE_WORDS * TIMES
    words = words_of(transcript)
    assert all(a.start < a.end <= b.start for a, b in pairwise(words))
    period = len(media.speech()) / 16000 + PAUSE
    times = np.reshape([(word.start, word.end) for word in words], (TIMES, -1, 2))
    errors = np.abs(times - period * np.arange(TIMES)[:, None, None] - SAMPLE_TIMES)
    assert errors.mean(axis=(1, 2)).max() < 0.15


def test_a_dead_engine_ends_its_worker_and_its_task_goes_elsewhere(farm, workers):
    family = psutil.Process(workers.gpu.pid).children(recursive=True)
    (core,) = (each for each in family if "EngineCor" in each.name())
    core.suspend()
    workers.cpu.terminate()
    workers.cpu.wait()
    job = farm.client.submit(SAMPLE_PATH)
    wait_for(lambda: running_tasks(farm))
    core.kill()
    assert workers.gpu.wait() == EXIT_BROKEN
    wait_for(lambda: all(map(is_gone, family)))
    with process(stenofarm_command("worker", "--accelerator=cpu"), farm.env):
        assert media.plain_words(farm.client.result(job.id).text) == media.SAMPLE_WORDS
