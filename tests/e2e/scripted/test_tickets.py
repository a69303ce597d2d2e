"""What a browser needs of the API: tickets, the load, and the page's files."""

import pytest

from stenofarm.models import tenants
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for


def test_a_ticket_opens_one_recording_until_it_expires_or_its_key_is_revoked(farm, echo):
    tenant, nobody = farm.tenant(), farm.http_as(None)
    job, other = (tenant.client.submit(SAMPLE_PATH, model=echo.model).id for _ in range(2))
    ticket = tenant.http.post("/v1/tickets", json={"job_id": job}).json()["ticket"]

    def status(path, ticket):
        return nobody.get(f"/v1/jobs/{path}", params={"ticket": ticket}).status_code

    reply = nobody.get(f"/v1/jobs/{job}/audio?ticket={ticket}", headers={"Range": "bytes=0-3"})
    assert (reply.status_code, reply.content) == (206, b"RIFF")
    assert status(f"{other}/audio", ticket) == status(f"{job}/transcript", ticket) == 401
    with farm.inside.database.transaction() as session:
        key = tenants.get_key(session, tenant.key)
        expired, _ = tenants.issue_ticket(session, key.id, job, -1)
    assert status(f"{job}/audio", expired) == 401
    tenant.http.post("/v1/tickets", json={"job_id": other})
    rows = farm.sql("SELECT * FROM tickets WHERE key_id = :key", key=key.id)
    assert sorted(row.subject for row in rows) == [job, other]
    assert ticket not in str(rows)
    assert {status(f"{job}/audio", row.sha256) for row in rows} == {401}
    with farm.inside.database.transaction() as session:
        tenants.revoke_key(session, key.id)
    assert status(f"{job}/audio", ticket) == 401


def test_the_load_has_the_backlog_and_who_is_busy(farm, scripted):
    worker = scripted.worker("busy", held=True)
    job = scripted.submit(SAMPLE_PATH)
    scripted.wait_until_busy("busy")

    def seen():
        load = farm.http.get("/v1/load").json()
        (backlog,) = (each for each in load["backlog"] if each["model"] == scripted.model)
        (tasks,) = (n for name, n in load["running"].items() if name.endswith(f":{worker.pid}"))
        return round(backlog["audio_seconds"]), tasks

    assert seen() == (9, 1)
    scripted.signal("busy", "go")
    farm.client.wait(job)
    wait_for(lambda: seen() == (0, 0))


def test_the_page_needs_no_key_and_may_load_nothing_from_elsewhere(farm):
    page = farm.http_as(None).get("/")
    assert page.headers["content-type"].startswith("text/html")
    assert "default-src 'self'" in page.headers["content-security-policy"]


@pytest.mark.parametrize("name", ["absent.js", "..%2Fapp.py", "%00", ""])
def test_only_the_dashboards_own_files_are_served(farm, name):
    assert farm.http_as(None).get(f"/static/{name}").status_code == 404
