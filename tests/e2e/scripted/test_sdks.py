"""Other services' SDKs, while a job is slow, fails or meets a limit."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from http.client import HTTPConnection

import assemblyai as aai
import openai
import pytest
from deepgram.core.api_error import ApiError
from sqlalchemy import text

from stenofarm.api.jobs.blocking import KEEP_ALIVE_SECONDS
from stenofarm.api.jobs.retries import RETRY_PAUSE
from stenofarm.errors import FarmError
from stenofarm.models import jobs
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.farm import wait_for
from tests.support.scripted.workers import CHUNKS
from tests.support.sdks import assemblyai_client, deepgram_client, openai_client

TEXT_FORMATS = ("text", "srt", "vtt")


@pytest.fixture
def tenant(farm):
    return farm.tenant()


@pytest.fixture
def aside():
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)


def watched(farm, tenant, **options):
    """Return the SDK's transcriptions, and the lists of its requests and of their responses."""
    requests, responses = [], []
    hooks = {"request": [requests.append], "response": [responses.append]}
    http = openai.DefaultHttpxClient(event_hooks=hooks)
    client = openai_client(farm, tenant.key, http_client=http, **options)
    return client.audio.transcriptions, requests, responses


def test_retries_join_the_running_job_even_in_a_full_queue(farm, scripted, tenant, aside):
    farm.sql("UPDATE tenants SET queued_jobs = 1 WHERE name = :name", name=tenant.name)
    scripted.worker("slow", held=True)
    sdk, requests, _ = watched(farm, tenant, timeout=1, max_retries=20)
    answer = aside(sdk.create, file=SAMPLE_PATH, model=scripted.model)
    wait_for(lambda: len(requests) > 2)
    scripted.signal("slow", "go")
    assert answer.result().text == "slow."
    (job,) = tenant.client.jobs()
    assert answer.result()._request_id == job.id

    # A call of its own, after the end, is new work.
    assert sdk.create(file=SAMPLE_PATH, model=scripted.model, timeout=60)._request_id != job.id


def test_deepgrams_retry_joins_the_running_job_even_in_a_full_queue(
    farm, scripted, tenant, aside, web
):
    farm.sql("UPDATE tenants SET queued_jobs = 1 WHERE name = :name", name=tenant.name)
    scripted.worker("slow", held=True)
    audio, attempts = SAMPLE_PATH.read_bytes(), []

    def forward_and_hang_up(request):
        aside(tenant.http.post, request.path, content=audio)
        wait_for(lambda: list(tenant.client.jobs()))

    def send_the_first_through_a_proxy(request):
        if not attempts:
            web.handlers[request.url.raw_path.decode()] = forward_and_hang_up
            request.url = request.url.copy_with(port=web.server.server_port)
        attempts.append(request)

    sdk = deepgram_client(farm, tenant.key, send_the_first_through_a_proxy).listen.v1.media
    ask = {"request": audio, "model": scripted.model}
    answer = aside(sdk.transcribe_file, **ask)
    (job,) = wait_for(lambda: list(tenant.client.jobs()))
    # The retry's upload has begun.
    wait_for(lambda: farm.sql("SELECT 1 FROM leftovers WHERE job_id > :job", job=job.id))
    scripted.signal("slow", "go")
    assert answer.result().results.channels[0].alternatives[0].transcript == "slow"
    assert (answer.result().metadata.request_id, len(attempts)) == (job.id, 2)

    # A retry may come just after the end. A call well after it is new work.
    move_end = "UPDATE jobs SET ended_at = now() + :offset WHERE id = :job"
    farm.sql(move_end, offset=timedelta(), job=job.id)
    assert sdk.transcribe_file(**ask).metadata.request_id == job.id
    farm.sql(move_end, offset=-RETRY_PAUSE, job=job.id)
    assert sdk.transcribe_file(**ask).metadata.request_id != job.id


def test_a_fetched_url_is_joined_only_by_the_retry_of_a_dropped_request(
    farm, scripted, tenant, aside, web
):
    scripted.worker("slow", held=True)
    url, first = f"{web.url}/latest.wav", SAMPLE_PATH.read_bytes()
    web.pages["/latest.wav"] = first
    sdk = deepgram_client(farm, tenant.key).listen.v1.media
    ask = partial(sdk.transcribe_url, url=url, model=scripted.model)

    def count(condition):
        query = f"SELECT 1 FROM jobs WHERE tenant = :name AND {condition}"
        return len(farm.sql(query, name=tenant.name))

    dropped = HTTPConnection(farm.settings.url.removeprefix("http://"))
    headers = {"Authorization": f"Token {tenant.key}", "Content-Type": "application/json"}
    dropped.request("POST", f"/v1/listen?model={scripted.model}", f'{{"url": "{url}"}}', headers)
    called = ask(callback=web.url).request_id
    wait_for(lambda: count("audio_key IS NOT NULL") == 2)
    dropped.close()
    wait_for(lambda: count("assemblyai ->> 'unanswered_at' IS NOT NULL"))
    retry = aside(ask)
    wait_for(lambda: not count("assemblyai ->> 'unanswered_at' IS NOT NULL"))

    web.pages["/latest.wav"] = second = first[:-2] + b"\x01\x01"
    assert ask(callback=web.url).request_id != called
    other = aside(ask)
    wait_for(lambda: count("audio_key IS NOT NULL") == 4)
    scripted.signal("slow", "go")
    digests = [each.result().metadata.sha256 for each in (retry, other)]
    assert digests == [hashlib.sha256(each).hexdigest() for each in (first, second)]
    assert count("true") == 4
    wait_for(lambda: len(web.posts) == 2)


def test_a_long_wait_is_kept_alive_and_still_reports_how_it_ends(farm, scripted, tenant, aside):
    scripted.worker("slow", held=True)
    sdk, _, responses = watched(farm, tenant, timeout=3 * KEEP_ALIVE_SECONDS)
    ask = {"file": SAMPLE_PATH, "model": scripted.model}
    completing, cancelled = (aside(sdk.create, prompt=each, **ask) for each in ("one", "two"))
    streaming = aside(lambda: list(sdk.create(prompt="two", stream=True, **ask)))
    deleted = aside(lambda: list(sdk.create(prompt="three", stream=True, **ask)))
    texts = [aside(sdk.create, prompt="one", response_format=f, **ask) for f in TEXT_FORMATS]
    heard, listeners = [], {}
    for term in ("kept", "doomed"):
        listen = deepgram_client(farm, tenant.key, on_response=heard.append).listen.v1.media
        options = {"model": scripted.model, "keyterm": term}
        listeners[term] = aside(listen.transcribe_file, request=SAMPLE_PATH.read_bytes(), **options)
    wait_for(lambda: len(responses) == 4 + len(texts) and len(heard) == 2)
    (doomed,) = (job for job in tenant.client.jobs() if job.options["hotwords"] == ["doomed"])
    tenant.client.cancel(doomed.id)
    # The connection drops, and the SDK's retry learns why without starting another job.
    with pytest.raises(ApiError, match="cancelled") as refusal:
        listeners["doomed"].result()
    assert (refusal.value.status_code, refusal.value.body["request_id"]) == (400, doomed.id)
    (unwanted,) = (job for job in tenant.client.jobs() if job.options["prompt"] == "three")
    tenant.client.delete(unwanted.id)
    with pytest.raises(openai.APIError, match="deleted"):
        deleted.result()
    (doomed,) = (job for job in tenant.client.jobs() if job.options["prompt"] == "two")
    tenant.client.cancel(doomed.id)
    with pytest.raises(openai.ConflictError, match="cancelled"):
        cancelled.result()
    with pytest.raises(openai.APIError, match="cancelled"):
        streaming.result()
    scripted.signal("slow", "go")
    assert completing.result().text == "slow."
    assert listeners["kept"].result().results.channels[0].alternatives[0].transcript == "slow"
    assert len(list(tenant.client.jobs())) == 4
    text, srt, vtt = (each.result() for each in texts)
    export = partial(tenant.client.export, completing.result()._request_id)
    assert (text.lstrip(" "), srt.lstrip("\n")) == ("slow.\n", export("srt"))
    assert re.sub("\n\n+", "\n\n", vtt) == export("vtt")


def test_a_stream_gives_text_before_the_job_ends(farm, scripted, tenant, recording):
    scripted.worker("Word")
    sdk, *_ = watched(farm, tenant)
    reducer = farm.child("worker", "reduce")
    reducer.suspend()
    try:
        events = sdk.create(file=recording, model=scripted.model, stream=True)
        first = next(events)
        assert [job.status for job in tenant.client.jobs()] == ["processing"]
    finally:
        reducer.resume()
    *deltas, done = [first, *events]
    assert "".join(each.delta for each in deltas) == done.text == " ".join(["Word."] * CHUNKS)


def test_a_poll_retries_through_a_rate_limit_and_a_cancelled_job_is_an_error(
    farm, scripted, tenant, web
):
    scripted.worker("slow", held=True)
    config = aai.TranscriptionConfig(speech_models=[scripted.model], webhook_url=web.url)
    sdk = aai.Transcriber(client=assemblyai_client(farm, tenant.key))
    transcript = sdk.submit(str(SAMPLE_PATH), config)
    tenant.client.cancel(transcript.id)
    scripted.signal("slow", "go")
    spent = "requests_per_minute = 60, rate_clock = now() + interval '62 s'"
    farm.sql(f"UPDATE tenants SET {spent} WHERE name = :name", name=tenant.name)
    assert tenant.http.get("/v1/usage").status_code == 429
    assert transcript.wait_for_completion().error == "The job was cancelled."
    assert b'"status": "error"' in wait_for(lambda: web.posts)[0][1]


def test_revoking_a_key_ends_its_open_request(farm, scripted, tenant, aside):
    scripted.worker("slow", held=True)
    sdk, requests, _ = watched(farm, tenant)
    answer = aside(sdk.create, file=SAMPLE_PATH, model=scripted.model, stream=True)
    wait_for(lambda: list(tenant.client.jobs()))
    farm.sql("UPDATE api_keys SET revoked_at = now() WHERE tenant = :name", name=tenant.name)
    with pytest.raises(openai.APIError, match="This key was revoked"):
        list(answer.result())
    assert len(requests) == 1
    scripted.signal("slow", "go")


@pytest.mark.parametrize(
    ("code", "status"), [("model_unavailable", 500), ("bad_kernels", 500), ("no_audio", 400)]
)
def test_only_a_fault_of_the_request_is_a_400(farm, scripted, tenant, aside, code, status):
    sdk, *_ = watched(farm, tenant)
    answer = aside(sdk.create, file=SAMPLE_PATH, model=scripted.model)
    (job,) = wait_for(lambda: list(tenant.client.jobs()))
    with farm.inside.database.transaction() as session:
        jobs.fail(session, jobs.find(session, job.id, lock=True), FarmError(code, "Why."))
    with pytest.raises(openai.APIStatusError) as refusal:
        answer.result()
    assert (refusal.value.status_code, refusal.value.code) == (status, code)
    assert tenant.http.get(f"/v2/transcript/{job.id}/srt").status_code == status


def test_a_request_outlasts_a_lost_database_connection(farm, scripted, tenant, aside):
    scripted.worker("slow", held=True)
    sdk, *_ = watched(farm, tenant, max_retries=0)
    answer = aside(sdk.create, file=SAMPLE_PATH, model=scripted.model)
    scripted.wait_until_busy("slow")
    end_the_look = (
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE wait_event_type = 'Lock' AND query LIKE 'SELECT jobs.%'"
    )
    with farm.inside.database.transaction() as session:
        session.execute(text("LOCK TABLE jobs"))
        wait_for(lambda: farm.sql(end_the_look))
    scripted.signal("slow", "go")
    assert answer.result().text == "slow."
