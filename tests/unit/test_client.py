"""The client's patience, against scripted replies, and the commands' handling of files."""

import io
import json
import os
import socket
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from stenofarm.cli import output, reading
from stenofarm.cli.batch import Batch, Item
from stenofarm.cli.job_options import GivenOptions
from stenofarm.cli.ledger import identify, open_ledger
from stenofarm.cli.options import Format
from stenofarm.cli.progress import Meter
from stenofarm.cli.sources import Source
from stenofarm.cli.unfinished import KEEP_DAYS, unfinished
from stenofarm.client import Client, Job, StenofarmError, connection, uploads
from stenofarm.speech.sample import SAMPLE_PATH

JOB = dict.fromkeys(Job.model_fields) | {
    "id": "job_1",
    "status": "queued",
    "progress": 0,
    "model": "whisper-tiny",
    "accelerators": {},
    "warnings": [],
    "options": {},
    "created_at": "2026-01-01T00:00:00Z",
}


def refusal(status, code, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers["content-type"] = "application/problem+json"
    return httpx2.Response(status, json={"code": code, "detail": code}, headers=headers)


@pytest.fixture
def slept(monkeypatch):
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, monotonic=lambda: 1 + sum(pauses))
    monkeypatch.setattr(connection, "time", clock)
    return pauses


@pytest.fixture
def answering(monkeypatch, slept):
    """Gives a client that gets these replies, the last for ever, and the requests that it sent."""

    def connect(*replies):
        asked = []

        def answer(request):
            asked.append(request)
            reply = replies[min(len(asked), len(replies)) - 1]
            if isinstance(reply, Exception):
                raise reply
            return httpx2.Response(200, json=reply) if isinstance(reply, dict) else reply

        transport = httpx2.MockTransport(answer)
        monkeypatch.setattr(
            connection, "http_client", lambda **given: httpx2.Client(transport=transport, **given)
        )
        return Client("http://127.0.0.1", "key"), asked

    return connect


def test_a_submit_is_repeated_whole_under_one_key(answering, slept):
    client, asked = answering(
        httpx2.ReadError("reset"),
        refusal(503, "unavailable", retry_after="3"),
        httpx2.ConnectError("refused"),
        refusal(429, "rate_limited", retry_after="7"),
        JOB,
    )
    assert client.submit(SAMPLE_PATH).id == "job_1"
    assert slept == [1, 3, 1, 7]
    assert len({request.headers["Idempotency-Key"] for request in asked}) == 1
    assert SAMPLE_PATH.read_bytes() in asked[-1].content


@pytest.mark.parametrize(
    ("code", "patience"),
    [
        ("rate_limited", connection.RATE_LIMIT_SECONDS),
        ("unavailable", connection.OUTAGE_SECONDS),
        ("queue_full", 0),
    ],
)
def test_patience_ends(answering, slept, code, patience):
    client, _ = answering(refusal(503 if code == "unavailable" else 429, code, retry_after="10"))
    with pytest.raises(StenofarmError) as caught:
        client.submit(SAMPLE_PATH)
    assert (caught.value.code, caught.value.retry_after, sum(slept)) == (code, 10, patience)


def test_a_farm_that_was_never_there_fails_at_once(slept):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{deaf.getsockname()[1]}", "key")
        with client, pytest.raises(StenofarmError, match="Cannot reach"):
            client.submit(SAMPLE_PATH)
    assert slept == []


def test_an_older_farm_gets_the_form_and_gives_no_strangers_job(answering, monkeypatch):
    monkeypatch.setattr(uploads, "RESUMABLE_OVER_BYTES", 0)
    client, asked = answering(refusal(404, "not_found"), JOB, {"jobs": [JOB], "next_cursor": None})
    client.submit(SAMPLE_PATH)
    assert [request.url.path for request in asked] == ["/v1/uploads", "/v1/jobs"]
    assert SAMPLE_PATH.read_bytes() in asked[1].content
    with pytest.raises(StenofarmError, match="cannot find a job by its key"):
        client.find("mine")


@pytest.mark.parametrize(("code", "status"), [("diarization_failed", 3), ("unreliable", 0)])
def test_only_missing_speakers_leave_a_recording_to_be_done_again(
    answering, tmp_path, capsys, code, status
):
    warnings = [{"code": code, "message": "Mind this."}]
    job = JOB | {"status": "completed", "warnings": warnings}
    transcript = {"segments": [{"words": []}], "warnings": warnings}
    client, _ = answering({"jobs": [], "next_cursor": None}, job, transcript)
    item = Item(Source(SAMPLE_PATH, Path("talks/a.wav")), tmp_path / "a.json", "work")
    with open_ledger(tmp_path) as ledger:
        batch = Batch(client, Meter(), GivenOptions(), Format.json, ledger)
        batch.transcribe([item])
        assert ledger.is_written(item.destination, "work", Format.json) == (status == 0)
    assert batch.exit_status == status
    assert capsys.readouterr().err.count("warning: talks/a.wav: Mind this.") == 1


@pytest.mark.parametrize("reason", ["no_speech", "unreliable"])
def test_speech_without_words_is_not_called_no_speech(answering, capsys, reason):
    client, _ = answering({"segments": [], "gaps": [{"reason": reason}]})
    with output.fetched(client, "job_1", Format.json, "a.wav"):
        assert ("no speech" in capsys.readouterr().err) == (reason == "no_speech")


@pytest.mark.parametrize("indent", [None, 1])
def test_a_transcript_reads_the_same_wherever_its_blocks_end(monkeypatch, indent):
    segments = [{"text": '語 "],:', "words": []}, {"start": 1e-7}]
    whole = {"text": "día \\", "duration": 1234.5, "gaps": [], "segments": segments, "model": None}
    data = json.dumps(whole, ensure_ascii=False, indent=indent).encode()
    expected = [("text", "día \\"), ("duration", 1234.5)]
    expected += [("segments", segments[0]), ("segments", segments[1]), ("model", None)]
    for size in range(1, len(data)):
        monkeypatch.setattr(reading, "BLOCK_BYTES", size)
        assert list(reading.members(io.BytesIO(data))) == expected
        with pytest.raises(ValueError, match="not whole"):
            list(reading.members(io.BytesIO(data[:size])))


def test_an_output_is_replaced_whole_or_not_at_all(tmp_path):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError("the disk is full")
            return super().read(1)

    path, link = tmp_path / "talk.txt", tmp_path / "link"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(OSError, match="full"):
        output.write(Failing(b"new"), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    output.write(io.BytesIO(b"new"), path)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    link.symlink_to(path)
    output.write(io.BytesIO(b"newer"), link)
    assert path.read_text() == "newer"


def test_another_clip_of_the_same_name_size_and_time_is_another_recording(tmp_path):
    seen = []
    for content in (b"one", b"two", b"one"):
        (tmp_path / "1.wav").write_bytes(content)
        os.utime(tmp_path / "1.wav", (0, 0))
        seen.append(identify(tmp_path / "1.wav"))
    assert seen[0] == seen[2] != seen[1]


def test_a_runs_folder_stays_until_it_ends_or_is_forgotten(tmp_path):
    def visit(name, keep, afresh=False):
        with unfinished(tmp_path, name, afresh) as run:
            run.keep = keep
            return run.token()

    assert (
        visit("a", True) == visit("a", False) != visit("a", True) != visit("a", True, afresh=True)
    )
    runs = tmp_path / "runs"
    visit("b", True)
    long_ago = (runs / "a").stat().st_mtime - (KEEP_DAYS + 1) * 24 * 3600
    os.utime(runs / "a", (long_ago, long_ago))
    visit("c", False)
    assert list(runs.iterdir()) == [runs / "b"]
