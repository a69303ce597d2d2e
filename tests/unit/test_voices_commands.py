"""What `stenofarm voices` sends and prints, against scripted responses."""

import json

import httpx2
from typer.testing import CliRunner

from stenofarm.cli.commands import voices
from tests.support.mock_api import mock_client
from tests.unit.test_terminal import NAME, SHOWN

VOICE = {"id": "voice_0", "name": NAME, "seconds": 20, "network": "any", "created_at": 0}


def run(monkeypatch, reply, *arguments):
    client, requests = mock_client(monkeypatch, reply)
    monkeypatch.setattr(voices, "Client", lambda: client)
    return CliRunner().invoke(voices.app, arguments, catch_exceptions=False), *requests


def test_adding_a_jobs_speaker_prints_only_the_id_on_stdout(monkeypatch):
    result, request = run(monkeypatch, VOICE, "add", "Host", "--job=job_1", "--speaker=A")
    assert json.loads(request.content) == {"name": "Host", "job_id": "job_1", "speaker": "A"}
    assert result.stdout == "voice_0\n"
    assert f"{SHOWN} is enrolled" in result.stderr


def test_a_listed_name_is_escaped(monkeypatch):
    result, _ = run(monkeypatch, {"voices": [VOICE]}, "list")
    assert result.stdout.startswith("voice_0  ")
    assert result.stdout.endswith(f"  {SHOWN}\n")


def test_an_id_cannot_name_another_route(monkeypatch):
    _, request = run(monkeypatch, httpx2.Response(204), "delete", "../jobs/job_1")
    assert (request.method, request.url.raw_path) == ("DELETE", b"/v1/voices/..%2Fjobs%2Fjob_1")
