"""What keeps tenants apart: keys, fair shares and limits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stenofarm.models.tables import new_id
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.timebase import to_seconds
from tests.support import media
from tests.support.buckets import UserBucket, start_batch
from tests.support.farm import run, wait_for
from tests.support.load.rows import multiply
from tests.support.scripted.workers import CUT_AHEAD

PUBLIC = {"/healthz", "/readyz", "/metrics"}


def submit(tenant, headers=None, **fields):
    files = {"file": ("talk.wav", SAMPLE_PATH.read_bytes())}
    return tenant.http.post("/v1/jobs", data=fields, files=files, headers=headers)


def test_no_route_shows_or_changes_another_tenants_things(farm, echo, web):
    owner, stranger = farm.tenant(), farm.tenant()
    key = {"Idempotency-Key": "shared"}
    job = submit(owner, key, model=echo.model, webhook_url=web.url).json()["id"]
    wait_for(lambda: web.posts)
    log = f"/v1/jobs/{job}/webhooks"
    wait_for(lambda: owner.http.get(log).json()["events"][0]["delivered_at"])
    wanted = {"size": 10, "sha256": "a" * 64}
    bucket = UserBucket(farm)
    bucket.put({"empty.mp3": b""})
    bodies = {("post", "/v1/jobs/{job_id}/revisions"): {"base": 0, "restore": 0}}
    ids = {
        "job_id": job,
        "event_id": web.posts[0][0]["webhook-id"],
        "model": "whisper-medium",
        "upload_id": owner.http.post("/v1/uploads", json=wanted).json()["id"],
        "voice_id": new_id("voice"),
        "batch_id": start_batch(farm.http, source=bucket.url, output=bucket.url)["id"],
    }
    voice = "INSERT INTO voices VALUES (:id, :tenant, 'Host', 'scripted', 0, '')"
    farm.sql(voice, id=ids["voice_id"], tenant=owner.name)
    before = [owner.http.get(path).json() for path in (f"/v1/jobs/{job}", log, "/v1/usage")]

    paths = farm.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    assert len(routes) > 15
    nobody = farm.http_as(None)
    for method, path in [*routes, ("head", "/v1/jobs/{job_id}/audio")]:
        url = path.format(**ids)
        assert nobody.request(method, url).status_code == (200 if path in PUBLIC else 401), path
        reply = stranger.http.request(method, url, json=bodies.get((method, path)))
        if "{" in path:
            assert reply.status_code == 404, path
        else:
            assert not any(own in reply.text for own in (*ids.values(), owner.name, owner.secret))

    refusals = {
        "not_found": {"upload_id": ids["upload_id"]},
        "bucket_refused": {"audio_url": f"s3://{farm.settings.s3_bucket}/{farm.objects()[0]}"},
    }
    for code, body in refusals.items():
        assert stranger.http.post("/v1/jobs", json=body).json()["code"] == code
    assert stranger.http.post("/v1/tickets", json={"job_id": job}).status_code == 404
    upload_url = owner.http.post("/v2/upload", content=b"audio").json()["upload_url"]
    assert stranger.http.post("/v2/transcript", json={"audio_url": upload_url}).status_code == 404
    assert stranger.http.post("/v1/uploads", json=wanted).json()["id"] != ids["upload_id"]
    assert stranger.http.get("/v1/jobs?idempotency_key=shared").json()["jobs"] == []
    own = submit(stranger, key, model=echo.model).json()["id"]
    assert own != job
    borrowed = stranger.http.post(f"/v1/jobs/{own}/webhooks/{ids['event_id']}/redeliver")
    assert borrowed.status_code == 404
    assert before == [owner.http.get(p).json() for p in (f"/v1/jobs/{job}", log, "/v1/usage")]
    assert owner.http.get(f"/v1/uploads/{ids['upload_id']}").is_success
    assert [each.id for each in owner.client.voices()] == [ids["voice_id"]]


@pytest.fixture
def hog(farm, scripted):
    """A tenant with 5,000 jobs that are prepared, whose first holds the only slot."""
    tenant = farm.tenant()
    scripted.worker("only", held=True)
    submit(tenant, model=scripted.model)
    scripted.wait_until_busy("only")
    waiting = submit(tenant, model=scripted.model).json()["id"]
    wait_for(lambda: tenant.client.job(waiting).duration)
    multiply(farm.inside.database, waiting, 4998)
    yield tenant
    farm.sql("DELETE FROM jobs WHERE tenant = :name", name=tenant.name)


def started_before(farm, scripted, job):
    return farm.sql(
        """SELECT count(*) FROM tasks WHERE model = :model AND kind = 'transcribe' AND started_at <
        (SELECT started_at FROM tasks WHERE job_id = :job AND kind = 'transcribe')""",
        model=scripted.model,
        job=job,
    )[0][0]


def test_a_newcomer_and_an_urgent_job_get_the_next_slots_behind_5000(farm, scripted, hog):
    newcomer = scripted.submit(SAMPLE_PATH)
    urgent = submit(hog, model=scripted.model, priority=1).json()["id"]
    wait_for(lambda: scripted.tasks(newcomer) and scripted.tasks(urgent))
    scripted.signal("only", "go")
    assert scripted.said(newcomer) == ["only"]
    assert hog.client.wait(urgent).status == "completed"
    assert [started_before(farm, scripted, job) for job in (newcomer, urgent)] == [1, 2]


def test_prepare_is_held_back_while_a_tenant_has_plenty_waiting(farm, scripted, hog):
    # The dispatcher notices within a second. Another tenant's later job shows that it has looked.
    def is_held_back():
        job = submit(hog, model=scripted.model).json()["id"]
        marker = scripted.submit(SAMPLE_PATH)
        wait_for(lambda: scripted.tasks(marker))
        farm.client.cancel(marker)
        prepare = "SELECT state FROM tasks WHERE job_id = :job AND kind = 'prepare'"
        return farm.sql(prepare, job=job) == [("ready",)] and job

    held = wait_for(is_held_back)
    multiply(farm.inside.database, held, 1000)
    gauge = f'model="{scripted.model}",queue="transcribe.{scripted.model}.any"}} '
    backlog = float(farm.http.get("/metrics").text.partition(gauge)[2].split()[0])
    assert backlog == pytest.approx(6000 * to_seconds(len(media.speech())), rel=0.02)
    farm.sql("DELETE FROM jobs WHERE id LIKE :copy AND id != :id", copy=f"{held[:26]}%", id=held)
    farm.sql(
        """DELETE FROM jobs WHERE id IN (SELECT job_id FROM tasks WHERE party = :name
        AND kind = 'transcribe' AND state = 'ready' OFFSET :kept)""",
        name=hog.name,
        kept=CUT_AHEAD // 2,
    )
    wait_for(lambda: scripted.tasks(held))


def test_limits_answer_429_and_hold_under_concurrent_requests(farm, scripted):
    tenant = farm.tenant()
    limited = run("tenants", "limit", tenant.name, "--queued-jobs=3", env=farm.env)
    assert "Queued jobs: 3" in limited.stderr
    with ThreadPoolExecutor(8) as pool:
        keys = [{"Idempotency-Key": str(n)} for n in range(8)]
        replies = list(pool.map(lambda key: submit(tenant, key, model=scripted.model), keys))
    assert sorted(reply.status_code for reply in replies) == [202] * 3 + [429] * 5
    refused = next(reply for reply in replies if reply.status_code == 429)
    assert (refused.json()["code"], refused.headers["Retry-After"]) == ("queue_full", "10")
    key, job = next((k, r.json()["id"]) for k, r in zip(keys, replies, strict=True) if r.is_success)
    assert submit(tenant, key, model=scripted.model).json()["id"] == job
    tenant.client.cancel(job)
    assert submit(tenant, model=scripted.model).status_code == 202
    assert tenant.http.post(f"/v1/jobs/{job}/retry").status_code == 429

    farm.sql("UPDATE tenants SET requests_per_minute = 3 WHERE name = :name", name=tenant.name)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(tenant.http.get, ["/v1/jobs"] * 8))
    assert sorted(reply.status_code for reply in replies) == [200] * 3 + [429] * 5
    refused = tenant.http.get("/v1/usage")
    assert (refused.json()["code"], refused.headers["Retry-After"]) == ("rate_limited", "20")
    assert farm.http.get("/v1/usage").is_success
    later = "UPDATE tenants SET rate_clock = rate_clock - interval '20 s' WHERE name = :name"
    farm.sql(later, name=tenant.name)
    limits = tenant.http.get("/v1/usage").json()["limits"]
    assert (limits["requests_per_minute"], limits["queued_jobs"]) == (3, 3)


def test_concurrent_resubmissions_make_one_job_which_is_counted_once(farm, echo):
    tenant, key = farm.tenant(), {"Idempotency-Key": "ключ".encode()}
    before = {name.split("/")[1] for name in farm.objects()}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: submit(tenant, key, model=echo.model), range(8)))
    (job,) = {reply.json()["id"] for reply in replies}
    assert {name.split("/")[1] for name in farm.objects()} - before == {job}
    found = tenant.http.get("/v1/jobs", params={"idempotency_key": "ключ"}).json()["jobs"]
    assert [each["id"] for each in found] == [job]
    duration = tenant.client.wait(job).duration
    tenant.client.delete(job)
    usage = tenant.http.get("/v1/usage").json()
    assert (usage["audio_seconds"], usage["jobs"]) == (duration, 1)
