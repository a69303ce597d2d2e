"""What a key's scope and expiry allow, on every route."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from fastapi.testclient import TestClient
from websockets.exceptions import InvalidStatus

from stenofarm.api.app import create_app
from stenofarm.api.auth import Caller
from stenofarm.farm import Farm
from stenofarm.models import tenants
from stenofarm.models.tables import new_id
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for
from tests.support.live_client import open_stream, read_until
from tests.support.operator import add_key, operate

# The routes that a `submit` key adds to those that only read. Any other needs `all`.
SUBMIT = {
    "POST /v1/jobs",
    "POST /v1/jobs/{job_id}/cancel",
    "POST /v1/jobs/{job_id}/retry",
    "POST /v1/jobs/{job_id}/webhooks/{event_id}/redeliver",
    "POST /v1/jobs/{job_id}/revisions",
    "POST /v1/batches",
    "POST /v1/batches/{batch_id}/cancel",
    "POST /v1/batches/{batch_id}/retry",
    "POST /v1/batches/{batch_id}/webhooks/{event_id}/redeliver",
    "POST /v1/uploads",
    "GET /v1/uploads/{upload_id}",
    "DELETE /v1/uploads/{upload_id}",
    "POST /v1/tickets",
    "POST /v1/listen",
    "POST /v1/auth/grant",
    "POST /v1/audio/transcriptions",
    "POST /v1/audio/translations",
    "POST /v1/realtime/client_secrets",
    "GET /v3/token",
    "POST /v2/upload",
    "POST /v2/transcript",
}


@pytest.mark.parametrize("scope", ["read", "submit"])
def test_a_key_is_refused_on_every_route_beyond_its_scope(farm, echo, web, scope):
    tenant = farm.tenant()
    job = tenant.client.submit(SAMPLE_PATH, model=echo.model, webhook_url=web.url).id
    wait_for(lambda: web.posts)
    ids = {
        "job_id": job,
        "event_id": web.posts[0][0]["webhook-id"],
        "model": echo.model,
        "upload_id": tenant.http.post("/v1/uploads", json={"size": 1}).json()["id"],
        "voice_id": new_id("voice"),
        "batch_id": new_id("batch"),
    }
    paths = farm.http.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    changing = {route for route in routes if not route.startswith("GET ")} | SUBMIT
    assert routes > changing > SUBMIT

    limited, refused = add_key(farm, tenant, scope).http, set()
    for route in sorted(routes):
        method, path = route.split()
        reply = limited.request(method, path.format(**ids), json=None if method == "GET" else {})
        assert reply.status_code < 500, route
        assert tenant.secret not in reply.text, route
        if reply.status_code == 403:
            refused.add(route)
            body = reply.json()
            error = body["error"] if path.startswith(("/v1/audio/", "/v1/realtime")) else body
            assert (error.get("code") or error["err_code"]) == "forbidden"
            assert f"scope is {scope}" in reply.text
    assert refused == (changing if scope == "read" else changing - SUBMIT)
    assert tenant.client.job(job).audio_state == "original"


def test_a_new_route_is_closed_until_it_names_a_scope(farm):
    app, tenant = create_app(farm.inside), farm.tenant()

    @app.patch("/v1/new")
    def change(caller: Caller) -> str:
        return caller.scope

    def status(scope):
        headers = {"Authorization": f"Bearer {add_key(farm, tenant, scope).key}"}
        return TestClient(app).patch("/v1/new", headers=headers).status_code

    assert [*map(status, ("read", "submit", "all", "from a newer release"))] == [403, 403, 200, 403]


def test_a_read_key_plays_a_recording_and_only_a_submit_key_streams(farm, echo):
    tenant = farm.tenant()
    reader, submitter = add_key(farm, tenant, "read"), add_key(farm, tenant, "submit")
    files, fields = {"file": SAMPLE_PATH.read_bytes()}, {"model": echo.model}
    answer = submitter.http.post("/v1/audio/transcriptions", files=files, data=fields)
    assert "echo" in answer.json()["text"].lower()
    job = answer.headers["x-request-id"]
    ticket = reader.http.post("/v1/tickets", json={"job_id": job}).json()["ticket"]
    url, nobody = f"/v1/jobs/{job}/audio?ticket={ticket}", farm.http_as(None)
    assert nobody.get(url).content == SAMPLE_PATH.read_bytes()
    assert nobody.delete(url).status_code == 401

    for access, status in (({"key": reader.key}, 403), ({"key": "", "ticket": ticket}, 401)):
        with pytest.raises(InvalidStatus, match=str(status)):
            open_stream(farm, model=echo.model, **access)
    live = submitter.http.post("/v1/tickets", json={}).json()["ticket"]
    # Its handshake is accepted. This farm has no worker for the default model.
    with open_stream(farm, "", ticket=live) as socket:
        assert read_until(socket)[-1]["code"] == "no_capacity"


def test_expiry_ends_a_keys_requests_tickets_and_long_polls(farm, scripted):
    tenant, soon = farm.tenant(), datetime.now(UTC) + timedelta(minutes=10)
    key = add_key(farm, tenant, expires_at=soon)
    scripted.worker("slow", held=True)
    job = tenant.client.submit(SAMPLE_PATH, model=scripted.model).id
    ticket = key.http.post("/v1/tickets", json={"job_id": job}).json()
    assert datetime.fromisoformat(ticket["expires_at"]) == soon

    def actions():
        events = tenant.http.get("/v1/audit", params={"key_id": key.id}).json()["events"]
        return {event["action"] for event in events}

    form = {"files": {"file": SAMPLE_PATH.read_bytes()}, "data": {"model": scripted.model}}
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(key.http.get, f"/v1/jobs/{job}?wait=600")
        openai = pool.submit(key.http.post, "/v1/audio/transcriptions", **form)
        wait_for(lambda: actions() == {"job.read", "job.submitted"})
        farm.sql("UPDATE api_keys SET expires_at = now() WHERE id = :id", id=key.id)
        farm.sql("UPDATE tickets SET expires_at = now() WHERE key_id = :id", id=key.id)
    by_ticket = farm.http_as(None).get(f"/v1/jobs/{job}/audio?ticket={ticket['ticket']}")
    for reply in (poll.result(), openai.result(), by_ticket, key.http.get("/v2/transcript")):
        assert (reply.status_code, "This key has expired" in reply.text) == (401, True)
    scripted.signal("slow", "go")
    (listed,) = (
        line for line in operate(farm, "keys", "list").stdout.splitlines() if key.id in line
    )
    assert listed.split()[1] == "expired"


def test_the_operator_makes_a_key_with_a_scope_a_label_and_an_expiry(farm):
    tenant = farm.tenant()
    flags = "--scope=read", "--label=Quality\n\x1b[31mteam", "--expires=2999-03-01"
    made = operate(farm, "keys", "create", tenant.name, *flags)
    assert tenant.secret not in made.output
    shown = farm.http_as(made.stdout.strip().removeprefix("STENOFARM_API_KEY=")).get("/v1/key")
    expected = {"scope": "read", "label": "Quality team", "expires_at": "2999-03-01T00:00:00Z"}
    assert shown.json().items() > (expected | {"tenant": tenant.name}).items()

    for flag in ("--expires=2001-01-01", "--expires=soon", "--scope=write", f"--label={'x' * 101}"):
        assert operate(farm, "keys", "create", tenant.name, flag).exit_code == 2
    listing = operate(farm, "keys", "list").stdout.splitlines()
    assert [line.split()[3:-1] for line in listing if line.endswith(tenant.name)] == [
        ["all", "never", "-"],
        ["read", "2999-03-01T00:00:00Z", "Quality", "team"],
    ]


def test_a_restricted_key_gains_nothing_from_an_older_api_or_from_migrate(farm):
    tenant, later = farm.tenant(), datetime.now(UTC) + timedelta(days=1)
    reader, expiring = add_key(farm, tenant, "read"), add_key(farm, tenant, expires_at=later)

    def is_found_as_format_1_looks(key):
        query = "SELECT id FROM api_keys WHERE sha256 = :digest AND revoked_at IS NULL"
        return bool(farm.sql(query, digest=tenants.digest(key.key)))

    # `migrate` registers whatever STENOFARM_API_KEY holds for the operator's own tenant.
    with closing(Farm(farm.settings.model_copy(update={"api_key": reader.key}))) as migrating:
        migrating.set_up()
    assert [*map(is_found_as_format_1_looks, (tenant, reader, expiring))] == [True, False, False]
    assert reader.http.get("/v1/key").json()["scope"] == "read"
