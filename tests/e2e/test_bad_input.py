"""Bad input gets a 4xx or a failed job that names the cause, and is not tried again."""

import pytest
from sqlalchemy import select

from stenofarm.models.tables import Task
from stenofarm.speech.sample import SAMPLE_PATH
from tests.e2e.conftest import MAX_UPLOAD_BYTES
from tests.support import media


def refusal(reply):
    assert reply.headers["content-type"] == "application/problem+json"
    problem = reply.json()
    assert problem["status"] == reply.status_code
    return reply.status_code, problem["code"], problem["detail"]


def failure(farm, job_id):
    job = farm.client.wait(job_id)
    assert job.status == "failed"
    with farm.inside.database.transaction() as session:
        assert set(session.scalars(select(Task.failures).where(Task.job_id == job_id))) == {0}
    return job.error


@pytest.mark.parametrize(
    ("fields", "code", "named"),
    [
        ({"model": "whisper-huge"}, "unknown_model", "whisper-small"),
        ({"language": "Englsh"}, "unknown_language", "English"),
        ({"langauge": "en"}, "unknown_option", "Did you mean language"),
        ({"word_timestamps": "perhaps"}, "invalid_option", "word_timestamps"),
        ({"speakers": "2"}, "invalid_option", "diarize"),
        ({"diarize": "true", "speakers": "0"}, "invalid_option", "speakers"),
        ({"diarize": "true", "max_speakers": "101"}, "invalid_option", "100"),
        ({"diarize": "true", "speakers": "2", "max_speakers": "3"}, "invalid_option", "exact"),
        ({"diarize": "true", "min_speakers": "3", "max_speakers": "2"}, "invalid_option", "more"),
        ({"channel_names": "Agent,Customer"}, "invalid_option", "channels=separate"),
        ({"diarize": "true", "channel_names": "Agent,agent"}, "invalid_option", "of its own"),
        ({"diarize": "true", "channel_names": ",Customer"}, "invalid_option", "blank"),
        ({"diarize": "true", "channel_names": '["Agent"'}, "invalid_option", "JSON array"),
        ({"diarize": "true", "channel_names": "A" * 65}, "invalid_option", "64"),
        ({"diarize": "true", "channel_names": ",".join("ABCDEFGHI")}, "invalid_option", "8"),
        ({"channels": "both"}, "invalid_option", "separate"),
        ({"encoding": "mulaw"}, "invalid_option", "sample_rate"),
        ({"sample_rate": "8000"}, "invalid_option", "encoding"),
        ({"audio_headers": '{"A": "b\\r\\nC: d"}'}, "invalid_option", "one line"),
        ({"audio_headers": '{"Host": "b"}'}, "invalid_option", "Host"),
        ({"audio_headers": '{"A": "b"}'}, "invalid_option", "audio_url"),
        ({"script": " ... "}, "invalid_option", "no words"),
        ({"top_logprobs": "21"}, "invalid_option", "top_logprobs"),
        ({"metadata": "{nope"}, "invalid_option", "metadata"),
        ({"metadata": '{"a": NaN}'}, "invalid_option", "metadata"),
        ({"metadata": '{"a": "\\u0000"}'}, "invalid_option", "NUL"),
        ({"metadata": '{"a": "\\ud800"}'}, "invalid_option", "metadata"),
        ({"metadata": '{"a":' * 400 + "1" + "}" * 400}, "invalid_option", "metadata"),
        ({"metadata": "[" * 9000}, "invalid_option", "metadata"),
        ({"encoding": "g722", "sample_rate": "8000"}, "invalid_option", "always 16000"),
        ({"encoding": "g722", "channel_count": "2"}, "invalid_option", "one channel"),
        ({"webhook_url": "example.org/hook"}, "invalid_option", "http://"),
        ({"webhook_url": "http://127.0.0.1:99999/"}, "invalid_option", "port"),
        ({"audio_url": "file:///a.wav"}, "invalid_option", "audio_url"),
        ({"audio_url": "s3://stenofarm/jobs"}, "bucket_refused", "own bucket"),
        ({"audio_url": "s3://archive/a.wav"}, "invalid_option", "not both"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_option_is_refused_and_nothing_is_kept(farm, fields, code, named):
    before = {key for key in farm.objects() if key.endswith("/upload")}
    status, got, detail = refusal(farm.upload(b"RIFF", **fields))
    assert (status, got) == (422, code)
    assert named in detail
    assert {key for key in farm.objects() if key.endswith("/upload")} == before


def test_options_that_ask_for_nothing_are_accepted(farm, sample):
    fields = {"diarize": "false", "task": "transcribe", "prompt": "", "language": "auto"}
    assert farm.upload(sample, **fields).json()["options"]["language"] is None


def test_an_option_after_the_file_counts(farm):
    parts = [("file", ("a.wav", b"x" * 9 * 2**20)), ("language", (None, "Klingon"))]
    assert refusal(farm.http.post("/v1/jobs", files=parts))[1] == "unknown_language"
    storage = farm.inside.storage
    assert "Uploads" not in storage.client.list_multipart_uploads(Bucket=storage.bucket)


_FORM = {"Content-Type": "multipart/form-data; boundary=b"}
_JSON = {"Content-Type": "application/json"}
_CUT_SHORT = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nRIFF'


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({"files": {"file": ("a.wav", b"")}}, 422, "empty_file"),
        ({"files": {"audio": ("a.wav", b"RIFF")}}, 422, "unknown_option"),
        ({"files": [("file", b"a"), ("file", b"b")]}, 422, "invalid_option"),
        ({"files": {"file": b"a"}, "params": {"language": "de"}}, 422, "unknown_option"),
        ({"files": {"file": (None, "talk.mp3")}}, 422, "no_recording"),
        ({"json": {}}, 422, "no_recording"),
        ({"json": []}, 400, "malformed_request"),
        ({"content": b'{"model": "\\ud800"}', "headers": _JSON}, 422, "invalid_option"),
        ({"content": b"{", "headers": _JSON}, 400, "malformed_request"),
        ({"content": _CUT_SHORT, "headers": _FORM}, 400, "malformed_request"),
        ({"content": b"RIFF", "headers": _FORM}, 400, "malformed_request"),
        ({"content": b"RIFF"}, 415, "unsupported_media_type"),
    ],
)
def test_a_bad_request_is_refused(farm, request_, status, code):
    assert refusal(farm.http.post("/v1/jobs", **request_))[:2] == (status, code)


def test_an_upload_over_the_limit_names_the_setting(farm):
    status, _, detail = refusal(farm.upload(bytes(MAX_UPLOAD_BYTES + 1)))
    assert status == 413
    assert "STENOFARM_MAX_UPLOAD_BYTES" in detail


@pytest.mark.parametrize("key", [None, "wrong"])
def test_a_key_is_needed(farm, key):
    with farm.http_as(key) as http:
        for route in ("/v1/jobs", "/v1/workers"):
            assert refusal(http.get(route))[:2] == (401, "unauthorized")
        assert refusal(http.post("/v1/jobs", files={"file": b"x"}))[0] == 401
        assert http.get("/healthz").status_code == http.get("/readyz").status_code == 200


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/v1/jobs/%00", 404),
        ("/v1/job", 404),
        ("/v1/jobs/a/transcript?fromat=srt", 422),
        ("/v1/jobs?cursor=%00", 422),
        ("/v1/jobs/a?wait=nan", 422),
    ],
)
def test_a_bad_path_is_a_problem_document(farm, path, status):
    assert refusal(farm.http.get(path))[0] == status


def test_a_file_that_is_not_media_fails(farm):
    job_id = farm.upload(b"%PDF-1.7 minutes of the meeting" * 50, name="talk.mp3").json()["id"]
    error = failure(farm, job_id)
    assert error.code == "not_media"
    assert error.message in refusal(farm.http.get(f"/v1/jobs/{job_id}/transcript"))[2]


def test_a_video_without_sound_fails(farm, tmp_path):
    job = farm.client.submit(media.write_video(tmp_path / "mute.mp4", None))
    assert failure(farm, job.id).code == "no_audio"


def test_a_dead_url_is_asked_once(farm, web):
    error = failure(farm, farm.client.submit(f"{web.url}/gone.mp3").id)
    assert (error.code, web.gets) == ("fetch_failed", ["/gone.mp3"])
    assert "404" in error.message


def test_a_model_folder_that_cannot_be_loaded_fails_its_job(farm, tmp_path):
    error = failure(farm, farm.client.submit(SAMPLE_PATH, model=str(tmp_path)).id)
    assert error.code == "bad_checkpoint"
    assert "config.json" in error.message
