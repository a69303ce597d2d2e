"""Requests to the API: its refusals as errors, and the waits that let a request through."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import httpx2

from stenofarm.client.errors import AWAY, StenofarmError

TIMEOUT_SECONDS = 120
# How long we bear with a farm that is restarting.
OUTAGE_SECONDS = 120
# The same, if it dropped our very first request: it may as well be some other kind of server.
FIRST_CONTACT_SECONDS = 10
RATE_LIMIT_SECONDS = 180
PAUSE_SECONDS = 1.0

_DROPPED = (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError)


def http_client(**options: Any) -> httpx2.Client:
    # A proxy from the environment cannot reach our loopback.
    return httpx2.Client(mounts={"all://127.0.0.1": None, "all://localhost": None}, **options)


class Connection:
    def __init__(self, url: str, api_key: str) -> None:
        self._url = url
        self._http = http_client(
            base_url=_base_url(url),
            headers={b"Authorization": f"Bearer {api_key}".encode()},
            timeout=TIMEOUT_SECONDS,
        )
        self._outage_seconds = 0
        self.was_rate_limited = False

    def request(self, method: str, path: str, *, repeat: bool = False, **options: Any) -> bytes:
        """`repeat` sends it again through an outage, so it must do no harm to arrive twice."""
        return self._persist(lambda: self._send(method, path, None, options), repeat)

    def download(self, path: str, file: IO[bytes], **options: Any) -> None:
        start = file.tell()

        def from_the_start() -> bytes:
            if file.tell() != start:
                file.seek(start)
                file.truncate()
            return self._send("GET", path, file, options)

        self._persist(from_the_start, repeat=True)

    def close(self) -> None:
        self._http.close()

    def _persist(self, send: Callable[[], bytes], repeat: bool) -> bytes:
        first_failure = None
        while True:
            try:
                return send()
            except StenofarmError as error:
                if error.code == "rate_limited":
                    self.was_rate_limited, patience = True, RATE_LIMIT_SECONDS
                elif error.code == "too_many_uploads":
                    patience = RATE_LIMIT_SECONDS
                elif repeat and error.code in (*AWAY, "request_timeout"):
                    patience = self._outage_seconds
                else:
                    raise
                first_failure = first_failure or time.monotonic()
                pause = error.retry_after or PAUSE_SECONDS
                if time.monotonic() + pause > first_failure + patience:
                    raise
            time.sleep(pause)

    def _send(
        self, method: str, path: str, file: IO[bytes] | None, options: dict[str, Any]
    ) -> bytes:
        try:
            with self._http.stream(method, path, **options) as reply:
                if not reply.is_success:
                    reply.read()
                    raise self._refusal(reply)
                self._outage_seconds = OUTAGE_SECONDS
                if file is None:
                    return reply.read()
                file.writelines(reply.iter_bytes())
                return b""
        except httpx2.TransportError as error:
            if isinstance(error, _DROPPED):
                self._outage_seconds = max(self._outage_seconds, FIRST_CONTACT_SECONDS)
            message = f"Cannot reach {self._url}: {error}. Check that the farm is running there."
            raise StenofarmError("unreachable", message) from error

    def _refusal(self, reply: httpx2.Response) -> StenofarmError:
        if reply.headers.get("content-type") == "application/problem+json":
            self._outage_seconds = OUTAGE_SECONDS
            code, message = reply.json()["code"], reply.json()["detail"]
        else:
            code = "unavailable" if reply.is_server_error else "unexpected_reply"
            message = (
                f"{self._url} answered {reply.status_code}. Check that it is a farm's address."
            )
        seconds = reply.headers.get("retry-after", "")
        retry_after = float(seconds) if seconds.isdecimal() else None
        return StenofarmError(code, message, reply.status_code, retry_after)


def _base_url(url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        if httpx2.URL(url).scheme in ("http", "https"):
            return httpx2.URL(url)
    raise StenofarmError("bad_setting", "Write the farm's STENOFARM_URL as http://host:port.")
