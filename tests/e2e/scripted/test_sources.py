"""Hosts that want headers, and hosts and recordings that would take for ever."""

import hashlib
import socket
from contextlib import closing

import pytest

from stenofarm.settings import Settings
from tests.support import media
from tests.support.farm import MockWebServer, wait_for


def outcome(farm, echo, url):
    return farm.client.wait(echo.submit(url))


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_download_that_drips_meets_its_limit(farm, echo, web, start):
    web.handlers["/slow"] = lambda request: web.drip(request, start)
    assert "STENOFARM_MAX_DOWNLOAD_SECONDS" in outcome(farm, echo, f"{web.url}/slow").error.message


def test_a_declared_size_is_refused_before_the_body(farm, echo, web):
    start = f"HTTP/1.1 200 OK\r\nContent-Length: {2**50}\r\n\r\n".encode()
    web.handlers["/huge"] = lambda request: web.drip(request, start)
    assert outcome(farm, echo, f"{web.url}/huge").error.code == "too_large"


def test_a_redirects_body_is_not_read_and_a_busy_host_is_asked_again(farm, echo, web, sample):
    start = b"HTTP/1.1 302 Found\r\nLocation: /busy\r\n\r\n"
    web.handlers["/moved"] = lambda request: web.drip(request, start)
    answers = iter([(503,), (200, sample)])
    web.handlers["/busy"] = lambda request: request.answer(*next(answers))
    assert outcome(farm, echo, f"{web.url}/moved").status == "completed"


def hurried(farm, job):
    """Skip the waits between attempts, and return the job once it has ended."""

    def ended():
        farm.sql("UPDATE tasks SET not_before = now() WHERE job_id = :job AND parked", job=job)
        return farm.client.job(job).ended

    wait_for(ended)
    return farm.client.job(job)


def test_a_closed_port_is_tried_for_minutes_before_the_job_fails(farm, echo):
    delays = Settings().fetch_retry_seconds
    assert sum(delays) > 300
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        job = echo.submit(f"http://127.0.0.1:{deaf.getsockname()[1]}/a.mp3")
        noted = "SELECT error_message FROM jobs WHERE id = :job AND error_message IS NOT NULL"
        wait_for(lambda: farm.sql(noted, job=job))
        assert "again" in farm.sql(noted, job=job)[0][0]
        assert farm.client.job(job).error is None
        error = hurried(farm, job).error
    assert error.code == "fetch_failed"
    assert "refused" in error.message
    assert f"tried {len(delays) + 1} times" in error.message


def test_a_host_that_comes_back_late_costs_the_job_no_attempts(farm, echo, web, sample):
    answers = iter([(429,), (503,), (502,), (408,), (200, sample)])
    web.handlers["/down"] = lambda request: request.answer(*next(answers))
    job = hurried(farm, echo.submit(f"{web.url}/down"))
    assert job.status == "completed"
    assert farm.sql("SELECT max(failures) FROM tasks WHERE job_id = :job", job=job.id) == [(0,)]


def test_redirects_without_end_and_to_other_schemes_fail_the_job(farm, echo, web):
    web.redirects.update({"/round": "/round", "/file": "file:///absent.wav"})
    for path in web.redirects:
        assert outcome(farm, echo, web.url + path).error.code == "fetch_failed"


def test_headers_reach_only_their_own_origin_and_are_then_forgotten(farm, echo, web, sample):
    seen = []

    def noting(*answer, **headers):
        return lambda request: (seen.append(request.headers), request.answer(*answer, **headers))

    with closing(MockWebServer()) as elsewhere:
        web.handlers["/feed"] = noting(302, Location="/episode")
        web.handlers["/episode"] = noting(302, Location=f"{elsewhere.url}/audio")
        elsewhere.handlers["/audio"] = noting(200, sample)
        headers = {"Authorization": "Bearer s3cret", "X-Key": "s3cret", "user-agent": "Player/1"}
        job = farm.client.wait(echo.submit(f"{web.url}/feed", audio_headers=headers))
    assert job.status == "completed"
    assert [[each[name] for name in headers] for each in seen] == [
        [*headers.values()],
        [*headers.values()],
        [None, None, "Player/1"],
    ]
    stored = farm.sql("SELECT audio_sha256 FROM jobs WHERE id = :id", id=job.id)
    assert stored == [(hashlib.sha256(sample).hexdigest(),)]
    for table in ("jobs", "tasks"):
        assert farm.sql(f"SELECT 1 FROM {table} AS t WHERE t::text LIKE '%s3cret%'") == []


def test_a_host_that_denies_access_gets_advice_on_headers(farm, echo, web):
    web.handlers["/members"] = lambda request: request.answer(403)
    assert "audio_headers" in outcome(farm, echo, f"{web.url}/members").error.message


def test_a_password_in_the_url_follows_a_redirect_on_its_host(farm, echo, web, sample):
    web.redirects["/old"] = f"{web.url}/new"
    web.handlers["/new"] = lambda request: (
        request.answer(200, sample) if request.headers["Authorization"] else request.answer(401)
    )
    assert outcome(farm, echo, web.url.replace("//", "//me:pw@") + "/old").status == "completed"


def test_a_recording_that_is_too_long_is_refused(farm, echo, tmp_path):
    path = media.write_audio(tmp_path / "quiet.flac", media.silence(1510))
    assert "STENOFARM_MAX_DURATION_SECONDS" in outcome(farm, echo, path).error.message


def test_a_long_recordings_first_chunk_gets_a_task_of_its_own(farm, echo, tmp_path):
    samples = media.join(media.speech(10, pause=22), media.silence(1000))
    job = echo.submit(media.write_audio(tmp_path / "long.wav", samples))
    assert echo.said(job) == ["echo"] * 10
    assert [len(task.payload["spans"]) for task in echo.tasks(job)] == [1, 7, 2]
