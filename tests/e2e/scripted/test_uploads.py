"""Presigned uploads, as a program without our client sends them."""

import hashlib
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2
import pytest

from stenofarm.services.s3 import PART_BYTES
from tests.support import media
from tests.support.farm import wait_for


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    """Two parts."""
    samples = media.join(media.silence(270), media.speech())
    return media.write_audio(tmp_path_factory.mktemp("big") / "big.wav", samples).read_bytes()


def begin(tenant, content, **fields):
    wanted = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest(), **fields}
    reply = tenant.http.post("/v1/uploads", json=wanted)
    assert reply.status_code == 201
    return reply.json()


def send(part, content, extra=b""):
    data = content[part["offset"] : part["offset"] + part["size"]] + extra
    return httpx2.put(part["url"], content=data, trust_env=False, timeout=60)


def test_an_upload_resumes_and_becomes_one_job(farm, echo, content):
    tenant = farm.tenant()
    upload = begin(tenant, content, filename="long talk.wav")
    first, last = upload["missing"]
    assert send(last, content, extra=b"more").status_code == 403
    assert send(last, content).is_success
    request = {"upload_id": upload["id"], "model": echo.model}
    assert tenant.http.post("/v1/jobs", json=request).json()["code"] == "upload_incomplete"

    again = begin(tenant, content, filename="long talk.wav")
    assert (again["id"], [part["number"] for part in again["missing"]]) == (upload["id"], [1])
    assert send(first, content).is_success
    with ThreadPoolExecutor(6) as pool:
        headers = {"Idempotency-Key": "once"}
        replies = pool.map(
            lambda _: tenant.http.post("/v1/jobs", json=request, headers=headers), range(6)
        )
        (job_id,) = {reply.json().get("id", reply.text) for reply in replies}
    job = tenant.client.wait(job_id)
    assert (job.status, job.filename) == ("completed", "long talk.wav")
    assert job.audio_sha256 == hashlib.sha256(content).hexdigest()

    # Neither the upload's id nor its URLs can touch the job's audio now.
    assert tenant.http.post("/v1/jobs", json=request).json()["code"] == "upload_used"
    assert tenant.http.delete(f"/v1/uploads/{upload['id']}").json()["code"] == "upload_used"
    assert not send(last, bytes(len(content))).is_success
    assert tenant.http.get(f"/v1/jobs/{job_id}/audio").content == content


def test_parts_that_are_not_what_was_declared_fail_the_job(farm, echo, sample):
    tenant = farm.tenant()
    upload = begin(tenant, sample, sha256="0" * 64)
    send(upload["missing"][0], sample)
    job = tenant.http.post("/v1/jobs", json={"upload_id": upload["id"], "model": echo.model})
    assert tenant.client.wait(job.json()["id"]).error.code == "upload_corrupt"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"size": 2**70}, "too_large"),
        ({"size": 1, "filename": "x" * 2**17}, "too_large"),
        ({"size": 0}, "invalid_parameter"),
    ],
)
def test_a_refusal_comes_before_any_part(farm, body, code):
    assert farm.http.post("/v1/uploads", json=body).json()["code"] == code


def test_abandoned_uploads_are_swept_and_a_jobs_audio_is_not(farm, echo, content, sample):
    tenant, before = farm.tenant(), set(farm.unfinished_objects())
    upload = begin(tenant, content)
    send(upload["missing"][1], content)
    job = farm.upload(sample, model=echo.model).json()["id"]
    url = urlsplit(farm.settings.url)
    with socket.create_connection((url.hostname, url.port)) as stalled:
        head = (
            f"POST /v1/jobs HTTP/1.1\r\nHost: farm\r\nAuthorization: Bearer {tenant.key}\r\n"
            f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {2 * PART_BYTES}"
            '\r\n\r\n--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
        )
        stalled.sendall(head.encode() + content)
        wait_for(lambda: len(set(farm.unfinished_objects()) - before) == 2)
        farm.sql("UPDATE leftovers SET erase_at = now()")
        wait_for(lambda: set(farm.unfinished_objects()) <= before)
    assert tenant.http.get(f"/v1/uploads/{upload['id']}").status_code == 404
    assert farm.http.get(f"/v1/jobs/{job}/audio").content == sample
