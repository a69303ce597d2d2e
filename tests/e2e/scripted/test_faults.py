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


def test_a_killed_worker_costs_one_task(scripted, recording):
    victim = scripted.worker("victim", held=True)
    job = scripted.submit(recording)
    scripted.wait_until_busy("victim")
    victim.kill()
    scripted.worker("heir")
    assert scripted.said(job) == ["heir"] * CHUNKS
    assert sum(task.failures for task in scripted.tasks(job)) == 1


def test_a_frozen_workers_late_result_is_fenced_off(scripted):
    sleeper = scripted.worker("sleeper", held=True)
    job = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("sleeper")
    sleeper.send_signal(signal.SIGSTOP)
    scripted.worker("heir", held=True)
    scripted.wait_until_busy("heir")
    scripted.signal("sleeper", "go")
    sleeper.send_signal(signal.SIGCONT)
    sleeper.terminate()
    assert sleeper.wait() == 0
    scripted.signal("heir", "go")
    assert scripted.said(job) == ["heir"]


def test_sigterm_lets_the_running_task_finish(scripted):
    worker = scripted.worker("leaver", held=True)
    job = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("leaver")
    worker.terminate()
    wait_for(lambda: scripted.model not in {worker.model for worker in scripted.ready()})
    scripted.signal("leaver", "go")
    assert scripted.said(job) == ["leaver"]
    assert worker.wait() == 0


def test_a_flushed_broker_loses_nothing(farm, scripted, recording):
    scripted.worker("only", held=True)
    # Its slot then looks free, while it takes no message.
    cancelled = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("only")
    farm.client.cancel(cancelled)
    job = scripted.submit(recording)
    with redis.Redis.from_url(farm.settings.broker_url) as broker:
        wait_for(lambda: broker.llen(f"transcribe.{scripted.model}.cpu"))
        broker.flushall()
    scripted.signal("only", "go")
    assert scripted.said(job) == ["only"] * CHUNKS


def test_a_chunk_that_always_crashes_ends_its_job(farm, scripted):
    scripted.worker("faulty")
    scripted.signal("faulty", "crash")
    job = farm.client.wait(scripted.submit(SAMPLE_PATH))
    assert job.error.code == "chunk_failed"
    assert [task.failures for task in scripted.tasks(job.id)] == [failures.MAX_FAILURES]


def test_cancelling_keeps_what_was_done_and_sends_a_webhook(farm, scripted, recording, web):
    scripted.worker("slow", held=True)
    job = scripted.submit(recording, webhook_url=web.url)
    scripted.wait_until_busy("slow")
    assert farm.http.get(f"/v1/jobs/{job}/transcript").json()["code"] == "not_ready"
    assert farm.client.cancel(job).status == farm.client.cancel(job).status == "cancelled"
    scripted.signal("slow", "go")
    assert json.loads(wait_for(lambda: web.posts)[0][1])["type"] == "job.cancelled"
    assert scripted.said(scripted.submit(SAMPLE_PATH)) == ["slow"]
    assert {task.state for task in scripted.tasks(job)} == {"cancelled"}
    assert farm.client.transcript(job, partial=True).segments == []


def test_a_partial_transcript_ends_where_the_work_does(farm, scripted, recording):
    scripted.worker("first", held=True)
    job = scripted.submit(recording)
    scripted.wait_until_busy("first")
    scripted.worker("second", held=True)
    scripted.wait_until_busy("second")
    scripted.signal("first", "go")
    wait_for(lambda: farm.client.job(job).progress > 0.5)
    partial = farm.client.transcript(job, partial=True)
    assert media.plain_words(partial.text) == ["first"] * 8
    assert partial.duration < farm.client.job(job).duration - 30
    assert [warning.code for warning in partial.warnings] == ["partial"]
    scripted.signal("second", "go")
    assert scripted.said(job) == ["first"] * 8 + ["second"] * 2


def test_deleting_a_running_job_leaves_no_object(farm, scripted):
    scripted.worker("slow", held=True)
    job = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("slow")
    farm.client.delete(job)
    scripted.signal("slow", "go")
    scripted.said(scripted.submit(SAMPLE_PATH))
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


def test_a_worker_exits_when_its_engine_hangs_and_another_takes_the_task(
    farm, scripted, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setitem(farm.env, "STENOFARM_TASK_TIMEOUT_SECONDS", "1")
        hung = scripted.worker("hung", held=True, on="nvidia")
    job = scripted.submit(SAMPLE_PATH)
    assert hung.wait() == EXIT_BROKEN
    assert "made no progress" in scripted.tasks(job)[0].last_error
    scripted.worker("heir")
    assert scripted.said(job) == ["heir"]
