"""A job, its listing and its webhook carry the transcript's warnings."""

import json

from stenofarm.models import jobs, pipeline
from stenofarm.models.jobs import mark_deleted
from stenofarm.models.views import job_view
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.transcript.types import Notice
from tests.support.farm import wait_for
from tests.support.sdks import openai_client

UNSPOKEN_SCRIPT = "Nobody reads these particular sentences aloud."


def test_the_job_its_listing_and_its_webhook_have_them(farm, echo, web):
    job = echo.submit(SAMPLE_PATH, script=UNSPOKEN_SCRIPT, webhook_url=f"{web.url}/hook")
    farm.client.wait(job)
    expected = farm.http.get(f"/v1/jobs/{job}/transcript").json()["warnings"]
    assert "script_mismatch" in [each["code"] for each in expected]
    listed = {each["id"]: each for each in farm.http.get("/v1/jobs").json()["jobs"]}
    assert farm.http.get(f"/v1/jobs/{job}").json()["warnings"] == expected
    assert listed[job]["warnings"] == expected
    assert json.loads(wait_for(lambda: web.posts)[0][1])["data"]["warnings"] == expected


def test_openais_responses_and_streams_have_them(farm, echo):
    create = openai_client(farm, farm.settings.api_key).audio.transcriptions.create
    ask = {"file": SAMPLE_PATH, "model": echo.model, "extra_body": {"script": UNSPOKEN_SCRIPT}}
    *_, done = create(**ask, stream=True)
    for answer in (create(**ask), done):
        assert "script_mismatch" in [each["code"] for each in answer.warnings]


def test_a_retry_replaces_them_and_deletion_drops_them_at_once(farm, echo):
    job_id = farm.client.wait(echo.submit(SAMPLE_PATH)).id

    def codes():
        return [each.code for each in job_view(job).warnings]

    with farm.inside.database.transaction() as session:
        job = jobs.find(session, job_id, lock=True)
        job.speakers_error = "No worker."
        warnings = [Notice(code="first", message="A\0"), *job_view(job).warnings]
        jobs.complete(session, job, job.transcript_key, warnings)
        assert codes()[0] == "first"
        assert codes().count("diarization_failed") == 1
        pipeline.retry_job(session, job, set(farm.objects(f"jobs/{job_id}/")))
        assert codes()[0] == "first"
        assert "diarization_failed" not in codes()
        jobs.complete(session, job, job.transcript_key, [Notice(code="second", message="B")])
        assert codes() == ["second"]
        mark_deleted(session, job)
        assert (job.warnings, job.media) == ([], None)
