"""Long transcripts on their way into the store and out of it, also when it fails."""

import asyncio
from functools import partial

import httpx2
import psutil
import pytest
from botocore.exceptions import ResponseStreamingError

from stenofarm.api.auth import load_job
from stenofarm.api.jobs.read import StoredTranscript, _write_stored
from stenofarm.api.process_pool import MAX_CONCURRENT_ITEMS, ProcessPool
from stenofarm.models import jobs
from stenofarm.services import objects
from stenofarm.services.s3 import PART_BYTES
from stenofarm.speech.sample import SAMPLE_PATH
from tests.e2e.conftest import api_in_this_process
from tests.support.farm import is_gone, wait_for
from tests.support.readings import render

FORMATS = ("json", "txt", "srt", "vtt")
OUTAGE = ResponseStreamingError(error="the store went away")


def key_of(farm, job_id):
    with farm.inside.database.transaction() as session:
        return jobs.find(session, job_id).transcript_key


@pytest.fixture(scope="module")
def long_job(farm):
    """A job whose transcript takes several blocks in every format, laid out as it first was."""
    job = farm.client.submit(SAMPLE_PATH)
    transcript = farm.client.result(job.id)
    first = transcript.segments[0]
    transcript.segments = [first.model_copy(update={"text": "x" * 1000, "words": []})] * 150
    farm.inside.storage.put(key_of(farm, job.id), transcript.model_dump_json().encode())
    return job.id, transcript


@pytest.mark.parametrize("format", FORMATS)
def test_a_transcript_of_the_first_release_opens_whole(farm, long_job, format):
    job_id, transcript = long_job
    assert farm.client.export(job_id, format) == render(transcript, format)


@pytest.mark.parametrize("format", FORMATS)
def test_a_failing_store_sets_the_status(long_job, second_api, format, monkeypatch):
    http, storage = second_api

    def failing(*_):
        yield from ()
        raise OUTAGE

    monkeypatch.setattr(storage, "read", failing)
    reply = http.get(f"/v1/jobs/{long_job[0]}/transcript?format={format}")
    assert (reply.status_code, reply.json()["code"]) == (503, "unavailable")


def test_a_store_that_fails_late_never_gives_a_part_as_the_whole(
    farm, long_job, second_api, monkeypatch
):
    http, storage = second_api

    def failing_late(key, _):
        yield farm.inside.storage.get(key)[:-1000]
        raise OUTAGE

    monkeypatch.setattr(storage, "read", failing_late)
    with http.stream("GET", f"/v1/jobs/{long_job[0]}/transcript") as reply:
        assert reply.status_code == 200
        with pytest.raises(httpx2.RemoteProtocolError):
            reply.read()


@pytest.mark.parametrize("format", ["txt", "srt", "vtt"])
def test_an_export_that_fails_late_never_gives_a_part_as_the_whole(farm, long_job, format):
    job_id, transcript = long_job
    farm.inside.storage.put(key_of(farm, job_id), transcript.model_dump_json().encode()[:-1000])
    try:
        with farm.http.stream("GET", f"/v1/jobs/{job_id}/transcript?format={format}") as reply:
            assert reply.status_code == 200
            with pytest.raises(httpx2.RemoteProtocolError):
                reply.read()
    finally:
        farm.inside.storage.put(key_of(farm, job_id), transcript.model_dump_json().encode())


def test_a_long_export_is_made_by_a_child_of_low_priority_that_is_replaced(farm, long_job):
    job_id, transcript = long_job
    api = farm.child("api", "--fd")
    farm.client.export(job_id, "srt")
    first = api.children()
    assert first
    for child in first:
        assert child.nice() > api.nice()
        child.kill()
    wait_for(lambda: not api.children())
    assert farm.client.export(job_id, "srt") == render(transcript, "srt")


def test_children_end_with_their_api(farm, long_job):
    before = set(psutil.Process().children())
    with api_in_this_process(farm) as (http, _):
        http.get(f"/v1/jobs/{long_job[0]}/transcript?format=txt").raise_for_status()
        (child,) = set(psutil.Process().children()) - before
    wait_for(lambda: is_gone(child))


def test_readers_that_stall_hold_up_no_other_export(farm, long_job):
    job_id, transcript = long_job

    async def stall_some_and_read_one():
        job, pool = await load_job(farm.inside, "default", job_id), ProcessPool(farm.inside)
        work = partial(
            _write_stored, partial(StoredTranscript.write, format="txt"), job, None, None
        )
        *stalled, last = (
            pool.stream("default", work, False) for _ in range(3 * MAX_CONCURRENT_ITEMS)
        )
        for each in stalled:
            await anext(each)
        text = b"".join([block async for block in last])
        pool.close()
        return text.decode()

    assert asyncio.run(stall_some_and_read_one()) == render(transcript, "txt")


def test_a_lost_transcript_is_said_to_be_lost(farm):
    job = farm.client.submit(SAMPLE_PATH)
    farm.client.result(job.id)
    farm.inside.storage.delete_under(key_of(farm, job.id))
    native = f"/v1/jobs/{job.id}/transcript"
    for path in (native, f"{native}?format=srt", f"/v2/transcript/{job.id}"):
        reply = farm.http.get(path)
        assert (reply.status_code, reply.json()["code"]) == (410, "transcript_lost")
        assert f"/v1/jobs/{job.id}/retry" in reply.text


def test_an_unfinished_transcript_leaves_nothing_in_the_store(farm):
    storage, key = farm.inside.storage, "unfinished/transcript.json"

    def uploads():
        listing = storage.client.list_multipart_uploads(Bucket=storage.bucket, Prefix=key)
        return listing.get("Uploads", [])

    def blocks():
        yield bytes(PART_BYTES)
        assert uploads()
        raise OUTAGE

    with pytest.raises(ResponseStreamingError):
        objects.write_whole(storage, key, blocks())
    assert (uploads(), farm.objects(key)) == ([], [])
