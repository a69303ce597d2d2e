"""The client's retries, against scripted responses."""

import os
import socket
from types import SimpleNamespace

import httpx2
import pytest

from stenofarm.client import Client, StenofarmError, connection
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support.mock_api import JOB, mock_client, problem


@pytest.fixture
def slept(monkeypatch):
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, monotonic=lambda: 1 + sum(pauses))
    monkeypatch.setattr(connection, "time", clock)
    return pauses


def test_a_submit_is_repeated_whole_under_one_key(monkeypatch, slept):
    client, requests = mock_client(
        monkeypatch,
        httpx2.ReadError("reset"),
        problem(503, "unavailable", retry_after="3"),
        httpx2.ConnectError("refused"),
        problem(429, "rate_limited", retry_after="7"),
        JOB,
    )
    assert client.submit(SAMPLE_PATH).id == "job_1"
    assert slept == [1, 3, 1, 7]
    assert len({request.headers["Idempotency-Key"] for request in requests}) == 1
    assert SAMPLE_PATH.read_bytes() in requests[-1].content


@pytest.mark.parametrize(
    ("code", "budget"),
    [
        ("rate_limited", connection.RATE_LIMIT_SECONDS),
        ("unavailable", connection.OUTAGE_SECONDS),
        ("queue_full", 0),
    ],
)
def test_retries_stop_when_their_budget_is_spent(monkeypatch, slept, code, budget):
    client, _ = mock_client(
        monkeypatch, problem(503 if code == "unavailable" else 429, code, retry_after="10")
    )
    with pytest.raises(StenofarmError) as caught:
        client.submit(SAMPLE_PATH)
    assert (caught.value.code, caught.value.retry_after, sum(slept)) == (code, 10, budget)


def test_an_enrolment_waits_out_a_rate_limit_but_is_not_repeated_in_an_outage(monkeypatch, slept):
    client, requests = mock_client(
        monkeypatch, problem(429, "rate_limited", retry_after="7"), httpx2.ReadError("reset")
    )
    with pytest.raises(StenofarmError, match="Cannot reach"):
        client.enrol_voice("Host", SAMPLE_PATH)
    assert slept == [7]
    assert [SAMPLE_PATH.read_bytes() in request.content for request in requests] == [True, True]


def test_a_clip_in_a_pipe_is_refused(monkeypatch):
    client, _ = mock_client(monkeypatch, JOB)
    reading, writing = os.pipe()
    os.close(writing)
    with os.fdopen(reading), pytest.raises(StenofarmError, match="not a regular file"):
        client.enrol_voice("Host", f"/dev/fd/{reading}")


def test_text_from_a_terminal_that_is_not_utf_8_is_refused(monkeypatch):
    client, _ = mock_client(monkeypatch, JOB)
    with pytest.raises(StenofarmError, match="UTF-8"):
        client.enrol_voice(b"Caf\xe9".decode(errors="surrogateescape"), SAMPLE_PATH)


def test_a_farm_that_was_never_there_fails_at_once(slept):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{closed.getsockname()[1]}", "key")
        with client, pytest.raises(StenofarmError, match="Cannot reach"):
            client.submit(SAMPLE_PATH)
    assert slept == []


def test_find_asks_for_the_key_and_an_empty_key_finds_nothing(monkeypatch):
    client, requests = mock_client(monkeypatch, {"jobs": [JOB], "next_cursor": None})
    assert (client.find("mine").id, client.find("")) == ("job_1", None)
    assert [request.url.params["idempotency_key"] for request in requests] == ["mine"]
