"""Leases, fencing and waiting, on a farm whose workers the test starts and harms."""

import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

import pytest
import redis
from sqlalchemy import select

from stenofarm.models import failures
from stenofarm.models.tables import Task
from stenofarm.speech.sample import SAMPLE_PATH
from tests import media
from tests.running import process, running_farm, wait_for

# Ten chunks, and so two tasks.
CHUNKS = 10


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    settings = {"lease_seconds": 3, "worker_wait_seconds": 8, "allow_hosts": "127.0.0.1"}
    with running_farm(tmp_path_factory.mktemp("faults"), "--workers=0", **settings) as running:
        yield running


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "long.flac"
    return media.write_audio(path, media.speech(CHUNKS, pause=22))


class Stage:
    """Scripted workers for a model that no other test uses."""

    def __init__(self, farm, folder, stack):
        self.farm, self.folder, self.stack = farm, folder, stack
        self.model = f"scripted/{uuid4().hex}"

    def worker(self, name, held=False):
        script = self.folder / name
        script.mkdir()
        if not held:
            (script / "go").touch()
        program = Path(__file__).with_name("scripted_worker.py")
        command = [sys.executable, "-P", program, script, self.model, name]
        child = self.stack.enter_context(process(command, self.farm.env))
        wait_for(lambda: any(w.id.endswith(f":{child.pid}") for w in self.ready()))
        return child

    def ready(self):
        return [worker for worker in self.farm.client.fleet().workers if worker.state == "ready"]

    def submit(self, path, **options):
        return self.farm.client.submit(path, model=self.model, **options).id

    def wait_until_busy(self, name):
        wait_for(lambda: list((self.folder / name).glob("started-*")))

    def signal(self, name, cue):
        (self.folder / name / cue).touch()

    def tasks(self, job_id):
        query = select(Task).where(Task.job_id == job_id, Task.kind == "transcribe")
        with self.farm.inside.database.transaction() as session:
            return list(session.scalars(query.order_by(Task.ordinal)))

    def said(self, job_id):
        return media.plain_words(self.farm.client.result(job_id).text)


@pytest.fixture
def stage(farm, tmp_path):
    with ExitStack() as stack:
        yield Stage(farm, tmp_path, stack)


def test_a_killed_worker_costs_one_task(stage, recording):
    victim = stage.worker("victim", held=True)
    job = stage.submit(recording)
    stage.wait_until_busy("victim")
    victim.kill()
    stage.worker("heir")
    assert stage.said(job) == ["heir"] * CHUNKS
    assert sum(task.failures for task in stage.tasks(job)) == 1


def test_a_frozen_workers_late_result_is_fenced_off(stage):
    sleeper = stage.worker("sleeper", held=True)
    job = stage.submit(SAMPLE_PATH)
    stage.wait_until_busy("sleeper")
    sleeper.send_signal(signal.SIGSTOP)
    stage.worker("heir", held=True)
    stage.wait_until_busy("heir")
    stage.signal("sleeper", "go")
    sleeper.send_signal(signal.SIGCONT)
    sleeper.terminate()
    assert sleeper.wait() == 0
    stage.signal("heir", "go")
    assert stage.said(job) == ["heir"]


def test_sigterm_lets_the_running_task_finish(stage):
    worker = stage.worker("leaver", held=True)
    job = stage.submit(SAMPLE_PATH)
    stage.wait_until_busy("leaver")
    worker.terminate()
    wait_for(lambda: stage.model not in {worker.model for worker in stage.ready()})
    stage.signal("leaver", "go")
    assert stage.said(job) == ["leaver"]
    assert worker.wait() == 0


def test_a_flushed_broker_loses_nothing(farm, stage, recording):
    stage.worker("only", held=True)
    job = stage.submit(recording)
    wait_for(lambda: [task.state for task in stage.tasks(job)] == ["running", "sent"])
    with redis.Redis.from_url(farm.settings.broker_url) as broker:
        wait_for(lambda: broker.llen(f"transcribe.{stage.model}.cpu"))
        broker.flushall()
    stage.signal("only", "go")
    assert stage.said(job) == ["only"] * CHUNKS


def test_a_chunk_that_always_crashes_ends_its_job(farm, stage):
    stage.worker("faulty")
    stage.signal("faulty", "crash")
    job = farm.client.wait(stage.submit(SAMPLE_PATH))
    assert job.error.code == "chunk_failed"
    assert [task.failures for task in stage.tasks(job.id)] == [failures.MAX_FAILURES]


def test_cancelling_keeps_what_was_done_and_sends_a_webhook(farm, stage, recording, world):
    stage.worker("slow", held=True)
    job = stage.submit(recording, webhook_url=world.url)
    stage.wait_until_busy("slow")
    assert farm.http.get(f"/v1/jobs/{job}/transcript").json()["code"] == "not_ready"
    assert farm.client.cancel(job).status == farm.client.cancel(job).status == "cancelled"
    stage.signal("slow", "go")
    assert json.loads(wait_for(lambda: world.posts)[0][1])["type"] == "job.cancelled"
    assert stage.said(stage.submit(SAMPLE_PATH)) == ["slow"]
    assert {task.state for task in stage.tasks(job)} == {"cancelled"}
    assert farm.client.transcript(job, partial=True).segments == []


def test_a_partial_transcript_ends_where_the_work_does(farm, stage, recording):
    stage.worker("first", held=True)
    job = stage.submit(recording)
    stage.wait_until_busy("first")
    stage.worker("second", held=True)
    stage.wait_until_busy("second")
    stage.signal("first", "go")
    wait_for(lambda: farm.client.job(job).progress > 0.5)
    partial = farm.client.transcript(job, partial=True)
    assert media.plain_words(partial.text) == ["first"] * 8
    assert partial.duration < farm.client.job(job).duration - 30
    assert [warning.code for warning in partial.warnings] == ["partial"]
    stage.signal("second", "go")
    assert stage.said(job) == ["first"] * 8 + ["second"] * 2


def test_deleting_a_running_job_leaves_no_object(farm, stage):
    stage.worker("slow", held=True)
    job = stage.submit(SAMPLE_PATH)
    stage.wait_until_busy("slow")
    farm.client.delete(job)
    stage.signal("slow", "go")
    stage.said(stage.submit(SAMPLE_PATH))
    assert farm.objects(f"jobs/{job}/") == []


def test_a_job_that_no_worker_serves_says_so_and_then_fails(farm):
    job = farm.client.submit(SAMPLE_PATH, model="whisper-medium")
    assert (job.status, job.message) == (
        "queued",
        "Waiting for a worker that serves whisper-medium.",
    )
    error = farm.client.wait(job.id).error
    assert error.code == "no_worker"
    assert "STENOFARM_WORKER_WAIT_SECONDS" in error.message
