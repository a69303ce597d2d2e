"""Long transcripts on their way into the store and out of it, also when it fails."""

import httpx2
import pytest
from botocore.exceptions import ResponseStreamingError

from stenofarm import objects
from stenofarm.models import jobs
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.storage import PART_BYTES
from stenofarm.transcript.formats import MEDIA_TYPES, render

OUTAGE = ResponseStreamingError(error="the store went away")


@pytest.fixture(scope="module")
def long_job(farm):
    """A job whose transcript takes several blocks in every format, laid out as it first was."""
    job = farm.client.submit(SAMPLE_PATH)
    transcript = farm.client.result(job.id)
    first = transcript.segments[0]
    transcript.segments = [first.model_copy(update={"text": "x" * 1000, "words": []})] * 150
    with farm.inside.database.transaction() as session:
        key = jobs.find(session, job.id).transcript_key
    farm.inside.storage.put(key, transcript.model_dump_json().encode())
    return job.id, transcript


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_a_transcript_of_the_first_release_opens_whole(farm, long_job, format):
    job_id, transcript = long_job
    assert farm.client.export(job_id, format) == render(transcript, format)


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_a_failing_store_never_gives_a_part_as_the_whole(
    farm, long_job, second_api, format, monkeypatch
):
    http, storage = second_api
    path = f"/v1/jobs/{long_job[0]}/transcript?format={format}"

    def failing_at_once(key):
        yield from ()
        raise OUTAGE

    def failing_late(key):
        yield farm.inside.storage.get(key)[:-1000]
        raise OUTAGE

    monkeypatch.setattr(storage, "read", failing_at_once)
    reply = http.get(path)
    assert (reply.status_code, reply.json()["code"]) == (503, "unavailable")

    monkeypatch.setattr(storage, "read", failing_late)
    with http.stream("GET", path) as reply:
        assert reply.status_code == 200
        with pytest.raises(httpx2.RemoteProtocolError):
            reply.read()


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
