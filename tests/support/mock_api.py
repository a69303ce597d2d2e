"""A client whose HTTP transport returns scripted responses."""

import httpx2

from stenofarm.client import Client, Job, connection

JOB = dict.fromkeys(Job.model_fields) | {
    "id": "job_1",
    "status": "queued",
    "progress": 0,
    "revision": 0,
    "model": "whisper-tiny",
    "models": [],
    "accelerators": {},
    "warnings": [],
    "options": {},
    "audio_state": "original",
    "created_at": "2026-01-01T00:00:00Z",
}


def problem(status, code, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers["content-type"] = "application/problem+json"
    return httpx2.Response(status, json={"code": code, "detail": code}, headers=headers)


def mock_client(monkeypatch, *replies):
    """Return a client that gets these replies, the last for ever, and the list of its requests."""
    requests = []

    def respond(request):
        requests.append(request)
        reply = replies[min(len(requests), len(replies)) - 1]
        if isinstance(reply, Exception):
            raise reply
        return httpx2.Response(200, json=reply) if isinstance(reply, dict) else reply

    transport = httpx2.MockTransport(respond)
    monkeypatch.setattr(
        connection, "http_client", lambda **given: httpx2.Client(transport=transport, **given)
    )
    return Client("http://127.0.0.1", "key"), requests
