"""The way of a job, through the public API of a farm with real weights."""

import hashlib
import json
import re
from contextlib import suppress
from itertools import pairwise

import psutil
import pysubs2
import pytest
from standardwebhooks import Webhook

from stenofarm.client import StenofarmError
from stenofarm.models import tenants
from stenofarm.models.dialects import NATIVE, dialect_for_path
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support import media
from tests.support.farm import wait_for


def words_of(transcript):
    return [word for segment in transcript.segments for word in segment.words]


def test_a_long_recording_comes_back_whole_and_in_order(farm, tmp_path):
    # Long pauses give each repetition a chunk, and so the job several tasks.
    times, pause = 10, 22
    period = len(media.speech()) / 16000 + pause
    path = media.write_audio(tmp_path / "long.mp3", media.speech(times, pause=pause))
    seen = []
    job = farm.client.submit(path)
    transcript = farm.client.result(job.id, on_progress=lambda job: seen.append(job.progress))

    assert media.plain_words(transcript.text) == media.SAMPLE_WORDS * times
    words = words_of(transcript)
    assert all(a.start < a.end <= b.start for a, b in pairwise(words))
    assert all(0 < word.confidence <= 1 for word in words)
    for repeat, word in enumerate(words[:: len(media.SAMPLE_WORDS)]):
        assert word.start - repeat * period == pytest.approx(0.2, abs=0.3)
    assert seen == sorted(seen)
    assert seen[-1] == 1
    job = farm.client.job(job.id)
    assert (job.language, job.duration) == ("en", transcript.duration)
    assert job.language_probability > 0.9
    assert job.audio_sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    wait_for(lambda: not farm.objects(f"jobs/{job.id}/chunks/"))


def test_every_format_holds_the_same_words(farm, sample):
    reply = farm.upload(sample, language="English")
    assert reply.status_code == 202
    job = farm.http.get(reply.headers["location"], params={"wait": 120}).json()
    assert job["status"] == "completed"
    texts = [farm.client.transcript(job["id"]).text, farm.client.export(job["id"], "txt")]
    for format in ("srt", "vtt"):
        cues = pysubs2.SSAFile.from_string(farm.client.export(job["id"], format), format)
        texts.append(" ".join(cue.plaintext for cue in cues))
    assert [media.plain_words(text) for text in texts] == [media.SAMPLE_WORDS] * 4


def test_word_times_can_be_left_out(farm):
    transcript = farm.client.result(farm.client.submit(SAMPLE_PATH, word_timestamps=False).id)
    assert media.plain_words(transcript.text) == media.SAMPLE_WORDS
    assert words_of(transcript) == []


def test_a_video_is_fetched_through_a_redirect(farm, web, tmp_path):
    web.pages["/film"] = media.write_video(tmp_path / "film.mp4", media.speech()).read_bytes()
    web.redirects["/episode"] = "/film"
    transcript = farm.client.result(farm.client.submit(f"{web.url}/episode").id)
    assert media.plain_words(transcript.text) == media.SAMPLE_WORDS


def test_a_recording_is_read_from_a_bucket(farm, sample):
    store = farm.inside.storage.client
    store.create_bucket(Bucket="archive")
    store.put_object(Bucket="archive", Key="calls/ünï #1?.wav", Body=sample)
    transcript = farm.client.result(farm.client.submit("s3://archive/calls/ünï #1?.wav").id)
    assert media.plain_words(transcript.text) == media.SAMPLE_WORDS
    with pytest.raises(StenofarmError, match="NoSuchKey"):
        farm.client.result(farm.client.submit("s3://archive/absent.wav").id)


@pytest.mark.parametrize("url", ["s3://archive", "s3://archive/", "s3://archive/calls/2025/"])
def test_a_prefix_is_refused(farm, url):
    with pytest.raises(StenofarmError, match="cannot list") as refusal:
        farm.client.submit(url)
    assert refusal.value.status == 422


def test_no_route_ignores_a_query_parameter(farm):
    paths = farm.http.get("/openapi.json").json()["paths"]
    for path in ("/", "/healthz", "/readyz", "/metrics"):
        paths.pop(path, None)
        assert farm.http.get(path, params={"utm_source": "mail"}).is_success
    for path, methods in paths.items():
        for method in methods:
            reply = farm.http.request(method, re.sub("{.*?}", "x", path), params={"older": "1"})
            is_ours = dialect_for_path(path) is NATIVE
            assert reply.status_code == (422 if is_ours else 400), (method, path)
            assert "'older'" in reply.text
    assert "Did you mean status?" in farm.http.get("/v1/jobs?stauts=failed").json()["detail"]
    assert farm.http.get("/v1/jobs?status=failed&status=queued").status_code == 422


def test_silence_completes_with_no_words(farm, tmp_path):
    path = media.write_audio(tmp_path / "quiet.flac", media.silence(40))
    transcript = farm.client.result(farm.client.submit(path).id)
    assert (transcript.text, transcript.segments) == ("", [])
    assert [(gap.start, gap.end, gap.reason) for gap in transcript.gaps] == [(0, 40, "no_speech")]


def test_a_webhook_is_signed_and_retried_under_one_id(farm, web):
    web.refusals = 2
    metadata = {"episode": 'Ünï "7"\n<b>', "n": [1, 2.5, None]}
    job = farm.client.submit(SAMPLE_PATH, webhook_url=f"{web.url}/hook", metadata=metadata)
    wait_for(lambda: len(web.posts) == 3)
    verifier = Webhook(farm.settings.webhook_secret)
    events = [verifier.verify(body, headers) for headers, body in web.posts]
    assert len({headers["webhook-id"] for headers, _ in web.posts}) == 1
    assert events[-1]["type"] == "job.completed"
    assert events[-1]["data"] == farm.http.get(f"/v1/jobs/{job.id}").json()
    assert events[-1]["data"]["metadata"] == metadata


def test_a_failed_job_has_a_webhook_too(farm, web):
    farm.upload(b"Dear diary", webhook_url=web.url)
    event = json.loads(wait_for(lambda: web.posts)[0][1])
    assert (event["type"], event["data"]["status"]) == ("job.failed", "failed")


def test_an_idempotency_key_gives_one_job(farm, sample):
    key = {"Idempotency-Key": "episode-7"}
    first, again = (farm.upload(sample, headers=key).json() for _ in range(2))
    assert first["id"] == again["id"]
    other = farm.upload(sample, headers=key, language="de")
    assert (other.status_code, other.json()["code"]) == (409, "idempotency_conflict")
    owners = {key.split("/")[1] for key in farm.objects()}
    assert max(owners) == first["id"]


def test_the_recording_comes_back_in_ranges(farm, sample):
    url = f"/v1/jobs/{farm.upload(sample).json()['id']}/audio"
    assert farm.http.get(url).content == sample
    assert farm.http.head(url).headers["content-length"] == str(len(sample))
    for header, part in (("0-9", slice(10)), ("100-", slice(100, None)), ("-5", slice(-5, None))):
        reply = farm.http.get(url, headers={"Range": f"bytes={header}"})
        assert (reply.status_code, reply.content) == (206, sample[part])
    assert farm.http.get(url, headers={"Range": f"bytes={len(sample)}-"}).status_code == 416


def test_an_uploaded_page_is_never_served_as_one(farm):
    job = farm.upload(b"<script></script>", name="page.html").json()
    reply = farm.http.get(f"/v1/jobs/{job['id']}/audio")
    assert reply.headers["content-type"] == "application/octet-stream"


def test_a_large_upload_is_not_held_in_memory(farm, tmp_path):
    size = 60 * 2**20
    path = tmp_path / "large.bin"
    path.write_bytes(b"no sound " * (size // 9))
    api, memory = psutil.Process(farm.child(" api ").pid), []
    job = farm.client.submit(path, on_upload=lambda *_: memory.append(api.memory_info().rss))
    assert max(memory) - memory[0] < size * 0.75
    assert farm.http.get(f"/v1/jobs/{job.id}/audio").content == path.read_bytes()


def test_deleting_erases_the_objects(farm):
    job = farm.client.wait(farm.client.submit(SAMPLE_PATH).id)
    assert farm.objects(f"jobs/{job.id}/")
    assert farm.http.post(f"/v1/jobs/{job.id}/cancel").json()["code"] == "job_ended"
    farm.client.delete(job.id)
    assert not farm.objects(f"jobs/{job.id}/")
    assert farm.http.get(f"/v1/jobs/{job.id}").status_code == 404
    assert job.id not in [listed.id for listed in farm.client.jobs()]


def test_a_tenant_pages_through_its_own_jobs_only(farm):
    foreign = farm.upload(b"not theirs").json()["id"]
    with farm.inside.database.transaction() as session:
        tenants.ensure_tenant(session, "radio")
        tenants.add_key(session, "radio", "radio-key")
    with farm.http_as("radio-key") as http:
        own = [http.post("/v1/jobs", files={"file": b"x"}).json()["id"] for _ in range(3)]
        first = http.get("/v1/jobs", params={"limit": 2}).json()
        rest = http.get("/v1/jobs", params={"limit": 2, "cursor": first["next_cursor"]}).json()
        assert [job["id"] for job in first["jobs"] + rest["jobs"]] == own[::-1]
        assert rest["next_cursor"] is None
        routes = ("GET ", "GET /audio", "GET /transcript", "POST /cancel", "DELETE ")
        for method, route in (entry.split(" ") for entry in routes):
            assert http.request(method, f"/v1/jobs/{foreign}{route}").status_code == 404
        refused = http.post("/v1/jobs", json={"audio_url": "s3://archive/a.wav"}).json()
        assert "STENOFARM_SOURCE_BUCKETS" in refused["detail"]


def test_another_model_gets_a_worker_on_demand(farm):
    job = farm.client.submit(SAMPLE_PATH, model="openai/whisper-base")
    assert farm.client.result(job.id).model == "whisper-base"
    fleet = farm.client.fleet()
    assert fleet.default_model == "whisper-tiny"
    assert {worker.model for worker in fleet.workers} == {"whisper-tiny", "whisper-base"}


def test_a_model_whose_workers_die_while_loading_fails_its_job(farm):
    job = farm.client.submit(SAMPLE_PATH, model="/out/of/memory")

    def kill_its_worker():
        with suppress(StopIteration, psutil.Error):
            farm.child("--model=/out/of/memory").kill()
        return farm.client.job(job.id).error

    assert "too little memory" in wait_for(kill_its_worker).message
