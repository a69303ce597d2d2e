"""Leases, fencing and waiting, on a farm whose workers the test starts, kills and freezes."""

import json
import signal

import redis

from stenofarm.models import failures
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.workers.process.leases import EXIT_BROKEN
from tests.support import media
from tests.support.farm import wait_for
from tests.support.scripted.workers import CHUNKS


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
    # Its slot then looks free, while it takes no message.
    cancelled = stage.submit(SAMPLE_PATH)
    stage.wait_until_busy("only")
    farm.client.cancel(cancelled)
    job = stage.submit(recording)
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


def test_a_worker_exits_when_its_engine_hangs_and_another_takes_the_task(farm, stage, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(farm.env, "STENOFARM_TASK_TIMEOUT_SECONDS", "1")
        hung = stage.worker("hung", held=True, on="nvidia")
    job = stage.submit(SAMPLE_PATH)
    assert hung.wait() == EXIT_BROKEN
    assert "made no progress" in stage.tasks(job)[0].last_error
    stage.worker("heir")
    assert stage.said(job) == ["heir"]
