"""Chunks that kill workers, `retry`, and stages that run again."""

import zlib

import pytest

from stenofarm.models import chunks, failures, jobs
from stenofarm.models.tables import Task
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for
from tests.support.scripted.workers import CHUNKS


def test_a_poison_chunk_ends_as_a_failure_and_takes_no_neighbour_with_it(farm, scripted):
    worker = scripted.worker("0", held=True, slots=2)
    poison, innocent = scripted.submit(SAMPLE_PATH, prompt="poison"), scripted.submit(SAMPLE_PATH)
    wait_for(lambda: len(list((scripted.folder / "0").glob("started-*"))) == 2)
    # As if they had met in two crashes already.
    both, before = [poison, innocent], failures.ISOLATE_AFTER_FAILURES - 1
    farm.sql("UPDATE tasks SET failures = :n WHERE job_id = ANY(:jobs)", n=before, jobs=both)
    scripted.signal("0", "go")
    worker.wait()
    for name in ("1", "2"):
        farm.sql("UPDATE tasks SET not_before = now() WHERE job_id = ANY(:jobs)", jobs=both)
        worker = scripted.worker(name, held=True, slots=2)
        scripted.wait_until_busy(name)
        wait_for(lambda: "ready" not in {scripted.tasks(job)[0].state for job in both})
        scripted.signal(name, "go")
        worker.wait()
    assert farm.client.wait(poison).error.code == "chunk_failed"
    assert scripted.tasks(poison)[0].failures == failures.MAX_FAILURES
    scripted.worker("last")
    assert len(scripted.said(innocent)) == 1
    assert scripted.tasks(innocent)[0].failures == failures.ISOLATE_AFTER_FAILURES


def test_retry_redoes_only_what_failed_and_counts_the_audio_once(farm, scripted, recording):
    before = farm.http.get("/v1/usage").json()["audio_seconds"]
    scripted.worker("first", held=True)
    job = scripted.submit(recording)
    scripted.wait_until_busy("first")
    faulty = scripted.worker("faulty", held=True)
    scripted.wait_until_busy("faulty")
    # Its first chunk then fails for good, and the other gets a task of its own.
    last = scripted.tasks(job)[1].id
    farm.sql("UPDATE tasks SET failures = :n WHERE id = :id", n=failures.MAX_FAILURES - 1, id=last)
    scripted.signal("faulty", "crash")
    faulty.terminate()
    wait_for(lambda: len([w for w in scripted.ready() if w.model == scripted.model]) == 1)
    scripted.signal("faulty", "go")
    scripted.signal("first", "go")
    assert farm.client.wait(job).error.code == "chunk_failed"
    kept = [task.result_key for task in scripted.tasks(job)]
    assert [bool(key) for key in kept] == [True, False, True]

    assert farm.http.post(f"/v1/jobs/{job}/retry").status_code == 202
    assert scripted.said(job) == ["first"] * CHUNKS
    assert [task.result_key for task in scripted.tasks(job)][::2] == kept[::2]
    used = farm.http.get("/v1/usage").json()["audio_seconds"] - before
    assert used == pytest.approx(farm.client.job(job).duration, abs=0.002)


@pytest.mark.parametrize("shift", [0, 512])
def test_prepare_run_again_keeps_what_it_agrees_with(farm, scripted, recording, shift):
    scripted.worker("only", held=True)
    job = scripted.submit(recording)
    wait_for(lambda: farm.client.job(job).duration)
    first, second = scripted.tasks(job)
    farm.client.cancel(job)
    # As if another release had ended a chunk later, and had been stopped just before its end.
    farm.sql(
        """UPDATE tasks SET payload = jsonb_set(payload, '{spans,0}', jsonb_build_array(
        (payload #>> '{spans,0,0}')::int + :shift, (payload #>> '{spans,0,1}')::int + :shift))
        WHERE id = :id""",
        shift=shift,
        id=second.id,
    )
    farm.sql("UPDATE tasks SET state = 'failed' WHERE job_id = :job AND kind = 'prepare'", job=job)
    farm.sql("UPDATE jobs SET length = NULL WHERE id = :job", job=job)
    farm.http.post(f"/v1/jobs/{job}/retry")
    scripted.signal("only", "go")
    assert scripted.said(job) == ["only"] * CHUNKS
    after = scripted.tasks(job)
    assert [task.payload["spans"] for task in after] == [
        t.payload["spans"] for t in (first, second)
    ]
    assert (after[0].id == first.id, after[1].id == second.id) == (True, shift == 0)


def lose(farm, job, *folders):
    for folder in folders:
        assert farm.objects(f"jobs/{job}/{folder}")
        farm.inside.storage.delete_under(f"jobs/{job}/{folder}")


def test_a_cancelled_jobs_decoded_audio_expires_and_retry_decodes_it_again(
    farm, scripted, recording
):
    first = scripted.worker("first", held=True)
    job = scripted.submit(recording)
    scripted.wait_until_busy("first")
    wait_for(lambda: farm.client.job(job).duration)
    first.terminate()
    wait_for(lambda: scripted.model not in [worker.model for worker in scripted.ready()])
    scripted.signal("first", "go")
    first.wait()
    farm.client.cancel(job)
    assert len(farm.objects(f"jobs/{job}/chunks/")) == 2
    farm.sql("UPDATE tasks SET not_before = now() WHERE job_id = :job", job=job)
    wait_for(lambda: not farm.objects(f"jobs/{job}/chunks/"))

    scripted.worker("second")
    assert farm.http.post(f"/v1/jobs/{job}/retry").status_code == 202
    assert scripted.said(job) == ["first"] * chunks.PER_TASK + ["second"] * (
        CHUNKS - chunks.PER_TASK
    )


def test_retry_restores_the_very_audio_of_a_task_that_was_split(farm, scripted, recording):
    job = scripted.submit(recording)
    wait_for(lambda: farm.client.job(job).duration)
    farm.client.cancel(job)
    with farm.inside.database.transaction() as session:
        first = session.get_one(Task, scripted.tasks(job)[0].id)
        chunks.split(session, jobs.find(session, job), first)

    def decoded():
        keys = farm.objects(f"jobs/{job}/chunks/")
        return {key: zlib.crc32(farm.inside.storage.get(key)) for key in keys}

    before = decoded()
    lose(farm, job, "chunks/")
    assert farm.http.post(f"/v1/jobs/{job}/retry").status_code == 202
    wait_for(lambda: scripted.tasks(job, "prepare")[0].state == "done")
    assert decoded() == before
    farm.client.delete(job)


@pytest.mark.parametrize("also", [[], ["results/000008"], ["results/"]])
def test_retry_builds_a_lost_transcript_again(farm, echo, recording, also):
    job = echo.submit(recording)
    transcript, used = farm.client.result(job), farm.client.usage()
    before = {task.result_key for task in echo.tasks(job)}
    wait_for(lambda: not farm.objects(f"jobs/{job}/chunks/"))
    assert farm.http.post(f"/v1/jobs/{job}/retry").json()["code"] == "job_ended"
    lose(farm, job, "transcripts/", *also)
    kept = before.intersection(farm.objects(f"jobs/{job}/"))
    assert farm.http.get(f"/v1/jobs/{job}/transcript").json()["code"] == "transcript_lost"

    assert farm.http.post(f"/v1/jobs/{job}/retry").status_code == 202
    assert farm.client.result(job) == transcript
    assert before & {task.result_key for task in echo.tasks(job)} == kept
    assert farm.client.usage() == used


def test_retry_says_so_if_the_recording_is_lost_too(farm, echo):
    job = farm.client.wait(echo.submit(SAMPLE_PATH)).id
    wait_for(lambda: not farm.objects(f"jobs/{job}/chunks/"))
    lose(farm, job, "")
    assert farm.http.post(f"/v1/jobs/{job}/retry").json()["code"] == "recording_lost"
    assert farm.client.job(job).status == "completed"
