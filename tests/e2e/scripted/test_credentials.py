"""Credentials in URLs and headers reach their host, and nobody and nothing else."""

import base64
import json
from uuid import uuid4

from stenofarm.models.tables import Base
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.buckets import start_batch
from tests.support.farm import wait_for


def in_database(farm, secret):
    holds = "SELECT 1 FROM {} AS row WHERE position(:secret IN CAST(row AS text)) > 0"
    return [name for name in Base.metadata.tables if farm.sql(holds.format(name), secret=secret)]


def in_store(farm, job, secret):
    storage = farm.inside.storage
    return [key for key in farm.objects(f"jobs/{job}/") if secret.encode() in storage.get(key)]


def signed_in(url, secret):
    return url.replace("//", f"//me:{secret}@")


def basic(secret):
    return "Basic " + base64.b64encode(f"me:{secret}".encode()).decode()


def a_day_passes(farm, job):
    open_ones = "job_id = :job AND kind = 'cleanup' AND state NOT IN ('done', 'cancelled')"
    wait_for(
        lambda: farm.sql(
            f"UPDATE tasks SET not_before = now() WHERE parked AND {open_ones} RETURNING id",
            job=job,
        )
    )
    wait_for(lambda: not farm.sql(f"SELECT 1 FROM tasks WHERE {open_ones}", job=job))


def guard(web, path, secret):
    def answer(request):
        is_known = request.headers["Authorization"] == basic(secret)
        is_known = is_known and request.headers["X-Token"] == secret
        request.answer(*((200, SAMPLE_PATH.read_bytes()) if is_known else (403,)))

    web.handlers[path] = answer


def test_they_are_used_but_never_shown_and_go_when_they_have_served(farm, echo, web):
    source, hook = uuid4().hex, uuid4().hex
    guard(web, path := f"/a.wav?n=1&X-Amz-Signature={source}", source)
    job = echo.submit(
        signed_in(web.url + path, source),
        audio_headers={"X-Token": source},
        webhook_url=signed_in(f"{web.url}/hook", hook),
    )
    assert echo.said(job) == ["echo"]
    headers, body = wait_for(lambda: web.posts)[0]
    assert headers["Authorization"] == basic(hook)
    for shown in (farm.http.get(f"/v1/jobs/{job}").json(), json.loads(body)["data"]):
        assert shown["audio_url"] == signed_in(f"{web.url}/a.wav?n=1&X-Amz-Signature=***", "***")
        assert shown["webhook_url"] == signed_in(f"{web.url}/hook", "***")
    assert in_database(farm, source) == in_database(farm, hook) == in_store(farm, job, source) == []
    assert in_database(farm, job)

    again = f"/v1/jobs/{job}/webhooks/{headers['webhook-id']}/redeliver"
    farm.http.post(again).raise_for_status()
    assert wait_for(lambda: web.posts[1:])[0][0]["Authorization"] == basic(hook)
    assert in_store(farm, job, hook)
    wait_for(lambda: {task.state for task in echo.tasks(job, "deliver")} == {"done"})
    a_day_passes(farm, job)
    assert in_store(farm, job, hook) == []
    assert farm.http.post(again).json()["code"] == "credentials_erased"


def test_a_batchs_webhook_is_redelivered_only_until_they_are_erased(farm, echo, web, bucket):
    secret = uuid4().hex
    bucket.put({"in/a.wav": SAMPLE_PATH.read_bytes()})
    batch = start_batch(
        farm.http,
        source=f"{bucket.url}/in",
        output=f"{bucket.url}/out",
        options={"model": echo.model},
        webhook_url=signed_in(f"{web.url}/hook", secret),
    )["id"]
    headers, _ = wait_for(lambda: web.posts)[0]
    again = f"/v1/batches/{batch}/webhooks/{headers['webhook-id']}/redeliver"
    assert farm.http.post(again).status_code == 202
    assert wait_for(lambda: web.posts[1:])[0][0]["Authorization"] == basic(secret)
    wait_for(lambda: {task.state for task in echo.tasks(batch, "deliver")} == {"done"})
    a_day_passes(farm, batch)
    assert in_store(farm, batch, secret) == []
    refused = farm.http.post(again)
    assert (refused.status_code, refused.json().get("code")) == (409, "credentials_erased")
    assert "Submit the batch again" in refused.json()["detail"]


def test_a_failed_fetch_keeps_them_for_a_day_and_only_in_the_store(farm, echo, web):
    secret = uuid4().hex
    url, headers = signed_in(f"{web.url}/a.wav", secret), {"X-Token": secret}
    soon, late = (farm.client.wait(echo.submit(url, audio_headers=headers)) for _ in range(2))
    assert soon.error.code == late.error.code == "fetch_failed"
    assert in_database(farm, secret) == []

    guard(web, "/a.wav", secret)
    farm.http.post(f"/v1/jobs/{soon.id}/retry").raise_for_status()
    assert echo.said(soon.id) == ["echo"]
    a_day_passes(farm, late.id)
    assert farm.objects(f"jobs/{late.id}/") == []
    assert farm.http.post(f"/v1/jobs/{late.id}/retry").json()["code"] == "credentials_erased"


def test_assemblyais_webhook_header_is_sent_and_not_kept_in_the_row(farm, echo, web):
    secret = uuid4().hex
    web.pages[f"/a.wav?token={secret}"] = SAMPLE_PATH.read_bytes()
    asked = {
        "audio_url": f"{web.url}/a.wav?token={secret}",
        "speech_model": echo.model,
        "webhook_url": f"{web.url}/hook?token={secret}",
        "webhook_auth_header_name": "X-Token",
        "webhook_auth_header_value": secret,
    }
    answer = farm.http.post("/v2/transcript", json=asked).raise_for_status()
    assert wait_for(lambda: web.posts)[0][0]["X-Token"] == secret
    assert answer.json()["webhook_auth"] is True
    assert secret not in answer.text + farm.http.get("/v2/transcript").text
    assert in_database(farm, secret) == []


def test_a_repeated_request_leaves_no_second_copy(farm, scripted, web):
    secret, key = uuid4().hex, {"Idempotency-Key": uuid4().hex}
    before = set(farm.objects())
    fields = {"model": scripted.model, "webhook_url": signed_in(web.url, secret)}
    (job,) = {
        farm.upload(SAMPLE_PATH.read_bytes(), headers=key, **fields).json()["id"] for _ in range(2)
    }
    assert [key.split("/")[1] for key in set(farm.objects()) - before if "webhook" in key] == [job]
    farm.client.delete(job)


def failed_before_the_upgrade(farm, echo, web, secret):
    """Make a job whose rows hold its credentials, as they did before migration 0007."""
    job = farm.client.wait(echo.submit(f"{web.url}/a.wav")).id
    guard(web, "/a.wav", secret)
    urls = {name: signed_in(f"{web.url}/{name}", secret) for name in ("a.wav", "hook")}
    as_then = "UPDATE jobs SET audio_url = :audio, webhook_url = :hook WHERE id = :job"
    farm.sql(as_then, job=job, audio=urls["a.wav"], hook=urls["hook"])
    as_then = "UPDATE tasks SET payload = :payload WHERE job_id = :job AND kind = 'prepare'"
    farm.sql(as_then, job=job, payload=json.dumps({"headers": {"X-Token": secret}}))
    return job


def test_a_job_with_its_credentials_in_its_rows_still_runs(farm, echo, web):
    secret = uuid4().hex
    job = failed_before_the_upgrade(farm, echo, web, secret)
    assert secret not in farm.http.post(f"/v1/jobs/{job}/retry").raise_for_status().text
    assert echo.said(job) == ["echo"]
    headers, body = wait_for(lambda: web.posts)[0]
    assert headers["Authorization"] == basic(secret)
    assert secret not in body.decode()
    wait_for(lambda: not in_database(farm, secret))

    again = f"/v1/jobs/{job}/webhooks/{headers['webhook-id']}/redeliver"
    farm.http.post(again).raise_for_status()
    assert wait_for(lambda: web.posts[1:])[0][0]["Authorization"] == basic(secret)


def test_those_in_a_failed_jobs_rows_go_after_a_day(farm, echo, web):
    secret = uuid4().hex
    job = failed_before_the_upgrade(farm, echo, web, secret)
    a_day_passes(farm, job)
    assert in_database(farm, secret) == []
    assert farm.http.post(f"/v1/jobs/{job}/retry").json()["code"] == "credentials_erased"
