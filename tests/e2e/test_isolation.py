"""No request may hurt another. These count and measure sizes: benchmarks/isolation.py times it."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPResponse

import pytest
from sqlalchemy import event

from stenofarm.api import fair_queue
from stenofarm.api.jobs import receive, wait
from stenofarm.api.jobs.form import MAX_PARTS
from stenofarm.api.request_limits import PROGRESS_BYTES
from stenofarm.api.server import MAX_HEAD_BYTES, MAX_QUERY_PARAMETERS
from stenofarm.client import Client, connection
from stenofarm.models import jobs, tables, tenants
from stenofarm.speech.sample import SAMPLE_PATH
from tests.e2e.conftest import api_in_this_process
from tests.support.farm import PATIENCE_SECONDS, wait_for

FORM = "Content-Type: multipart/form-data; boundary=b"
FILE_PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
MARKS = "a" + "\u0301\u0316" * 40_000


def connect(http):
    return socket.create_connection((http.base_url.host, http.base_url.port), PATIENCE_SECONDS)


def begin(http, line, *headers, body=b"", missing=0, key=None):
    """Send a request, less its last `missing` bytes."""
    authorization = f"Bearer {key}" if key else http.headers["Authorization"]
    usual = [f"Authorization: {authorization}", f"Content-Length: {len(body) + missing}"]
    peer = connect(http)
    peer.sendall("\r\n".join([f"{line} HTTP/1.1", "Host: a", *usual, *headers, "", ""]).encode())
    peer.sendall(body)
    return peer


def answer(peer):
    with closing(HTTPResponse(peer)) as reply:
        reply.begin()
        return reply.status, json.loads(reply.read())


def idle_job(farm):
    """Return a job that has no tasks, and so stays queued."""
    with farm.inside.database.transaction() as session:
        job = jobs.Job(
            id=tables.new_id("job"), tenant="default", model="whisper-tiny", stored_options={}
        )
        session.add(job)
    return job.id


@pytest.fixture(scope="module")
def impatient(farm):
    with api_in_this_process(farm, request_idle_seconds=0.5) as (http, _):
        yield http


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"script": MARKS}, "combining marks"),
        ({"hotwords": [MARKS]}, "2000 characters"),
        ({"hotwords": MARKS * 2}, "100000 characters"),
        ({"hotwords": [1] * 250_000}, "100000 values"),
        ({"hotwords": [1] * 50_000}, "10000 terms"),
        ({"hotwords": [1] * 5000}, "hotwords.0"),
        ({"metadata": json.dumps({"a": [[]] * 200_000})}, "100000 values"),
        ({"audio_headers": {str(n): n for n in range(5000)}}, "4995 more faults"),
        ({"logits_filters": ["boost"] * 5000}, "at most 8"),
        ({"x" * 100_000: 1}, "no option"),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value))[:20],
)
def test_costly_options_get_a_short_refusal(farm, options, named):
    reply = farm.http.post("/v1/jobs", json=options)
    assert reply.is_client_error
    assert named in reply.json()["detail"]
    assert len(reply.content) < 1000


def test_a_large_form_is_checked_in_another_process_and_taken_whole(farm):
    script = 'The "morning", [train] was {late}.\n' * 3000
    job = farm.upload(b"RIFF", script=script).json()
    stored = farm.sql("SELECT script FROM jobs WHERE id = :id", id=job["id"])
    assert stored == [(script.strip(),)]


def test_a_form_of_very_many_parts_is_refused(farm):
    parts = [("keywords[]", (None, "a"))] * (MAX_PARTS + 1)
    reply = farm.http.post("/v1/audio/transcriptions", files=parts)
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_large")


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ({"headers": {"X-Long": "a" * MAX_HEAD_BYTES}}, f"{MAX_HEAD_BYTES} bytes"),
        ({"params": [("a", "")] * (MAX_QUERY_PARAMETERS + 1)}, "query parameters"),
    ],
)
def test_a_long_head_is_refused(farm, request_, named):
    reply = farm.http.get("/healthz", **request_)
    assert reply.status_code == 400
    assert named in reply.text


@pytest.mark.parametrize("gets_notifications", [True, False])
def test_one_query_serves_all_long_polls(farm, monkeypatch, gets_notifications):
    monkeypatch.setattr(wait, "POLL_SECONDS", 0.1)
    if not gets_notifications:
        monkeypatch.setattr(wait.JobEndNotifier, "_listen", lambda _: asyncio.sleep(0))
    job_ids, queries = [idle_job(farm) for _ in range(3)], []

    def count(start):
        return sum(query.startswith(start) for query in queries)

    with api_in_this_process(farm) as (http, inside), ExitStack() as stack:
        event.listen(
            inside.database.engine, "after_cursor_execute", lambda *call: queries.append(call[2])
        )
        paths = [f"GET /v1/jobs/{job_id}?wait=600" for job_id in job_ids * 20]
        polls = [stack.enter_context(begin(http, path)) for path in paths]
        wait_for(lambda: count("SELECT workers.") == len(polls))
        queries.clear()
        wait_for(lambda: count("SELECT jobs.id, jobs.samples_transcribed") >= 3)
        assert count("SELECT jobs.id, jobs.tenant") == 0
        for job_id in job_ids:
            farm.client.cancel(job_id)
        assert {answer(each)[1]["status"] for each in polls} == {"cancelled"}
        assert 1 <= count("SELECT jobs.id, jobs.tenant") <= 2 * len(job_ids)


def test_a_burst_from_one_key_does_not_delay_another(monkeypatch):
    monkeypatch.setattr(fair_queue, "PERMIT_SECONDS", PATIENCE_SECONDS)
    begun = []

    async def app(scope, receive, send):
        begun.append(scope["headers"][0][1])
        await asyncio.sleep(0)

    async def burst():
        fair = fair_queue.FairQueueMiddleware(app)
        keys = [b"many"] * 50 + [b"one"]
        scopes = ({"type": "http", "headers": [(b"authorization", key)]} for key in keys)
        await asyncio.gather(*(fair(scope, None, None) for scope in scopes))

    asyncio.run(burst())
    assert (len(begun), begun.index(b"one")) == (51, fair_queue.MAX_CONCURRENT_PER_KEY)


@pytest.mark.parametrize("sent", [b"", b"GET /healthz HTTP/1.1\r\nHost:"])
@pytest.mark.parametrize("after_a_request", [False, True])
def test_a_half_sent_head_is_closed(impatient, sent, after_a_request):
    with begin(impatient, "GET /healthz") if after_a_request else connect(impatient) as peer:
        if after_a_request:
            assert answer(peer)[0] == 200
        peer.sendall(sent or b"\r\n")
        # Well before a connection that is merely idle would be.
        peer.settimeout(60)
        assert peer.recv(1) == b""


@pytest.mark.parametrize(
    ("line", "header", "body"),
    [
        ("POST /v1/jobs", FORM, FILE_PART + bytes(2**20)),
        ("POST /v1/jobs", "Content-Type: application/json", b"{"),
        ("POST /v1/uploads", "Content-Type: application/json", b"{"),
        ("POST /v2/upload", "Accept: */*", b"RIFF"),
    ],
    ids=["form", "json", "small", "assemblyai"],
)
def test_a_stalled_body_is_refused_and_closed(impatient, line, header, body):
    with begin(impatient, line, header, body=body, missing=100) as peer:
        status, problem = answer(peer)
        assert (status, problem["code"], peer.recv(1)) == (408, "request_timeout", b"")


@pytest.mark.parametrize("key", [None, "wrong"])
def test_a_body_that_drips_is_closed(impatient, key):
    dripped = 0
    with begin(impatient, "POST /v2/upload", missing=2**20, key=key) as peer:
        peer.settimeout(0.05)
        with suppress(ConnectionError):
            while dripped < PROGRESS_BYTES // 4:
                dripped += peer.send(b"a")
                with suppress(TimeoutError):
                    if peer.recv(2**16) == b"":
                        break
    assert dripped < PROGRESS_BYTES // 4


def test_a_long_poll_is_not_taken_for_a_stall(farm, impatient):
    job_id = idle_job(farm)
    assert impatient.get(f"/v1/jobs/{job_id}?wait=1.2").json()["status"] == "queued"
    farm.client.delete(job_id)


def test_waiting_for_a_permit_is_not_taken_for_a_stall(farm, impatient, monkeypatch):
    monkeypatch.setattr(fair_queue, "PERMIT_SECONDS", 1)
    job_id, headers = idle_job(farm), ("Content-Type: application/json", "Expect: 100-continue")
    with ExitStack() as stack, farm.inside.database.transaction() as session:
        jobs.find(session, job_id, lock=True)
        peer = stack.enter_context(begin(impatient, "POST /v1/tickets", *headers, missing=2))
        assert b" 100 " in peer.recv(100)
        # They wait for the lock until their permits expire.
        for _ in range(fair_queue.MAX_CONCURRENT_PER_KEY):
            stack.enter_context(begin(impatient, f"POST /v1/jobs/{job_id}/cancel"))
        assert impatient.get("/healthz", headers={"Authorization": "other"}).is_success
        peer.sendall(b"{}")
        assert "ticket" in answer(peer)[1]


def test_revoking_a_key_ends_its_long_polls_and_no_others(farm, monkeypatch):
    monkeypatch.setattr(wait, "POLL_SECONDS", 0.1)
    key, job_id, queries = tenants.new_key(), idle_job(farm), []
    with farm.inside.database.transaction() as session:
        key_id = tenants.add_key(session, "default", key).id
    line = f"GET /v1/jobs/{job_id}?wait=600"
    with api_in_this_process(farm) as (http, inside):
        event.listen(
            inside.database.engine, "after_cursor_execute", lambda *call: queries.append(call[2])
        )
        with begin(http, line, key=key) as revoked, begin(http, line) as other:
            wait_for(lambda: sum(each.startswith("SELECT workers.") for each in queries) == 2)
            with farm.inside.database.transaction() as session:
                tenants.revoke_key(session, key_id)
            assert answer(revoked)[1]["code"] == "unauthorized"
            farm.client.cancel(job_id)
            assert answer(other)[1]["status"] == "cancelled"


def test_a_transcript_that_is_being_built_again_is_not_ready(farm):
    job_id = idle_job(farm)
    farm.sql("UPDATE jobs SET transcript_key = 'lost' WHERE id = :id", id=job_id)
    for format in ("json", "srt"):
        reply = farm.http.get(f"/v1/jobs/{job_id}/transcript?format={format}")
        assert (reply.status_code, reply.json()["code"]) == (409, "not_ready")
    farm.client.delete(job_id)


def test_a_tenants_concurrent_uploads_are_limited_and_the_client_waits(farm, monkeypatch):
    tenant, other, refusals = farm.tenant(), farm.tenant(), []
    refusal = connection.Connection._error_from_response

    def noting(*arguments):
        refusals.append(error := refusal(*arguments))
        return error

    monkeypatch.setattr(connection.Connection, "_error_from_response", noting)
    monkeypatch.setattr(receive, "UPLOAD_WAIT_SECONDS", 0.1)
    with (
        api_in_this_process(farm, tenant_uploads=1) as (http, _),
        Client(str(http.base_url), tenant.key) as client,
        ThreadPoolExecutor() as threads,
    ):
        stalled = ("POST /v2/upload", "Expect: 100-continue")
        with begin(http, *stalled, missing=100, key=tenant.key) as peer:
            assert b" 100 " in peer.recv(100)
            sending = threads.submit(client.submit, SAMPLE_PATH)
            (first, *_) = wait_for(lambda: refusals)
            assert (first.status, first.code, first.retry_after) == (429, "too_many_uploads", 2)
            theirs = {"Authorization": other.key}
            assert http.post("/v2/upload", content=b"RIFF", headers=theirs).is_success
            own = {"Authorization": f"Bearer {tenant.key}"}
            assert http.post("/v1/jobs", json={}, headers=own).json()["code"] == "no_recording"
        assert sending.result().audio_bytes == SAMPLE_PATH.stat().st_size


def test_a_burst_of_uploads_waits_for_slots(farm):
    upload = {"line": "POST /v2/upload", "body": b"RIFF", "key": farm.tenant().key}
    with api_in_this_process(farm, tenant_uploads=1) as (http, _), ExitStack() as stack:
        peers = [stack.enter_context(begin(http, **upload)) for _ in range(5)]
        assert [answer(peer)[0] for peer in peers] == [200] * 5


def test_urls_keep_the_scheme_of_a_proxy_on_another_host(farm):
    proxy = socket.create_connection(
        (farm.http.base_url.host, farm.http.base_url.port), source_address=("127.0.0.2", 0)
    )
    headers = f"Host: farm\r\nAuthorization: {farm.settings.api_key}\r\nX-Forwarded-Proto: https"
    with proxy:
        proxy.sendall(f"GET /v2/transcript HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert answer(proxy)[1]["page_details"]["current_url"] == "https://farm/v2/transcript"


def test_a_partial_transcript_with_a_long_script_comes_from_a_child(farm):
    job_id = farm.upload(b"RIFF", script="The morning train. " * 2000).json()["id"]
    partial = farm.client.transcript(job_id, partial=True)
    assert (partial.unspoken, partial.warnings[-1].code) == ([], "partial")
