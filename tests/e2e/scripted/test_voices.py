"""Known voices belong to one tenant, and an enrolment leaves nothing else, however it ends.

The scripted networks take all speech for one voice. tests/full/test_sdk_speakers.py has real ones.
"""

import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx2
import openai
import pytest

from stenofarm.models import failures, voices
from stenofarm.models.tables import new_id
from stenofarm.speech.sample import SAMPLE_PATH
from tests.e2e.scripted.test_diarization import without_the_real_diarizer  # noqa: F401
from tests.support import media
from tests.support.farm import wait_for
from tests.support.sdks import openai_client

CLIP = SAMPLE_PATH.read_bytes()


@pytest.fixture
def tenant(farm):
    return farm.tenant()


def enrol(tenant, clip=CLIP, **fields):
    files = {"file": ("clip.wav", clip)}
    return tenant.http.post("/v1/voices", data={"name": "Host", **fields}, files=files)


def diarized(tenant, echo):
    job = tenant.client.submit(SAMPLE_PATH, model=echo.model, diarize=True)
    return tenant.client.wait(job.id)


def speakers(tenant, job):
    return {segment.speaker for segment in tenant.client.transcript(job.id).segments}


def enrolments(farm, tenant):
    rows = farm.sql("SELECT id FROM jobs WHERE tenant = :t AND is_enrolment", t=tenant.name)
    return [row.id for row in rows]


def is_erased(farm, tenant, job_id):
    return not enrolments(farm, tenant) and not farm.objects(f"jobs/{job_id}/")


def test_a_voice_names_only_its_tenants_jobs_until_it_is_erased(farm, scripted, echo, tenant):
    scripted.diarizer("voices")
    other, objects = farm.tenant(), set(farm.objects())
    reply = enrol(tenant, name=" <Host>\n")
    voice = reply.json()
    assert (reply.status_code, voice["name"], voice["network"]) == (201, "<Host>", "scripted")
    assert voice.keys() == {"id", "name", "seconds", "network", "created_at"}
    assert set(farm.objects()) <= objects
    assert tenant.http.get("/v1/voices").json() == {"voices": [voice]}
    assert speakers(tenant, diarized(tenant, echo)) == {"<Host>"}

    assert other.client.voices() == []
    assert other.http.delete(f"/v1/voices/{voice['id']}").status_code == 404
    assert speakers(other, diarized(other, echo)) == {"A"}

    assert tenant.http.delete(f"/v1/voices/{voice['id']}").status_code == 204
    assert farm.sql("SELECT id FROM voices WHERE tenant = :t", t=tenant.name) == []
    assert speakers(tenant, diarized(tenant, echo)) == {"A"}


def test_a_speaker_of_a_job_is_enrolled_from_its_recording(farm, scripted, echo, tenant, recording):
    scripted.diarizer("voices", held=True)
    job_id = tenant.client.submit(recording, model=echo.model, diarize=True).id

    def enrol_speaker(who=tenant, speaker="A"):
        body = {"name": "Guest", "job_id": job_id, "speaker": speaker}
        return who.http.post("/v1/voices", json=body).json()

    assert enrol_speaker()["code"] == "not_ready"
    scripted.signal("voices", "go")
    tenant.client.wait(job_id)
    wait_for(lambda: not farm.objects(f"jobs/{job_id}/chunks/"))
    assert enrol_speaker(farm.tenant())["code"] == "not_found"
    assert enrol_speaker(speaker="B")["detail"].endswith("no speaker 'B'. Choose from A.")
    assert enrol_speaker()["name"] == "Guest"
    form = {"name": "Guest", "job_id": job_id, "speaker": "A"}
    assert tenant.http.post("/v1/voices", data=form, files={"file": (None, "")}).status_code == 201
    assert speakers(tenant, diarized(tenant, echo)) == {"Guest"}
    farm.inside.storage.delete_under(f"jobs/{job_id}/audio/")
    assert enrol_speaker()["code"] == "recording_lost"
    tenant.http.delete(f"/v1/jobs/{job_id}/audio")
    assert enrol_speaker()["code"] == "audio_erased"
    log = tenant.http.get("/v1/audit", params={"job_id": job_id, "action": "voice.enrolled"})
    enrolled = [each["target_id"] for each in log.json()["events"]]
    assert enrolled[::-1] == [voice.id for voice in tenant.client.voices()]


def test_a_voice_of_another_network_is_not_compared_and_the_job_says_so(
    farm, scripted, echo, tenant
):
    scripted.diarizer("voices")
    enrol(tenant).raise_for_status()
    farm.sql("UPDATE voices SET network = 'earlier' WHERE tenant = :t", t=tenant.name)
    job = diarized(tenant, echo)
    assert speakers(tenant, job) == {"A"}
    assert [each.code for each in job.warnings] == ["voices_unused"]
    assert tenant.client.transcript(job.id).warnings == job.warnings
    enrol(tenant).raise_for_status()
    job = diarized(tenant, echo)
    assert (speakers(tenant, job), job.warnings) == ({"Host"}, [])


def test_bad_input_is_refused_and_leaves_nothing(farm, scripted, tenant, tmp_path):
    scripted.diarizer("voices")
    objects = set(farm.objects())

    def written(samples):
        return media.write_audio(tmp_path / "clip.flac", samples).read_bytes()

    refusals = [
        (enrol(tenant, b"This is no recording." * 100), "not_media"),
        (enrol(tenant, b""), "empty_file"),
        (enrol(tenant, written(media.silence(5))), "too_little_speech"),
        (enrol(tenant, written(media.speech()[:32_000])), "too_little_speech"),
        (enrol(tenant, written(media.silence(voices.MAX_CLIP_SECONDS + 5))), "too_long"),
        (enrol(tenant, name=" \n"), "invalid_option"),
        (enrol(tenant, name="x" * 200), "invalid_option"),
        (enrol(tenant, speaker="A"), "invalid_option"),
        (enrol(tenant, language="en"), "unknown_option"),
        (tenant.http.post("/v1/voices", json={"name": "Host"}), "no_recording"),
    ]
    assert [(reply.status_code, reply.json()["code"]) for reply, _ in refusals] == [
        (422, code) for _, code in refusals
    ]
    assert set(farm.objects()) <= objects
    assert enrolments(farm, tenant) == tenant.client.voices() == []


def test_the_limits_are_checked_before_the_clip_is_read(farm, tenant):
    def refusal(length):
        with closing(HTTPConnection(urlsplit(farm.settings.url).netloc)) as connection:
            headers = {
                "Authorization": f"Bearer {tenant.key}",
                "Content-Type": "multipart/form-data; boundary=b",
                "Content-Length": str(length),
            }
            connection.request("POST", "/v1/voices", headers=headers)
            return connection.getresponse().status

    assert refusal(2 * voices.MAX_CLIP_BYTES) == 413
    farm.sql(
        "INSERT INTO voices SELECT :t || n, :t, 'Host', '', 0, '' FROM generate_series(1, :n) n",
        t=tenant.name,
        n=voices.MAX_VOICES,
    )
    assert refusal(len(CLIP)) == 403


def test_an_enrolment_is_no_job_and_outlives_its_worker(farm, scripted, tenant):
    def jobs_ended():
        return farm.sql("SELECT sum(value) FROM counters WHERE name = 'jobs_ended'")

    doomed, before = scripted.diarizer("doomed", held=True), jobs_ended()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(enrol, tenant)
        scripted.wait_until_busy("doomed")
        (job_id,) = enrolments(farm, tenant)
        assert list(tenant.client.jobs()) == []
        assert tenant.http.get(f"/v1/jobs/{job_id}").status_code == 404
        doomed.kill()
        scripted.diarizer("heir")
        assert reply.result().status_code == 201
    assert is_erased(farm, tenant, job_id)
    assert (tenant.client.usage().days, jobs_ended()) == ([], before)


def test_a_crash_is_reported_and_leaves_nothing(farm, scripted, tenant):
    scripted.diarizer("voices", held=True)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(enrol, tenant)
        scripted.wait_until_busy("voices")
        (job_id,) = enrolments(farm, tenant)
        last_try = "UPDATE tasks SET failures = :n WHERE job_id = :job AND kind = 'enrol'"
        farm.sql(last_try, n=failures.MAX_FAILURES - 1, job=job_id)
        scripted.signal("voices", "crash")
        scripted.signal("voices", "go")
        assert (reply.result().status_code, reply.result().json()["code"]) == (500, "enrol_failed")
    assert is_erased(farm, tenant, job_id)


def test_a_client_that_leaves_enrols_nobody(farm, scripted, tenant):
    scripted.diarizer("voices", held=True)
    form = httpx2.Request("POST", "/", data={"name": "Host"}, files={"file": ("clip.wav", CLIP)})
    headers = {**form.headers, "Authorization": f"Bearer {tenant.key}"}
    with closing(HTTPConnection(urlsplit(farm.settings.url).netloc)) as connection:
        connection.request("POST", "/v1/voices", form.read(), headers)
        scripted.wait_until_busy("voices")
        (job_id,) = enrolments(farm, tenant)
    wait_for(lambda: is_erased(farm, tenant, job_id))
    assert tenant.client.voices() == []


def test_an_enrolment_that_no_api_waits_for_expires(farm, scripted, tenant):
    scripted.diarizer("voices")
    job_id = new_id("job")
    clip = {"audio_key": f"jobs/{job_id}/audio/upload", "audio_bytes": len(CLIP)}
    farm.inside.storage.put(clip["audio_key"], CLIP)
    with farm.inside.database.transaction() as session:
        enrolment = voices.Enrolment("Host", 3)
        voices.begin_enrolment(session, enrolment, 1, id=job_id, tenant=tenant.name, **clip)
    wait_for(lambda: is_erased(farm, tenant, job_id))
    assert tenant.client.voices() == []


def test_without_a_worker_the_answer_says_how_to_start_one(farm, tenant):
    """It waits for longer than an enrolment lasts that is not extended."""
    reply = enrol(tenant)
    assert (reply.status_code, reply.json()["code"]) == (503, "no_worker")
    assert "stenofarm worker --stage diarize" in reply.json()["detail"]
    assert enrolments(farm, tenant) == []


def test_openai_references_serve_one_request_and_tell_retries_apart(farm, scripted, echo, tenant):
    scripted.diarizer("voices")
    enrol(tenant).raise_for_status()
    route = openai_client(farm, tenant.key).audio.transcriptions.with_raw_response

    def ask(name, clip=CLIP):
        reply = route.create(
            model=echo.model,
            file=SAMPLE_PATH,
            response_format="diarized_json",
            known_speaker_names=[name],
            known_speaker_references=[f"data:audio/wav;base64,{base64.b64encode(clip).decode()}"],
            extra_headers={"x-stainless-retry-count": "1"},
        )
        return reply.headers["x-request-id"], {each.speaker for each in reply.parse().segments}

    job_id, names = ask("agent")
    assert ask("agent") == (job_id, names) == (job_id, {"agent"})
    assert ask("caller")[1] == {"caller"}
    assert ask("agent", CLIP[:-2])[0] != job_id
    with pytest.raises(openai.BadRequestError, match=r"reference for 'agent'.*not audio"):
        ask("agent", b"This is no recording.")
    assert len(list(tenant.client.jobs())) == 3
    assert [voice.name for voice in tenant.client.voices()] == ["Host"]
    wait_for(lambda: not farm.objects(f"jobs/{job_id}/chunks/"))
