"""The client's resumable uploads, to the real store over a line that the tests can cut."""

import random
from uuid import uuid4

import httpx2
import pytest

from stenofarm.client import StenofarmError, parts, uploads


class Line(httpx2.HTTPTransport):
    """Asks `fault` about each part, by its place in `tried`, before sending it."""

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
def line(monkeypatch):
    line = Line()
    monkeypatch.setattr(
        parts, "http_client", lambda **given: httpx2.Client(transport=line, **given)
    )
    monkeypatch.setattr(uploads, "PAUSE_SECONDS", 0)
    return line


@pytest.fixture
def large(tmp_path, request):
    path = tmp_path / "large.wav"
    path.write_bytes(random.Random(request.node.name).randbytes(uploads.RESUMABLE_OVER_BYTES + 1))
    return path


def test_no_part_is_sent_twice_or_for_nothing(farm, line, large):
    with pytest.raises(StenofarmError, match="Elvish"):
        farm.client.submit(large, language="Elvish")
    assert line.tried == []

    def die_after_one_part(number):
        if number:
            raise RuntimeError("killed")

    line.fault, key, size = die_after_one_part, uuid4().hex, large.stat().st_size
    with pytest.raises(RuntimeError, match="killed"):
        farm.client.submit(large)
    assert 0 < sum(line.arrived) < size

    expired, told = len(line.tried), []
    line.fault = lambda number: httpx2.Response(403) if number == expired else None
    job = farm.client.submit(large, idempotency_key=key, on_upload=lambda *now: told.append(now))
    assert (told, told[-1]) == (sorted(told), (size, size))
    assert farm.client.submit(large, idempotency_key=key).id == farm.client.find(key).id == job.id
    assert sum(line.arrived) == size
    assert farm.client.find(uuid4().hex) is None
    assert farm.client.wait(job.id).error.code == "not_media"
    assert farm.http.get(f"/v1/jobs/{job.id}/audio").content == large.read_bytes()


def test_the_form_goes_around_a_store_out_of_reach(farm, line, large):
    def refuse(_):
        raise httpx2.ConnectError("refused")

    line.fault = refuse
    assert farm.client.submit(large).audio_bytes == large.stat().st_size
    assert line.tried


def test_a_file_that_changes_on_its_way_makes_no_job(farm, line, large):
    line.fault = lambda _: large.touch()
    with pytest.raises(StenofarmError, match="changed while it was sent"):
        farm.client.submit(large)
