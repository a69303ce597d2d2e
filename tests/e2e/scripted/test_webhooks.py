"""The delivery log, redelivery, rotation, and receivers that misbehave."""

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from stenofarm.models import tenants
from stenofarm.models.stages import STAGES
from tests.support.farm import wait_for


def ended_job(tenant, web, path="/hook"):
    """Its recording is missing, so it fails at once."""
    body = {"audio_url": f"{web.url}/absent", "webhook_url": web.url + path}
    return tenant.http.post("/v1/jobs", json=body).json()["id"]


def ended_event(tenant, job):
    def look():
        events = tenant.http.get(f"/v1/jobs/{job}/webhooks").json()["events"]
        return events and events[-1]["next_attempt_at"] is None and events[-1]

    return wait_for(look)


def test_the_log_shows_each_attempt_and_a_redelivery_keeps_the_id(farm, web):
    tenant, web.refusals = farm.tenant(), 4
    job = ended_job(tenant, web)
    event = ended_event(tenant, job)
    assert (event["type"], event["delivered_at"]) == ("job.failed", None)
    assert [attempt["status_code"] for attempt in event["attempts"]] == [500] * 3

    assert tenant.http.post(f"/v1/jobs/{job}/webhooks/{event['id']}/redeliver").status_code == 202
    event = ended_event(tenant, job)
    assert [attempt["status_code"] for attempt in event["attempts"]] == [500] * 4 + [204]
    assert event["delivered_at"]
    assert {headers["webhook-id"] for headers, _ in web.posts} == {event["id"]}


def test_both_secrets_sign_during_the_overlap_and_an_old_setting_brings_none_back(farm, web):
    tenant = farm.tenant()
    second = tenant.http.post("/v1/webhook-secret/rotate").json()["secret"]
    ended_event(tenant, ended_job(tenant, web))
    headers, body = web.posts[-1]
    assert Webhook(tenant.secret).verify(body, headers) == Webhook(second).verify(body, headers)

    rotated = tenant.http.post("/v1/webhook-secret/rotate", json={"overlap_seconds": 0})
    with farm.inside.database.transaction() as session:
        tenants.ensure_tenant(session, tenant.name, tenant.secret)
    ended_event(tenant, ended_job(tenant, web))
    headers, body = web.posts[-1]
    assert Webhook(rotated.json()["secret"]).verify(body, headers)["type"] == "job.failed"
    for old in (tenant.secret, second):
        with pytest.raises(WebhookVerificationError):
            Webhook(old).verify(body, headers)


def test_a_receiver_that_hangs_delays_no_other(farm, web):
    tenant, hanging = farm.tenant(), []
    web.handlers["/slow"] = lambda request: (hanging.append(request), web.closed.wait())
    slow = [ended_job(tenant, web, "/slow") for _ in range(STAGES["deliver"].slots + 1)]
    tenant.client.wait(slow[-1])
    wait_for(lambda: len(hanging) >= STAGES["deliver"].slots // 2)
    assert ended_event(tenant, ended_job(tenant, web))["delivered_at"]
    running = "SELECT count(*) FROM tasks WHERE job_id = ANY(:jobs) AND state = 'running'"
    assert 0 < farm.sql(running, jobs=slow)[0][0] <= STAGES["deliver"].slots // 2
    farm.sql("DELETE FROM jobs WHERE tenant = :name", name=tenant.name)


def test_a_retried_job_ends_with_a_new_event_and_still_delivers_the_old(farm, echo, web, sample):
    tenant = farm.tenant()
    web.handlers["/hook"] = lambda _: web.closed.wait()
    body = {"audio_url": f"{web.url}/late", "webhook_url": f"{web.url}/hook"}
    job = tenant.http.post("/v1/jobs", json={**body, "model": echo.model}).json()["id"]
    assert tenant.client.wait(job).error.code == "fetch_failed"
    web.pages["/late"] = sample
    assert tenant.http.post(f"/v1/jobs/{job}/retry").json()["error"] is None
    assert tenant.client.wait(job).status == "completed"
    events = tenant.http.get(f"/v1/jobs/{job}/webhooks").json()["events"]
    assert [event["type"] for event in events] == ["job.failed", "job.completed"]
    assert all(event["next_attempt_at"] for event in events)
    assert tenant.http.post(f"/v1/jobs/{job}/retry").json()["code"] == "job_ended"
