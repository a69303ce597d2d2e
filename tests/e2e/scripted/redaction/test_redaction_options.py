"""Redaction beside the other options and ways in, and dropping a job's audio alone."""

import hashlib
import io

import av
import httpx2
import pytest
from sqlalchemy.exc import IntegrityError

from stenofarm.speech.sample import SAMPLE_PATH
from tests.e2e.scripted.redaction.checks import (
    MASKED,
    check_only_masked_copies_are_left,
    folders,
    submit,
)
from tests.e2e.scripted.test_diarization import without_the_real_diarizer  # noqa: F401
from tests.support import planted
from tests.support.audio_files import SPEECH, encoded, placed
from tests.support.holds import finish_cleanup
from tests.support.planted import NUMBER

SAMPLE = SAMPLE_PATH.read_bytes()


def audio(tenant, job):
    return tenant.http.get(f"/v1/jobs/{job}/audio")


def code(reply):
    return reply.status_code, reply.json()["code"]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"word_timestamps": False}, MASKED),
        ({"punctuate": False}, MASKED.removesuffix(".")),
        ({"verbatim": True}, MASKED),
        ({"itn": True}, MASKED),
        ({"redact_text": "hash"}, "My card number is #### #### #### #### thanks."),
    ],
)
def test_other_options_change_nothing_of_what_is_masked(farm, caller, tenant, options, text):
    job = submit(tenant, caller, **options)
    assert tenant.client.result(job).text.lower() == text.lower()
    assert planted.search_objects(farm, farm.objects(f"jobs/{job}/")) == []


@pytest.mark.parametrize("route", ["/v1/jobs", "/v1/audio/transcriptions"])
def test_a_blank_redact_is_refused(tenant, route):
    for blank in ("", " ", " , "):
        reply = tenant.http.post(route, data={"redact": blank}, files={"file": SAMPLE})
        assert "redact: it names no policy" in reply.text
    assert list(tenant.client.jobs()) == []


@pytest.mark.parametrize("option", [{"redact": "card"}, {"keep_audio": False}])
def test_a_worker_that_ignores_the_option_cannot_complete_the_job(farm, scripted, tenant, option):
    job = tenant.client.submit(SAMPLE_PATH, model=scripted.model, **option).id
    with pytest.raises(IntegrityError):
        farm.sql("UPDATE jobs SET transcript_key = 'plain' WHERE id = :job", job=job)
    tenant.client.delete(job)


def test_each_channel_is_masked(farm, caller, tenant, tmp_path):
    (path := tmp_path / "call.wav").write_bytes(
        encoded([placed(SPEECH, 0, 19), placed(SPEECH, 10, 19)])
    )
    job = submit(tenant, caller, path, channels="separate", redact_audio="silence")
    segments = tenant.client.result(job).segments
    assert [(each.channel, each.text) for each in segments] == [(0, MASKED), (1, MASKED)]
    with av.open(io.BytesIO(audio(tenant, job).content)) as file:
        frames = [(frame.time, frame.to_ndarray()) for frame in file.decode(audio=0)]
        assert file.streams.audio[0].layout.nb_channels == 2
    for segment in segments:
        (label,) = (word for word in segment.words if word.redacted)
        is_audible = {
            (label.start <= time < label.end - 0.3, bool(samples.any()))
            for time, samples in frames
            if segment.start <= time < segment.end
        }
        assert is_audible >= {(True, False), (False, True)}
        assert (True, True) not in is_audible


def test_speakers_stay_but_no_voice_can_be_enrolled(farm, scripted, caller, tenant):
    scripted.diarizer("voices")
    job = submit(tenant, caller, diarize=True)
    check_only_masked_copies_are_left(farm, tenant, job)
    assert [segment.speaker for segment in tenant.client.result(job).segments] == ["A"]
    plain = tenant.client.submit(SAMPLE_PATH, model=caller.model, diarize=True).id
    tenant.client.wait(plain)
    tenant.http.delete(f"/v1/jobs/{plain}/audio").raise_for_status()
    for each in (job, plain):
        voice = {"name": "Caller", "job_id": each, "speaker": "A"}
        assert code(tenant.http.post("/v1/voices", json=voice)) == (410, "audio_erased")


def test_a_fetched_recording_and_its_credentials_are_erased(farm, caller, tenant, web):
    web.pages["/call.wav"] = SAMPLE
    job = submit(tenant, caller, f"{web.url}/call.wav", audio_headers={"X-Token": "secret"})
    check_only_masked_copies_are_left(farm, tenant, job)


def test_a_resumable_upload_is_erased_and_serves_no_other_job(farm, caller, tenant):
    wanted = {"size": len(SAMPLE), "sha256": hashlib.sha256(SAMPLE).hexdigest()}
    upload = tenant.http.post("/v1/uploads", json=wanted).json()
    httpx2.put(upload["missing"][0]["url"], content=SAMPLE, trust_env=False).raise_for_status()
    plain = {"upload_id": upload["id"], "model": caller.model}
    job = tenant.http.post("/v1/jobs", json={**plain, "redact": ["card"]}).json()["id"]
    check_only_masked_copies_are_left(farm, tenant, job)
    assert code(tenant.http.post("/v1/jobs", json=plain)) == (409, "upload_used")
    assert tenant.http.post("/v1/uploads", json=wanted).json()["missing"]


@pytest.mark.parametrize(("redact", "is_plain"), [([], True), (["card"], False)])
def test_keep_audio_false_leaves_only_text(farm, caller, tenant, redact, is_plain):
    job = tenant.client.submit(SAMPLE_PATH, model=caller.model, redact=redact, keep_audio=False).id
    assert (NUMBER in tenant.client.result(job).text) == is_plain
    assert set(folders(farm, job)) - {"results"} == {"transcripts"}
    assert ("results" in folders(farm, job)) == is_plain
    assert code(audio(tenant, job)) == (410, "audio_erased")
    assert tenant.client.job(job).audio_state == "erased"


def test_deleting_the_audio_keeps_the_text_and_frees_the_quota(farm, caller, tenant):
    limit = "UPDATE tenants SET stored_bytes = :size WHERE name = :name"
    farm.sql(limit, size=len(SAMPLE), name=tenant.name)

    def send():
        return tenant.http.post("/v1/jobs", data={"model": caller.model}, files={"file": SAMPLE})

    text = tenant.client.result(job := send().json()["id"]).text
    assert code(send()) == (403, "storage_limit")
    assert [tenant.http.delete(f"/v1/jobs/{job}/audio").status_code for _ in range(2)] == [204] * 2
    assert folders(farm, job) == ["results", "transcripts"]
    assert code(audio(tenant, job)) == (410, "audio_erased")
    finish_cleanup(farm, tenant)
    assert tenant.client.result(job).text == text
    assert tenant.client.wait(send().json()["id"]).audio_state == "original"


def test_a_masked_copy_can_be_deleted_too(farm, caller, tenant):
    job = tenant.client.wait(submit(tenant, caller)).id
    assert tenant.http.delete(f"/v1/jobs/{job}/audio").status_code == 204
    finish_cleanup(farm, tenant)
    assert (folders(farm, job), tenant.client.result(job).text) == (["transcripts"], MASKED)
    assert tenant.http.get(f"/v2/transcript/{job}/redacted-audio").status_code == 400


def test_an_active_jobs_audio_stays_and_a_cancelled_ones_ends_its_retries(farm, scripted, tenant):
    job = tenant.client.submit(SAMPLE_PATH, model=scripted.model).id
    assert code(tenant.http.delete(f"/v1/jobs/{job}/audio")) == (409, "not_ready")
    assert audio(tenant, job).content == SAMPLE
    tenant.client.cancel(job)
    assert tenant.http.delete(f"/v1/jobs/{job}/audio").status_code == 204
    assert code(tenant.http.post(f"/v1/jobs/{job}/retry")) == (410, "audio_erased")
    finish_cleanup(farm, tenant)
    assert farm.objects(f"jobs/{job}/") == []
