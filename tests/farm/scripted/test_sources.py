"""Hosts and recordings that would take for ever."""

import pytest

from tests import media


def outcome(farm, echo, url):
    return farm.client.wait(echo.submit(url))


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_download_that_drips_meets_its_limit(farm, echo, world, start):
    world.handlers["/slow"] = lambda request: world.drip(request, start)
    assert (
        "STENOFARM_MAX_DOWNLOAD_SECONDS" in outcome(farm, echo, f"{world.url}/slow").error.message
    )


def test_a_declared_size_is_refused_before_the_body(farm, echo, world):
    start = f"HTTP/1.1 200 OK\r\nContent-Length: {2**50}\r\n\r\n".encode()
    world.handlers["/huge"] = lambda request: world.drip(request, start)
    assert outcome(farm, echo, f"{world.url}/huge").error.code == "too_large"


def test_a_redirects_body_is_not_read_and_a_busy_host_is_asked_again(farm, echo, world, sample):
    start = b"HTTP/1.1 302 Found\r\nLocation: /busy\r\n\r\n"
    world.handlers["/moved"] = lambda request: world.drip(request, start)
    answers = iter([(503,), (200, sample)])
    world.handlers["/busy"] = lambda request: request.answer(*next(answers))
    assert outcome(farm, echo, f"{world.url}/moved").status == "completed"


def test_redirects_without_end_and_to_other_schemes_fail_the_job(farm, echo, world):
    world.redirects.update({"/round": "/round", "/file": "file:///absent.wav"})
    for path in world.redirects:
        assert outcome(farm, echo, world.url + path).error.code == "fetch_failed"


def test_a_recording_that_is_too_long_is_refused(farm, echo, tmp_path):
    path = media.write_audio(tmp_path / "quiet.flac", media.silence(1510))
    assert "STENOFARM_MAX_DURATION_SECONDS" in outcome(farm, echo, path).error.message


def test_a_long_recordings_first_chunk_leads_in_a_task_of_its_own(farm, echo, tmp_path):
    samples = media.join(media.speech(10, pause=22), media.silence(1000))
    job = echo.submit(media.write_audio(tmp_path / "long.wav", samples))
    assert echo.said(job) == ["echo"] * 10
    assert [len(task.payload["spans"]) for task in echo.tasks(job)] == [1, 7, 2]
