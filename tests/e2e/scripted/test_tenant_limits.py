"""What a tenant other than the operator's may name and store."""

import pytest

from stenofarm.models import quotas
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import run, wait_for

SAMPLE = SAMPLE_PATH.read_bytes()


@pytest.mark.parametrize(
    "model", ["/srv/models/ours", "someone/anything", "whisper-large-v3", "scripted/listed@v2"]
)
def test_only_the_operator_may_name_a_model_that_is_not_listed(farm, model):
    http, files = farm.tenant().http, {"file": SAMPLE}
    refusal = http.post("/v1/jobs", data={"model": model}, files=files)
    assert (refusal.status_code, refusal.json()["code"]) == (403, "model_refused")
    assert http.post("/v1/audio/transcriptions", data={"model": model}, files=files).is_client_error
    assert http.get("/v1/jobs").json()["jobs"] == []
    farm.client.delete(farm.upload(SAMPLE, model=model).json()["id"])


def test_only_the_operator_has_no_limits_by_default(farm):
    assert farm.tenant().client.usage().limits == quotas.DEFAULTS
    assert set(farm.client.usage().limits.model_dump().values()) == {None}


def test_every_way_in_counts_towards_stored_bytes_and_deleting_makes_room(farm, echo, web):
    tenant, size = farm.tenant(), len(SAMPLE)
    done = run("tenants", "limit", tenant.name, f"--stored-bytes={size * 5 // 2}", env=farm.env)
    assert done.returncode == 0, done.stderr
    web.pages["/a.wav"] = SAMPLE
    job = tenant.client.wait(tenant.client.submit(f"{web.url}/a.wav", model=echo.model).id)
    upload = tenant.http.post("/v1/uploads", json={"size": size}).raise_for_status().json()

    def by_form():
        return tenant.http.post("/v1/jobs", data={"model": echo.model}, files={"file": SAMPLE})

    assert by_form().json()["code"] == "storage_limit"
    assert tenant.http.post("/v1/uploads", json={"size": size}).json()["code"] == "storage_limit"
    for content in (SAMPLE, iter([SAMPLE])):
        assert "may store" in tenant.http.post("/v2/upload", content=content).json()["error"]
    fetched = tenant.client.wait(tenant.client.submit(f"{web.url}/a.wav", model=echo.model).id)
    assert fetched.error.code == "storage_limit"

    tenant.client.delete(job.id)
    tenant.http.post(f"/v1/jobs/{fetched.id}/retry").raise_for_status()
    assert tenant.client.wait(fetched.id).status == "completed"
    tenant.http.delete(f"/v1/uploads/{upload['id']}").raise_for_status()
    assert by_form().status_code == 202


def test_recordings_that_arrive_at_once_cannot_share_the_same_room(farm, echo, web):
    tenant = farm.tenant()
    farm.sql("UPDATE tenants SET stored_bytes = :n WHERE name = :t", n=len(SAMPLE), t=tenant.name)
    upload = "/v1/uploads"

    def take_the_room():
        taken.append(tenant.http.post(upload, json={"size": 1}).raise_for_status().json()["id"])

    def answer(request):
        take_the_room()
        request.answer(200, SAMPLE)

    taken, web.handlers["/a.wav"] = [], answer
    job = tenant.client.wait(tenant.client.submit(f"{web.url}/a.wav", model=echo.model).id)
    assert job.error.code == "storage_limit"
    assert farm.objects(f"jobs/{job.id}/") == []
    tenant.http.delete(f"{upload}/{taken.pop()}").raise_for_status()

    def stolen():
        yield SAMPLE
        wait_for(lambda: set(farm.sql("SELECT job_id FROM leftovers")) - begun)
        take_the_room()

    begun = set(farm.sql("SELECT job_id FROM leftovers"))
    assert "may store" in tenant.http.post("/v2/upload", content=stolen()).json()["error"]


def test_a_repeated_request_gets_its_job_though_that_took_the_last_room(farm, echo):
    tenant = farm.tenant()
    farm.sql("UPDATE tenants SET stored_bytes = :n WHERE name = :t", n=len(SAMPLE), t=tenant.name)
    form = {"data": {"model": echo.model}, "files": {"file": SAMPLE}}
    first, again, other = (
        tenant.http.post("/v1/jobs", headers={"Idempotency-Key": key}, **form).json()
        for key in "aab"
    )
    assert again.get("id") == first["id"]
    assert other["code"] == "storage_limit"


def test_a_page_of_jobs_with_large_options_ends_early_and_the_next_goes_on(farm, scripted):
    tenant = farm.tenant()
    phrases = [f"{number:0100}" for number in range(1000)]
    options = {"logits_filters": [{"name": "suppress", "arguments": {"phrases": phrases}}]}
    made = [
        tenant.client.submit(SAMPLE_PATH, model=scripted.model, **options).id for _ in range(27)
    ]
    first = tenant.http.get("/v1/jobs?limit=1000").json()
    assert len(first["jobs"]) < len(made)
    assert first["jobs"][0]["options"]["logits_filters"] == options["logits_filters"]
    assert [job.id for job in tenant.client.jobs()] == made[::-1]
    for job in made:
        tenant.client.delete(job)


def test_a_retry_cannot_bring_back_a_model_that_is_no_longer_listed(farm, scripted):
    tenant = farm.tenant()
    job = tenant.client.submit(SAMPLE_PATH, model=scripted.model).id
    tenant.client.cancel(job)
    farm.sql("UPDATE jobs SET model = '/srv/models/ours' WHERE id = :job", job=job)
    assert tenant.http.post(f"/v1/jobs/{job}/retry").json()["code"] == "model_refused"
