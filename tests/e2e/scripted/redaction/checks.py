"""Submits jobs for the `caller` worker, and checks what they leave."""

from stenofarm.speech.sample import SAMPLE_PATH
from tests.support import planted

MASKED = "My card number is [CARD] thanks."


def submit(tenant, scripted, source=SAMPLE_PATH, **options):
    return tenant.client.submit(source, model=scripted.model, redact="card", **options).id


def folders(farm, job):
    return [key.split("/")[2] for key in farm.objects(f"jobs/{job}/")]


def check_only_masked_copies_are_left(farm, tenant, job):
    assert tenant.client.result(job).text == MASKED
    assert folders(farm, job) == ["audio", "transcripts"]
    assert tenant.http.get(f"/v1/jobs/{job}/audio").content.startswith(b"fLaC")
    assert planted.search_objects(farm, farm.objects(f"jobs/{job}/")) == []
