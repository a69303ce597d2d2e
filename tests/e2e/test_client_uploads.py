"""The client's resumable uploads to the real store, with injected network faults."""

import random
from uuid import uuid4

import httpx2
import pytest

from stenofarm.client import StenofarmError, uploads


class FaultyTransport(httpx2.HTTPTransport):
    """Calls `fault` with each part's index in `tried`. A response replaces the store's."""

    def __init__(self):
        super().__init__()
        self.tried, self.arrived, self.fault = [], [], lambda number: None

    def handle_request(self, request):
        assert "Authorization" not in request.headers
        self.tried.append(request)
        if reply := self.fault(self.tried.index(request)):
            return reply
        reply = super().handle_request(request)
        self.arrived.append(int(request.headers["Content-Length"]))
        return reply


@pytest.fixture
def transport(monkeypatch):
    transport = FaultyTransport()
    monkeypatch.setattr(
        uploads, "http_client", lambda **given: httpx2.Client(transport=transport, **given)
    )
    monkeypatch.setattr(uploads, "RETRY_SECONDS", 0)
    return transport


@pytest.fixture
def large(tmp_path, request):
    path = tmp_path / "large.wav"
    path.write_bytes(random.Random(request.node.name).randbytes(uploads.RESUMABLE_OVER_BYTES + 1))
    return path


def test_no_part_is_sent_twice_or_for_nothing(farm, transport, large):
    with pytest.raises(StenofarmError, match="Elvish"):
        farm.client.submit(large, language="Elvish")
    assert transport.tried == []

    def die_after_one_part(number):
        if number:
            raise RuntimeError("killed")

    transport.fault, key, size = die_after_one_part, uuid4().hex, large.stat().st_size
    with pytest.raises(RuntimeError, match="killed"):
        farm.client.submit(large)
    assert 0 < sum(transport.arrived) < size

    expired, reports = len(transport.tried), []
    transport.fault = lambda number: httpx2.Response(403) if number == expired else None
    job = farm.client.submit(large, idempotency_key=key, on_upload=lambda *now: reports.append(now))
    assert (reports, reports[-1]) == (sorted(reports), (size, size))
    assert farm.client.submit(large, idempotency_key=key).id == farm.client.find(key).id == job.id
    assert sum(transport.arrived) == size
    assert farm.client.find(uuid4().hex) is None
    assert farm.client.wait(job.id).error.code == "not_media"
    assert farm.http.get(f"/v1/jobs/{job.id}/audio").content == large.read_bytes()


def test_an_unreachable_store_falls_back_to_the_form(farm, transport, large):
    def refuse(_):
        raise httpx2.ConnectError("refused")

    transport.fault = refuse
    assert farm.client.submit(large).audio_bytes == large.stat().st_size
    assert transport.tried


def test_a_file_that_changes_on_its_way_makes_no_job(farm, transport, large):
    transport.fault = lambda _: large.touch()
    with pytest.raises(StenofarmError, match="changed while it was sent"):
        farm.client.submit(large)
