"""HTTP requests to the API, with retries, and the exception that their failures become."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

import httpx2

from stenofarm.schemas.responses import Job

# The error codes of a farm that may be back in a moment.
OUTAGE_CODES = ("unreachable", "unavailable")


TIMEOUT_SECONDS = 120
# How long to retry against a farm that is restarting.
OUTAGE_SECONDS = 120
# The same, if our very first request was dropped: the server may not be a farm at all.
FIRST_CONTACT_SECONDS = 10
RATE_LIMIT_SECONDS = 180
RETRY_SECONDS = 1.0

_DROPPED_CONNECTION = (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError)


class StenofarmError(Exception):
    """A refused request, a failed job or an unreachable farm. `code` is stable.

    `retry_after` is the response's Retry-After in seconds, if it had one.
    """

    def __init__(
        self, code: str, message: str, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(code, message, status)
        self.code = code
        self.message = message
        self.status = status
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.message


def require_completed(job: Job) -> None:
    if job.error:
        raise StenofarmError(job.error.code, job.error.message)
    if job.status != "completed":
        raise StenofarmError("cancelled", "The job was cancelled.")


class Connection:
    def __init__(self, url: str, api_key: str) -> None:
        self._url = url
        self._http = http_client(
            base_url=_base_url(url),
            headers={b"Authorization": f"Bearer {api_key}".encode()},
            timeout=TIMEOUT_SECONDS,
        )
        # An address that has never answered is not retried.
        self._outage_seconds = 0
        self.was_rate_limited = False

    def request(self, method: str, path: str, *, idempotent: bool = False, **options: Any) -> bytes:
        """Return the response's body. Only an `idempotent` request is retried in an outage."""
        return self._with_retries(lambda: self._send(method, path, None, options), idempotent)

    def download(self, path: str, file: IO[bytes], **options: Any) -> None:
        """Stream a response's body into `file`, starting over after an outage if it can seek."""
        if not file.seekable():
            self._with_retries(lambda: self._send("GET", path, file, options), idempotent=False)
            return
        start = file.tell()

        def restart_download() -> bytes:
            if file.tell() != start:
                file.seek(start)
                file.truncate()
            return self._send("GET", path, file, options)

        self._with_retries(restart_download, idempotent=True)

    def close(self) -> None:
        self._http.close()

    def _with_retries(self, send: Callable[[], bytes], idempotent: bool) -> bytes:
        """Retry rate limits and outages, for a time that depends on the latest error."""
        first_failure = None
        while True:
            try:
                return send()
            except StenofarmError as error:
                if error.code == "rate_limited":
                    self.was_rate_limited, budget = True, RATE_LIMIT_SECONDS
                elif error.code == "too_many_uploads":
                    budget = RATE_LIMIT_SECONDS
                elif idempotent and error.code in (*OUTAGE_CODES, "request_timeout"):
                    budget = self._outage_seconds
                else:
                    raise
                first_failure = first_failure or time.monotonic()
                pause = error.retry_after or RETRY_SECONDS
                if time.monotonic() + pause > first_failure + budget:
                    raise
            time.sleep(pause)

    def _send(
        self, method: str, path: str, file: IO[bytes] | None, options: dict[str, Any]
    ) -> bytes:
        try:
            with self._http.stream(method, path, **options) as reply:
                if not reply.is_success:
                    reply.read()
                    raise self._error_from_response(reply)
                self._outage_seconds = OUTAGE_SECONDS
                if file is None:
                    return reply.read()
                file.writelines(reply.iter_bytes())
                return b""
        except httpx2.TransportError as error:
            if isinstance(error, _DROPPED_CONNECTION):
                self._outage_seconds = max(self._outage_seconds, FIRST_CONTACT_SECONDS)
            message = f"Cannot reach {self._url}: {error}. Check that the farm is running there."
            raise StenofarmError("unreachable", message) from error
        except UnicodeEncodeError:
            # Python keeps the bytes of a command line that are not UTF-8 as lone surrogates.
            message = "A name or an option is not valid Unicode. Set the terminal to UTF-8."
            raise StenofarmError("invalid_option", message) from None

    def _error_from_response(self, reply: httpx2.Response) -> StenofarmError:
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


def http_client(**options: Any) -> httpx2.Client:
    # A proxy named in the environment cannot reach our loopback.
    return httpx2.Client(mounts={"all://127.0.0.1": None, "all://localhost": None}, **options)


def _base_url(url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        if httpx2.URL(url).scheme in ("http", "https"):
            return httpx2.URL(url)
    raise StenofarmError("bad_setting", "Write the farm's STENOFARM_URL as http://host:port.")
