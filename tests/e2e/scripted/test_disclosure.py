"""What a tenant, or a scraper without a key, can learn of the operator's models and disks."""

import re
from uuid import uuid4

import pytest

from stenofarm.errors import FarmError
from stenofarm.models import fleet, jobs
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for

DEFAULT = fleet.CPU_DEFAULT_MODEL


def test_a_private_model_is_named_only_to_the_operator(farm, scripted):
    tenant, nobody, folder = farm.tenant(), farm.http_as(None), f"/models/{uuid4().hex}"
    private = scripted.worker("private", held=True, model=folder)
    scripted.worker("default", model=DEFAULT)
    scripted.worker("listed")
    scripted.stack.callback(farm.client.cancel, scripted.submit(SAMPLE_PATH, model=folder))
    scripted.wait_until_busy("private")
    for route in ("/v1/workers", "/v1/load", "/v1/models", "/metrics"):
        theirs = tenant.http.get(route).text
        assert folder in farm.http.get(route).text
        assert (scripted.model in theirs) == (route != "/metrics")
        assert folder not in theirs
        assert f':{private.pid}"' not in theirs
    assert tenant.http.get(f"/v1/models/{folder}").status_code == 404

    def labels(http):
        scraped = http.get("/metrics").text
        assert folder not in scraped
        assert f'stenofarm_workers{{accelerator="cpu",model="{DEFAULT}"}} 1' in scraped
        return re.findall(r'backlog_audio_seconds\{.*model="(private-\w+)".*\} [1-9]', scraped)

    with farm.inside.database.transaction() as session:
        label = fleet.opaque_label(session, folder)
    assert label in labels(nobody)
    assert label in labels(farm.http_as("meant-for-a-proxy"))


def test_a_workers_detail_is_for_the_operator(farm, scripted):
    tenant, worker = farm.tenant(), uuid4().hex
    facts = {"model": scripted.model, "accelerator": "cpu", "slots": 1, "detail": "reading /disk/x"}
    with farm.inside.database.transaction() as session:
        fleet.register_model_worker(session, worker, 600, state="loading", **facts)
    scripted.stack.callback(farm.sql, "DELETE FROM workers WHERE id = :id", id=worker)
    for client, sees in ((farm.client, True), (tenant.client, False)):
        job = client.submit(SAMPLE_PATH, model=scripted.model)
        client.cancel(job.id)
        (row,) = (each for each in client.fleet().workers if each.id == worker)
        assert job.message.startswith("Waiting for a worker that is starting")
        assert ("/disk" in job.message, "/disk" in (row.detail or "")) == (sees, sees)


@pytest.mark.parametrize(
    ("code", "message", "is_shown"),
    [
        ("model_unavailable", "The folder /x cannot be read: Not a directory.", False),
        ("bad_checkpoint", "Its model type is 'INTERNAL'.", False),
        ("filter_failed", "It failed ([Errno 2] No such file or directory: 'names').", False),
        ("filter_failed", "It failed (ValueError: weight must be positive).", True),
        ("no_audio", "The file has no sound.", True),
    ],
)
def test_a_tenant_reads_the_code_of_a_workers_own_fault(farm, scripted, code, message, is_shown):
    tenant = farm.tenant()
    job = tenant.client.submit(SAMPLE_PATH, model=scripted.model)
    with farm.inside.database.transaction() as session:
        jobs.fail(session, jobs.find(session, job.id, lock=True), FarmError(code, message))
    error = wait_for(lambda: tenant.client.job(job.id).error)
    assert (error.code, error.message == message) == (code, is_shown)
