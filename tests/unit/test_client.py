"""The client's retries, against scripted responses."""

import os
import socket
from types import SimpleNamespace

import httpx2
import pytest

from stenofarm.client import Client, Hit, StenofarmError, connection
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


def test_a_revision_is_not_repeated_in_an_outage(monkeypatch, slept):
    client, requests = mock_client(monkeypatch, JOB | {"revision": 3}, httpx2.ReadError("reset"))
    with pytest.raises(StenofarmError, match="may have been saved, as revision 4"):
        client.revise("job_1", speakers={"A": "Host"})
    assert [request.method for request in requests] == ["GET", "POST"]


def test_a_batch_is_submitted_again_under_one_key(monkeypatch, slept):
    client, requests = mock_client(
        monkeypatch, httpx2.ReadError("reset"), problem(403, "forbidden")
    )
    with pytest.raises(StenofarmError, match="forbidden"):
        client.submit_batch("s3://shows/audio", "s3://shows/texts")
    first, second = (request.headers["Idempotency-Key"] for request in requests)
    assert first == second


def test_a_search_goes_on_past_an_empty_page_and_stops_at_its_limit(monkeypatch):
    hit = dict.fromkeys(Hit.model_fields) | {"job_id": "job_1", "start": 0, "end": 1}
    hit |= {"text": "word", "highlight": [0, 4]}
    page = {"hits": [], "next_cursor": "more", "unindexed_jobs": 7}
    client, requests = mock_client(monkeypatch, page, page | {"hits": [hit]})
    unindexed = []
    assert len(list(client.search("word", limit=2, on_unindexed=unindexed.append))) == 2
    assert [request.url.params.get("cursor") for request in requests] == [None, "more", "more"]
    assert unindexed == [7]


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
