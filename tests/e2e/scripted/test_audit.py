"""The audit log, and usage by date."""

import csv
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import pytest

from stenofarm.models import audit
from stenofarm.models.tables import new_id
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for
from tests.support.operator import add_key, operate


def events(tenant, **query):
    """Return the tenant's events, oldest first."""
    return tenant.http.get("/v1/audit", params={"limit": 1000, **query}).json()["events"][::-1]


def read_csv(text):
    return list(csv.DictReader(StringIO(text, newline="")))


def test_a_jobs_whole_life_is_recorded_and_outlives_it_without_its_content(farm, scripted, web):
    tenant = farm.tenant()
    dialler, auditor = (
        add_key(farm, tenant, "submit", "Dialler"),
        add_key(farm, tenant, "read", "QA"),
    )
    scripted.worker("planted", held=True)
    fields = {"model": scripted.model, "metadata": '{"a": "planted"}', "prompt": "planted"}
    form = {"data": fields | {"webhook_url": f"{web.url}/planted"}}
    form["files"] = {"file": ("planted.wav", SAMPLE_PATH.read_bytes())}
    for _ in range(2):
        job = dialler.http.post("/v1/jobs", headers={"Idempotency-Key": "a"}, **form).json()["id"]
    url = f"/v1/jobs/{job}"
    # Neither a refusal nor a repeat that changes nothing is an event.
    assert auditor.http.get(f"{url}/transcript").status_code == 409
    assert auditor.http.delete(url).status_code == 403
    for action in ("cancel", "cancel", "retry", "retry"):
        assert dialler.http.post(f"{url}/{action}").is_success
    assert auditor.http.get(f"{url}/transcript?partial=true").is_success
    scripted.signal("planted", "go")
    assert dialler.http.get(f"{url}?wait=150").json()["status"] == "completed"
    assert "planted" in auditor.http.get(f"{url}/transcript").text.lower()
    ticket = auditor.http.post("/v1/tickets", json={"job_id": job}).json()["ticket"]
    farm.http_as(None).get(f"{url}/audio?ticket={ticket}")
    event = wait_for(lambda: web.posts)[0][0]["webhook-id"]
    dialler.http.post(f"{url}/webhooks/{event}/redeliver")
    for path in (f"{url}/audio", f"{url}/audio", f"/v2/transcript/{job}"):
        assert tenant.http.delete(path).is_success
    wait_for(lambda: not farm.sql("SELECT id FROM jobs WHERE id = :job", job=job))

    log = events(auditor, job_id=job)
    assert [(each["action"], each["key_label"], each["actor"]) for each in log] == [
        ("job.submitted", "Dialler", "key"),
        ("job.cancelled", "Dialler", "key"),
        ("job.retried", "Dialler", "key"),
        ("transcript.read", "QA", "key"),
        ("job.read", "Dialler", "key"),
        ("transcript.read", "QA", "key"),
        ("audio.downloaded", "QA", "ticket"),
        ("webhook.redelivered", "Dialler", "key"),
        ("audio.deleted", None, "key"),
        ("job.deleted", None, "key"),
    ]
    assert (log[0]["key_id"], log[6]["key_id"]) == (dialler.id, auditor.id)
    rows = farm.sql("SELECT * FROM audit_log WHERE tenant = :name", name=tenant.name)
    assert "planted" not in str(rows).lower()
    assert events(farm.tenant(), job_id=job) == []


def test_every_route_that_serves_words_or_audio_is_recorded(farm, echo):
    tenant = farm.tenant()
    job = tenant.client.wait(tenant.client.submit(SAMPLE_PATH, model=echo.model).id).id
    paths = farm.http.get("/openapi.json").json()["paths"]
    urls = [
        path.format(job_id=job) for path in paths if "{job_id}" in path and "get" in paths[path]
    ]
    urls += [
        f"/v1/jobs/{job}/transcript?format=srt",
        f"/v2/transcript/{job}/word-search?words=echo",
    ]
    served = 0
    for url in urls:
        reader = add_key(farm, tenant, "read")
        body = reader.http.get(url).content
        if body.startswith(b"RIFF") or b"echo" in body.lower():
            action = "audio.downloaded" if body.startswith(b"RIFF") else "transcript.read"
            assert [each["action"] for each in events(tenant, key_id=reader.id)] == [action], url
            served += 1
    assert served >= 9

    for stream in ("false", "true"):
        fields = {"model": echo.model, "stream": stream}
        files = {"file": SAMPLE_PATH.read_bytes()}
        answer = tenant.http.post("/v1/audio/transcriptions", data=fields, files=files)
        log = events(tenant, job_id=answer.headers["x-request-id"])
        assert {each["action"] for each in log} == {"job.submitted", "transcript.read"}


def test_polls_and_a_players_ranges_are_recorded_once_in_a_while(farm, echo):
    tenant = farm.tenant()
    job = tenant.client.wait(tenant.client.submit(SAMPLE_PATH, model=echo.model).id).id
    player = add_key(farm, tenant, "read")

    def play(start):
        player.http.get(f"/v1/jobs/{job}")
        player.http.head(f"/v1/jobs/{job}/audio")
        return player.http.get(f"/v1/jobs/{job}/audio", headers={"Range": f"bytes={start}-99"})

    def counts():
        return Counter(each["action"] for each in events(tenant, key_id=player.id))

    with ThreadPoolExecutor(8) as pool:
        assert {reply.status_code for reply in pool.map(play, range(8))} == {206}
    assert counts() == {"job.read": 1, "audio.downloaded": 1}
    earlier = "UPDATE audit_log SET at = at - make_interval(secs => :s) WHERE job_id = :job"
    farm.sql(earlier, s=audit.REPEAT_SECONDS, job=job)
    play(0)
    assert counts() == {"job.read": 2, "audio.downloaded": 2}


def test_nothing_is_served_or_changed_unless_it_is_recorded(farm, echo):
    tenant = farm.tenant()
    job = tenant.client.wait(tenant.client.submit(SAMPLE_PATH, model=echo.model).id).id
    url, refuse = f"/v1/jobs/{job}", f"CHECK (tenant != '{tenant.name}') NOT VALID"
    farm.sql(f"ALTER TABLE audit_log ADD CONSTRAINT broken {refuse}")
    try:
        # The server closes the connection after each of these.
        for path in ("audio", "transcript", "transcript?format=txt"):
            assert farm.http_as(tenant.key).get(f"{url}/{path}").status_code == 500
        for path in (f"{url}/audio", url):
            assert farm.http_as(tenant.key).delete(path).status_code == 500
    finally:
        farm.sql("ALTER TABLE audit_log DROP CONSTRAINT broken")
    assert tenant.http.get(f"{url}/audio").content == SAMPLE_PATH.read_bytes()


def test_changes_to_keys_settings_and_voices_are_recorded(farm):
    tenant, voice = farm.tenant(), new_id("voice")
    operate(farm, "keys", "create", tenant.name, "--scope=submit")
    key = events(tenant)[0]["target_id"]
    for _ in range(2):
        operate(farm, "keys", "revoke", key)
    operate(farm, "tenants", "limit", tenant.name, "--queued-jobs=5")
    operate(farm, "tenants", "limit", tenant.name)
    operate(farm, "tenants", "rotate-secret", tenant.name)
    tenant.http.post("/v1/webhook-secret/rotate")
    farm.sql("INSERT INTO voices VALUES (:id, :of, 'Host', '', 0, '')", id=voice, of=tenant.name)
    tenant.client.delete_voice(voice)
    assert [(each["action"], each["actor"], each["target_id"]) for each in events(tenant)] == [
        ("key.created", "operator", key),
        ("key.revoked", "operator", key),
        ("limits.changed", "operator", None),
        ("secret.rotated", "operator", None),
        ("secret.rotated", "key", None),
        ("voice.deleted", "key", voice),
    ]


@pytest.fixture(scope="module")
def busy(farm):
    """A tenant with 400 events at the same instant of each of three days."""
    tenant = farm.tenant()
    key = add_key(farm, tenant, label='=HYPERLINK("x", "ü")')
    farm.sql(
        """INSERT INTO audit_log (id, at, tenant, action, actor, key_id)
        SELECT 'audit_' || left(md5(:name || n), 30), timestamptz '2020-01-01 23:59:59.9Z'
            + n % 3 * interval '1 day', :name, 'job.read', 'key', :key
        FROM generate_series(1, 1200) AS n""",
        name=tenant.name,
        key=key.id,
    )
    return tenant


def test_pages_and_exports_have_each_event_once_and_labels_stay_text(farm, busy):
    paged, query = [], {"limit": 300}
    while query.get("cursor", True):
        page = busy.http.get("/v1/audit", params=query).json()
        paged, query["cursor"] = page["events"][::-1] + paged, page["next_cursor"]
    assert len({each["id"] for each in paged}) == len(paged) == 1200 > 2 * audit.EXPORT_BATCH
    assert paged == sorted(paged, key=lambda each: each["at"])

    exported = busy.http.get("/v1/audit?format=csv")
    assert exported.headers["content-type"] == "text/csv; charset=utf-8"
    rows = read_csv(exported.text)
    assert [row["id"] for row in rows] == [each["id"] for each in paged]
    assert rows[0]["key_label"] == "'" + paged[0]["key_label"] == """'=HYPERLINK("x", "ü")"""
    assert operate(farm, "audit", busy.name).stdout_bytes == exported.content
    everyone = operate(farm, "audit", "--format=jsonl", "--from=2020-01-02", "--to=2020-01-02")
    assert list(map(json.loads, everyone.stdout.splitlines())) == paged[400:800]


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ({"from": "2020-01-02"}, 800),
        ({"to": "2020-01-02"}, 800),
        ({"to": "2020-01-02T23:59:59"}, 400),
        ({"from": "2020-01-03T00:30+01:00", "to": "9999-12-31"}, 800),
        ({"action": "job.deleted"}, 0),
    ],
)
def test_events_are_filtered(busy, query, count):
    assert len(events(busy, **query)) == count


@pytest.mark.parametrize(
    "url",
    [
        "/v1/audit?from=yesterday",
        "/v1/audit?from=0001-01-01T00:00%2B05:00",
        "/v1/audit?from=2020-01-02&to=2020-01-01",
        "/v1/audit?action=read",
        "/v1/audit?format=csv&limit=5",
        "/v1/usage?from=2020-01-02&to=2020-01-01",
        "/v1/usage?from=1577923200",
        "/v1/audit?from=1701010100",
        "/v1/usage?to=January",
    ],
)
def test_a_bad_filter_is_refused(farm, url):
    assert farm.http.get(url).json()["code"] == "invalid_parameter"


def test_old_events_are_deleted_in_batches(farm):
    tenant = farm.tenant()
    with farm.inside.database.transaction() as session:
        for _ in range(3):
            audit.record(session, tenant.name, audit.OPERATOR, "secret.rotated")
    kept = events(tenant)[0]
    aged = "UPDATE audit_log SET at = '1900-01-01' WHERE tenant = :name AND id != :kept"
    farm.sql(aged, name=tenant.name, kept=kept["id"])
    for left in (2, 1, 1):
        with farm.inside.database.transaction() as session:
            audit.delete_older_than(session, 36500 * 86400, limit=1)
        assert len(events(tenant)) == left
    assert events(tenant) == [kept]


def test_usage_takes_a_range_of_days_and_comes_as_csv(farm):
    tenant = farm.tenant()
    farm.sql(
        """INSERT INTO daily_usage SELECT :name, date '2020-01-01' + n - 1, n * 24000, n
        FROM generate_series(1, 4) AS n""",
        name=tenant.name,
    )
    days = {"from": "2020-01-02", "to": "2020-01-03"}
    usage = tenant.http.get("/v1/usage", params=days).json()
    assert (usage["audio_seconds"], usage["jobs"], len(usage["days"])) == (7.5, 5, 2)
    rows = read_csv(tenant.http.get("/v1/usage", params=days | {"format": "csv"}).text)
    assert rows == [
        {"day": "2020-01-02", "audio_seconds": "3.0", "jobs": "2"},
        {"day": "2020-01-03", "audio_seconds": "4.5", "jobs": "3"},
    ]
    everyone = operate(farm, "tenants", "usage", "--from=2020-01-02", "--to=2020-01-03")
    assert read_csv(everyone.stdout) == [{"tenant": tenant.name, **row} for row in rows]
