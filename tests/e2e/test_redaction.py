"""A card number is planted in a recording, on real weights, and must then be found nowhere."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import assemblyai as aai
import pytest

from stenofarm.audio.pcm import to_floats
from tests.support import media, planted
from tests.support.audio_files import encoded
from tests.support.farm import wait_for
from tests.support.holds import finish_cleanup, installed_holds
from tests.support.planted import GROUPS, NUMBER, reveals
from tests.support.sdks import deepgram_client, transcriber_for

CALL = encoded([to_floats(planted.call())])
# The stages before which a job's words, its plain transcript and its original are in the store.
STAGES = ("reduce", "redact", "erase")
# Within the number, and on a sample's boundary.
RANGE = {"Range": "bytes=40000-200001"}
# They would end the job, so they are tried last, in this order.
ENDING = (
    "POST /v1/jobs/{job_id}/cancel",
    "DELETE /v1/jobs/{job_id}/audio",
    "DELETE /v2/transcript/{job_id}",
    "DELETE /v1/jobs/{job_id}",
)


@pytest.fixture(scope="module")
def holds(farm):
    with installed_holds(farm) as holds:
        yield holds


@pytest.fixture(scope="module")
def operations(farm):
    """Each route of the OpenAPI document, with every combination of its query's choices."""
    document = farm.http.get("/openapi.json").json()

    def choices(parameter):
        schema = parameter["schema"]
        if parameter["name"] == "words":
            return [",".join([*GROUPS, NUMBER, "".join(GROUPS), "seven three one nine"])]
        if parameter["name"] == "q":
            return [GROUPS[0], NUMBER, "card"]
        if "$ref" in schema:
            schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        return schema.get("enum") or ([False, True] if schema.get("type") == "boolean" else [])

    def queries(operation):
        # These options are those of a new job, and not views of one that exists.
        if operation.get("tags") == ["Deepgram"]:
            return [{}]
        in_query = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
        values = {each["name"]: choices(each) for each in in_query if choices(each)}
        return [dict(zip(values, each, strict=True)) for each in product(*values.values())]

    return {
        f"{method.upper()} {path}": queries(operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def revealing_routes(farm, tenant, job_id, operations):
    """Try each route on the job, and return those that give the number away."""
    http, nobody = tenant.http, farm.http_as(None)
    events = http.get(f"/v1/jobs/{job_id}/webhooks").json().get("events") or [{"id": "none"}]
    upload = farm.sql("SELECT id FROM uploads WHERE job_id = :job", job=job_id) or [["none"]]
    ids = {"job_id": job_id, "event_id": events[0]["id"], "upload_id": upload[0][0]}
    ids |= {"voice_id": "none", "batch_id": "none", "model": "whisper-tiny"}
    bodies = {"POST /v1/voices": {"name": "Caller", "job_id": job_id, "speaker": "A"}}
    replies = []
    for route, queries in operations.items():
        method, path = route.split()
        body = None if method in ("GET", "DELETE") else bodies.get(route, {"job_id": job_id})
        for query in queries:
            reply = http.request(method, path.format(**ids), params=query, json=body)
            replies.append((route, reply))
            if route == "POST /v1/tickets" and reply.is_success:
                ticketed = f"/v1/jobs/{job_id}/audio?ticket={reply.json()['ticket']}"
                replies.append(("ticket", nobody.get(ticketed)))
            elif route.endswith("/redacted-audio") and reply.status_code == 200:
                replies.append((route, nobody.get(reply.json()["redacted_audio_url"])))
    audio = f"/v1/jobs/{job_id}/audio"
    replies += [("range", http.get(audio, headers=RANGE)), ("metrics", farm.http.get("/metrics"))]
    assert http.head(audio).status_code == http.get(audio).status_code
    assert not [route for route, reply in replies if reply.status_code in (401, 403, 500)]
    return {
        route
        for route, reply in replies
        if reveals(reply.content) or reveals(json.dumps(dict(reply.headers)).encode())
    }


def without_ending(operations):
    return {route: queries for route, queries in operations.items() if route not in ENDING}


class OpenAIStream:
    """A streamed transcription, whose events are gathered as they come."""

    def __init__(self, farm, tenant, pool, **fields):
        self.events = []
        form = {"model": "whisper-1", "stream": "true", "include[]": "logprobs", **fields}
        self.ended = pool.submit(self._read, farm.http_as(tenant.key), form)
        query = "SELECT id FROM jobs WHERE tenant = :tenant AND dialect = 'openai'"
        self.job_id = wait_for(lambda: farm.sql(query, tenant=tenant.name))[0].id

    def _read(self, http, form):
        request = {"data": form, "files": {"file": CALL}}
        with http.stream("POST", "/v1/audio/transcriptions", **request) as reply:
            for line in reply.raise_for_status().iter_lines():
                if line.startswith("data: {"):
                    self.events.append(json.loads(line.removeprefix("data: ")))

    def reveals(self):
        return reveals(json.dumps(self.events).encode())


@pytest.fixture
def pool():
    # A stream that a failed test leaves held must not keep the test from ending.
    yield (threads := ThreadPoolExecutor(1))
    threads.shutdown(wait=False)


@pytest.mark.parametrize(
    "text",
    [
        "It is 7319-5276.",
        "7319527639255276",
        "ending in 5276",
        "Seven, three, one, nine.",
        json.dumps([{"word": digit, "start": 0} for digit in "3925"]),
        json.dumps([{"token": token, "id": 1} for token in (" 52", "76", "39", "25")]),
    ],
)
def test_the_search_knows_each_spelling(text):
    assert reveals(text.encode())


def test_the_search_finds_the_number_of_a_plain_job(farm, holds, operations, pool):
    tenant = farm.tenant()
    holds.before(tenant, "reduce")
    stream = OpenAIStream(farm, tenant, pool, prompt=f"The number is {NUMBER}.")
    job = stream.job_id
    holds.wait_until_parked(job, "reduce")
    wait_for(stream.reveals)
    of_any_job = {"GET /v1/jobs/{job_id}/transcript", "GET /v1/jobs/{job_id}/audio"}
    of_any_job |= {"ticket", "range"}
    assert revealing_routes(farm, tenant, job, without_ending(operations)) >= of_any_job
    found = planted.search_objects(farm, farm.objects(f"jobs/{job}/"))
    assert {key.split("/")[2] for key in found} == {"audio", "chunks", "results"}
    assert any(job in row for row in planted.search_rows(farm))

    holds.release(tenant, "reduce")
    stream.ended.result()
    parts = ("", "/srt", "/vtt", "/sentences", "/paragraphs", "/word-search")
    theirs = {f"GET /v2/transcript/{{job_id}}{part}" for part in parts}
    of_any_job.add("GET /v1/search")
    assert revealing_routes(farm, tenant, job, without_ending(operations)) >= of_any_job | theirs
    assert any(f"passage of {job}" in row for row in planted.search_rows(farm))
    tenant.client.delete(job)


def test_a_redacted_jobs_number_is_never_served_and_nowhere_left(
    farm, holds, operations, pool, web
):
    tenant, earlier_objects = farm.tenant(), set(farm.objects(""))
    earlier_rows = set(planted.search_rows(farm))
    holds.before(tenant, *STAGES)
    options = {"redact": "card", "top_logprobs": "3", "hotwords": NUMBER, "webhook_url": web.url}
    ours = tenant.http.post("/v1/jobs", data=options, files={"file": CALL}).json()["id"]
    sdk = transcriber_for(farm, tenant.key)
    config = aai.TranscriptionConfig(webhook_url=web.url, keyterms_prompt=[NUMBER])
    config.set_redact_pii(True, redact_audio=True, policies=["credit_card_number"])
    theirs = sdk.submit(upload_url := sdk.upload_file(CALL), config)
    stream = OpenAIStream(farm, tenant, pool, redact="card")
    views = {"utterances": True, "paragraphs": True, "callback": web.url}
    listened = deepgram_client(farm, tenant.key).listen.v1.media.transcribe_file(
        request=CALL, redact="pci", keyterm=NUMBER, replace=f"{NUMBER}:{NUMBER}", **views
    )
    jobs = (ours, theirs.id, stream.job_id, listened.request_id)

    def check_every_route():
        for job in jobs:
            assert revealing_routes(farm, tenant, job, without_ending(operations)) == set()
        with pytest.raises(aai.TranscriptError, match="Upload the recording again"):
            sdk.submit(upload_url)

    for stage in STAGES:
        for job in jobs:
            holds.wait_until_parked(job, stage)
        check_every_route()
        assert stream.events == []
        holds.release(tenant, stage)
    assert {tenant.client.wait(job).status for job in jobs} == {"completed"}

    # No cleanup task has run: a job that is seen to be completed has no original.
    assert planted.search_objects(farm, set(farm.objects("")) - earlier_objects) == []
    stream.ended.result()
    wait_for(lambda: len(web.posts) >= 4 and any(b"[CARD]" in body for _, body in web.posts))
    check_every_route()
    assert not stream.reveals()
    assert not any(reveals(body) for _, body in web.posts)
    assert set(planted.search_rows(farm)) <= earlier_rows
    logs = planted.read_logs(farm)
    assert any(ours in line for line in logs)
    assert [line for line in logs if reveals(line.encode())] == []

    # Only the number is gone, from the text and from the audio.
    masked_audio = tenant.http.get(f"/v1/jobs/{ours}/audio").content
    heard = tenant.http.post("/v1/jobs", files={"file": masked_audio}).json()["id"]
    texts = [tenant.client.result(job).text for job in (ours, heard)] + [stream.events[-1]["text"]]
    for text in texts:
        assert media.stems(text)[-10:] == media.stems(" ".join(media.SAMPLE_WORDS))[-10:]
        assert not reveals(text.encode())
    assert texts[0].count("[CARD]") == texts[2].count("[CARD]") == 1

    ending = {route: operations[route] for route in ENDING}
    for job in jobs:
        assert revealing_routes(farm, tenant, job, ending) == set()
    finish_cleanup(farm, tenant)
    assert [key for job in jobs for key in farm.objects(f"jobs/{job}/")] == []
