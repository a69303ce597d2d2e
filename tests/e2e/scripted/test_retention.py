"""Each tenant's retention of audio and transcripts. The farm's own is 30 days."""

import pytest

from stenofarm.models import retention
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for
from tests.support.operator import operate


def ended_jobs(tenant, echo, count):
    submitted = [tenant.client.submit(SAMPLE_PATH, model=echo.model).id for _ in range(count)]
    return [tenant.client.wait(job).id for job in submitted]


def age(farm, days_by_job):
    """Move the jobs' ends back, in one statement so that the dispatcher sees all or none."""
    farm.sql(
        """UPDATE jobs SET ended_at = now() - days * interval '1 day'
        FROM unnest(CAST(:ids AS text[]), CAST(:days AS int[])) AS aged (job, days)
        WHERE id = job""",
        ids=list(days_by_job),
        days=list(days_by_job.values()),
    )


def test_audio_and_transcripts_expire_separately_and_for_each_tenant(farm, echo):
    brief, archive, capped = farm.tenant(), farm.tenant(), farm.tenant()
    brief.http.put("/v1/retention", json={"audio_days": 2, "transcript_days": 10})
    operate(farm, "tenants", "retention", archive.name, "--transcript-days=forever")
    # A limit that comes later overrides what the tenant chose.
    assert capped.http.put("/v1/retention", json={"audio_days": 20}).is_success
    operate(farm, "tenants", "retention", capped.name, "--audio-days=5")
    young, silent, gone = ended_jobs(brief, echo, 3)
    (kept,), (cut,) = ended_jobs(archive, echo, 1), ended_jobs(capped, echo, 1)
    age(farm, {young: 1, silent: 3, gone: 11, kept: 400, cut: 6})

    wait_for(lambda: not farm.objects(f"jobs/{gone}/"))
    wait_for(lambda: not any(farm.objects(f"jobs/{job}/audio/") for job in (silent, cut)))
    for tenant, job in ((brief, silent), (capped, cut)):
        assert tenant.http.get(f"/v1/jobs/{job}/audio").json()["code"] == "audio_erased"
        assert "echo" in tenant.client.transcript(job).text.lower()
    for tenant, job in ((brief, young), (archive, kept)):
        assert tenant.http.get(f"/v1/jobs/{job}/audio").content == SAMPLE_PATH.read_bytes()
    log = brief.http.get("/v1/audit").json()["events"]
    erased = {(each["action"], each["job_id"]) for each in log if each["actor"] == "retention"}
    assert erased - {("audio.deleted", gone)} == {("audio.deleted", silent), ("job.deleted", gone)}
    assert (log[-1]["action"], log[-1]["detail"]) == (
        "retention.changed",
        "audio_days=2 transcript_days=10",
    )


def test_a_tenant_may_shorten_the_operators_periods_but_not_lengthen_them(farm):
    tenant = farm.tenant()

    def periods(**change):
        reply = tenant.http.put("/v1/retention", json=change).json()
        assert reply == tenant.http.get("/v1/retention").json()
        return list(reply.values())

    assert periods() == [None, 30, None, 30]
    operate(farm, "tenants", "retention", tenant.name, "--audio-days=7", "--transcript-days=365")
    assert periods(transcript_days=90) == [7, 90, 7, 365]
    refusal = tenant.http.put("/v1/retention", json={"audio_days": 1, "transcript_days": 366})
    assert (refusal.status_code, "at most 365" in refusal.text) == (422, True)
    assert f"{tenant.name}\t0.0\t0" + "\tdefault" * 3 + "\t7\t365 (tenant: 90)\n" in (
        operate(farm, "tenants", "list").stdout
    )
    assert periods(audio_days=0.5) == [0.5, 90, 7, 365]
    assert periods(audio_days=None) == [7, 90, 7, 365]
    operate(farm, "tenants", "retention", tenant.name, "--reset")
    assert periods() == [None, 30, None, 30]

    settings = farm.settings.model_copy(update={"audio_retention_days": 3})
    with farm.inside.database.transaction() as session:
        assert retention.effective(session, tenant.name, settings).audio_days == 3


@pytest.mark.parametrize("days", [0, -1, True, "week", 36501])
def test_a_period_that_may_be_a_mistake_is_refused(farm, days):
    tenant = farm.tenant()
    assert tenant.http.put("/v1/retention", json={"audio_days": days}).status_code == 422
    assert operate(farm, "tenants", "retention", tenant.name, f"--audio-days={days}").exit_code == 2
