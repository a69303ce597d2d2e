"""Chunks that the reducer requeues for their language."""

import pytest

from stenofarm.models import failures
from tests.support.farm import wait_for
from tests.support.scripted.workers import CHUNKS


@pytest.fixture
def job(scripted, recording):
    """Both of its tasks have been requeued, and the worker is held at one."""
    scripted.worker("only")
    job = scripted.submit(recording, prompt="outlier")
    wait_for((scripted.folder / "only" / "reviewing").exists)
    return job


def languages(transcript):
    return [segment.language for segment in transcript.segments]


def test_language_consensus_goes_on_after_cancel_and_retry(farm, scripted, job):
    before = farm.http.get("/v1/usage").json()["audio_seconds"]
    farm.client.cancel(job)
    scripted.signal("only", "review")
    farm.client.retry(job)
    transcript = farm.client.result(job)
    assert languages(transcript) == ["en"] * CHUNKS
    assert transcript.language_probabilities == {"en": pytest.approx((CHUNKS - 2 * 0.6) / CHUNKS)}
    used = farm.http.get("/v1/usage").json()["audio_seconds"] - before
    assert used == pytest.approx(transcript.duration, abs=0.002)


def test_the_first_results_stand_if_the_second_decoding_keeps_crashing(farm, scripted, job):
    nearly = failures.MAX_FAILURES - 1
    farm.sql("UPDATE tasks SET failures = :n WHERE job_id = :job", n=nearly, job=job)
    scripted.signal("only", "crash")
    scripted.signal("only", "review")
    assert languages(farm.client.result(job)) == ["cy", *["en"] * 7, "cy", "en"]
