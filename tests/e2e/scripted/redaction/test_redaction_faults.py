"""Whatever goes wrong with a redacted job, nothing plain is served, and none of it stays."""

from contextlib import ExitStack
from datetime import timedelta

import pytest

from stenofarm.models import failures
from tests.e2e.scripted.redaction.checks import check_only_masked_copies_are_left, submit
from tests.support import planted
from tests.support.holds import finish_cleanup, make_due
from tests.support.planted import NUMBER

STAGES = ("prepare", "transcribe", "reduce", "redact", "erase")


def held_at(stage, holds, tenant, scripted, **options):
    holds.before(tenant, stage)
    job = submit(tenant, scripted, **options)
    holds.wait_until_parked(job, stage)
    return job


def ended(tenant, job):
    return tenant.http.get(f"/v1/jobs/{job}?wait=180").json()


def refusals(tenant, job):
    """Return the error codes for the transcript, what is done of it, and the audio."""
    parts = ("transcript", "transcript?partial=true", "audio")
    return [tenant.http.get(f"/v1/jobs/{job}/{part}").json()["code"] for part in parts]


def test_a_failed_redaction_fails_the_job_which_can_be_retried(farm, holds, caller, tenant):
    job, storage = held_at("redact", holds, tenant, caller), farm.inside.storage
    (key,) = farm.objects(f"jobs/{job}/results/")
    results = storage.get(key)
    storage.put(key, results[:-1])
    last_attempt = "UPDATE tasks SET failures = :n WHERE job_id = :job AND kind = 'redact'"
    farm.sql(last_attempt, n=failures.MAX_FAILURES - 1, job=job)
    holds.release(tenant, "redact")
    assert ended(tenant, job)["error"]["code"] == "redact_failed"
    assert refusals(tenant, job) == ["no_transcript", "no_transcript", "not_ready"]
    assert tenant.http.get(f"/v2/transcript/{job}").json()["text"] is None

    storage.put(key, results)
    tenant.client.retry(job)
    check_only_masked_copies_are_left(farm, tenant, job)
    finish_cleanup(farm, tenant)
    check_only_masked_copies_are_left(farm, tenant, job)


def test_a_failed_jobs_remains_are_erased_after_an_hour(farm, holds, caller, tenant, web):
    job = held_at("redact", holds, tenant, caller, hotwords=[NUMBER], webhook_url=web.url)
    farm.inside.storage.put(farm.objects(f"jobs/{job}/audio/")[0], b"no longer a recording")
    holds.release(tenant, "redact")
    assert ended(tenant, job)["status"] == "failed"
    assert planted.search_objects(farm, farm.objects(f"jobs/{job}/"))
    delay = (
        "SELECT min(not_before - ended_at) FROM tasks JOIN jobs ON jobs.id = job_id "
        "WHERE job_id = :job AND kind = 'cleanup'"
    )
    assert farm.sql(delay, job=job) == [(timedelta(hours=1),)]

    finish_cleanup(farm, tenant)
    assert farm.objects(f"jobs/{job}/") == []
    assert [row for row in planted.search_rows(farm) if job in row] == []
    assert refusals(tenant, job) == ["no_transcript", "no_transcript", "audio_erased"]
    assert tenant.http.post(f"/v1/jobs/{job}/retry").json()["code"] == "audio_erased"


@pytest.mark.parametrize("stage", STAGES[:-1])
def test_a_cancelled_job_serves_nothing_and_is_erased(farm, holds, caller, tenant, stage):
    job = held_at(stage, holds, tenant, caller)
    assert refusals(tenant, job) == ["not_ready"] * 3
    assert tenant.client.cancel(job).status == "cancelled"
    assert refusals(tenant, job) == ["no_transcript", "no_transcript", "not_ready"]
    finish_cleanup(farm, tenant)
    assert farm.objects(f"jobs/{job}/") == []
    assert tenant.client.job(job).audio_state == "erased"


def test_a_job_that_is_erasing_its_original_cannot_be_cancelled(farm, holds, caller, tenant):
    job = held_at("erase", holds, tenant, caller)
    assert tenant.http.post(f"/v1/jobs/{job}/cancel").json()["code"] == "job_ended"
    holds.release(tenant, "erase")
    check_only_masked_copies_are_left(farm, tenant, job)


@pytest.mark.parametrize("stage", STAGES)
def test_a_deleted_job_is_erased_at_once(farm, holds, caller, tenant, stage):
    job = held_at(stage, holds, tenant, caller, hotwords=[NUMBER])
    tenant.client.delete(job)
    assert farm.objects(f"jobs/{job}/") == []
    assert [row for row in planted.search_rows(farm) if job in row] == []


def test_workers_that_are_killed_in_redact_and_in_erase_leave_nothing(farm, holds, caller):
    workers = [farm.child(f"--stage {name}") for name in ("prepare", "reduce")]
    tenants = {stage: farm.tenant() for stage in ("redact", "erase")}
    jobs = {stage: held_at(stage, holds, tenant, caller) for stage, tenant in tenants.items()}
    with ExitStack() as stalls:
        for stage, tenant in tenants.items():
            holds.before_commit(tenant, stage)
            stalls.callback(holds.release, tenant, stage)
            make_due(farm, tenant, stage)
        holds.wait_until_stalled(2)
        for worker in workers:
            worker.kill()
    for stage, tenant in tenants.items():
        check_only_masked_copies_are_left(farm, tenant, jobs[stage])
        assert [task.failures for task in caller.tasks(jobs[stage], stage)] == [1]


def test_what_a_late_worker_writes_is_swept(farm, caller, tenant):
    job = tenant.client.wait(submit(tenant, caller)).id
    for key in ("results/late.json", "transcripts/late.json", "chunks/late.pcm", "audio/late"):
        farm.inside.storage.put(f"jobs/{job}/{key}", NUMBER.encode())
    finish_cleanup(farm, tenant)
    check_only_masked_copies_are_left(farm, tenant, job)


def test_a_foreign_recording_fails_and_a_foreign_passage_is_masked(scripted, tenant, recording):
    scripted.worker("polyglot")
    german = f"de Meine Karte ist {NUMBER} danke."
    scripted.say("polyglot", german)
    job = submit(tenant, scripted)
    assert ended(tenant, job)["error"]["code"] == "redaction_language"
    assert refusals(tenant, job) == ["no_transcript", "no_transcript", "not_ready"]

    # German comes first, so that chunks which are decoded again still have some.
    scripted.say("polyglot", german, *["en Good morning to all of you, and welcome."] * 7)
    transcript = tenant.client.result(submit(tenant, scripted, recording, keep_audio=False))
    assert {segment.text.split()[0] for segment in transcript.segments} == {"Good", "[REDACTED]"}
    assert "foreign_speech_masked" in [warning.code for warning in transcript.warnings]
    finish_cleanup(scripted.farm, tenant)
