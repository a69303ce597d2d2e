"""A small typed client for a farm's HTTP API."""

import io
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from urllib.parse import quote
from uuid import uuid4

import httpx2

from stenofarm.schemas import Fleet, Job, JobPage, JobStatus
from stenofarm.transcript.types import Gap, Notice, Segment, Transcript, TranscriptFormat, Word

__all__ = [
    "Client",
    "Fleet",
    "Gap",
    "Job",
    "Notice",
    "Segment",
    "StenofarmError",
    "Transcript",
    "Word",
]

_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 30.0
_PROGRESS_POLL_SECONDS = 0.5
# How long `wait` bears with a farm that is restarting.
_OUTAGE_SECONDS = 120
_AWAY = ("unreachable", "unavailable")
_URL_SCHEMES = ("http://", "https://", "s3://")


class StenofarmError(Exception):
    """A refused request, a failed job or a farm out of reach. `code` is stable."""

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(code, message, status)
        self.code = code
        self.message = message
        self.status = status

    def __str__(self) -> str:
        return self.message


class Client:
    """`url` and `api_key` default to STENOFARM_URL and STENOFARM_API_KEY."""

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self.url = _setting(url, "STENOFARM_URL")
        self._http = httpx2.Client(
            base_url=_base_url(self.url),
            headers={b"Authorization": f"Bearer {_setting(api_key, 'STENOFARM_API_KEY')}".encode()},
            timeout=_TIMEOUT_SECONDS,
            # A proxy from the environment cannot reach our loopback.
            mounts={"all://127.0.0.1": None, "all://localhost": None},
        )

    def submit(
        self,
        source: str | os.PathLike[str],
        *,
        model: str | None = None,
        language: str | None = None,
        prompt: str | None = None,
        hotwords: Sequence[str] | None = None,
        word_timestamps: bool | None = None,
        accelerator: str | None = None,
        webhook_url: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        on_upload: Callable[[int, int], None] | None = None,
    ) -> Job:
        """Send a file, or name an http(s) or s3 URL. `on_upload` gets bytes sent and in all."""
        options = {
            "model": model,
            "language": language,
            "prompt": prompt,
            "hotwords": hotwords if isinstance(hotwords, str | None) else json.dumps([*hotwords]),
            "word_timestamps": word_timestamps,
            "accelerator": accelerator,
            "webhook_url": webhook_url,
            "metadata": None if metadata is None else json.dumps(dict(metadata)),
        }
        options = {name: value for name, value in options.items() if value is not None}
        headers = {"Idempotency-Key": (idempotency_key or uuid4().hex).encode()}
        if isinstance(source, str) and is_url(source):
            body = {"audio_url": source, **options}
            reply = self._request("POST", "/v1/jobs", headers=headers, json=body)
        else:
            name = os.fsencode(Path(source).name).decode(errors="replace")
            with _ReportingFile(source, on_upload) as file:
                form = {"data": options, "files": {"file": (name, file)}}
                reply = self._request("POST", "/v1/jobs", headers=headers, **form)
        return Job.model_validate_json(reply.content)

    def job(self, job_id: str, *, wait: float = 0) -> Job:
        """With `wait`, the answer comes when the job ends or after that many seconds."""
        timeout = _TIMEOUT_SECONDS + wait
        reply = self._request("GET", _path(job_id), params={"wait": wait}, timeout=timeout)
        return Job.model_validate_json(reply.content)

    def wait(self, job_id: str, *, on_progress: Callable[[Job], None] | None = None) -> Job:
        """Give the job once it has ended, however it ended."""
        poll = _PROGRESS_POLL_SECONDS if on_progress else _POLL_SECONDS
        last_heard = time.monotonic()
        while True:
            try:
                job = self.job(job_id, wait=poll)
            except StenofarmError as error:
                if error.code not in _AWAY or time.monotonic() - last_heard > _OUTAGE_SECONDS:
                    raise
                time.sleep(_PROGRESS_POLL_SECONDS)
                continue
            last_heard = time.monotonic()
            if on_progress:
                on_progress(job)
            if job.ended:
                return job

    def result(
        self, job_id: str, *, on_progress: Callable[[Job], None] | None = None
    ) -> Transcript:
        """Wait for the transcript. A job that failed or was cancelled raises."""
        job = self.wait(job_id, on_progress=on_progress)
        if job.status != "completed":
            error = job.error or Notice(code="cancelled", message="The job was cancelled.")
            raise StenofarmError(error.code, error.message)
        return self.transcript(job_id)

    def transcript(self, job_id: str, *, partial: bool = False) -> Transcript:
        return Transcript.model_validate_json(self.export(job_id, "json", partial=partial))

    def export(self, job_id: str, format: TranscriptFormat, *, partial: bool = False) -> str:
        params = {"format": format, "partial": partial}
        return self._request("GET", f"{_path(job_id)}/transcript", params=params).text

    def jobs(self, *, status: JobStatus | None = None) -> Iterator[Job]:
        """Newest first. Pages are fetched as they are needed."""
        params: dict[str, str] = {"status": status} if status else {}
        while True:
            reply = self._request("GET", "/v1/jobs", params=params)
            page = JobPage.model_validate_json(reply.content)
            yield from page.jobs
            if page.next_cursor is None:
                return
            params["cursor"] = page.next_cursor

    def cancel(self, job_id: str) -> Job:
        return Job.model_validate_json(self._request("POST", f"{_path(job_id)}/cancel").content)

    def delete(self, job_id: str) -> None:
        self._request("DELETE", _path(job_id))

    def fleet(self) -> Fleet:
        return Fleet.model_validate_json(self._request("GET", "/v1/workers").content)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def _request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        try:
            reply = self._http.request(method, path, **options)
        except httpx2.TransportError as error:
            message = f"Cannot reach {self.url}: {error}. Check that the farm is running there."
            raise StenofarmError("unreachable", message) from error
        if reply.is_success:
            return reply
        if reply.headers.get("content-type") == "application/problem+json":
            raise StenofarmError(reply.json()["code"], reply.json()["detail"], reply.status_code)
        code = "unavailable" if reply.is_server_error else "unexpected_reply"
        message = f"{self.url} answered {reply.status_code}. Check that it is a farm's address."
        raise StenofarmError(code, message, reply.status_code)


def is_url(source: str) -> bool:
    return source.lower().startswith(_URL_SCHEMES)


def _setting(given: str | None, variable: str) -> str:
    value = (given or os.environ.get(variable, "")).strip()
    if not value:
        message = f"{variable} is not set. `stenofarm up` prints how to load a farm's settings."
        raise StenofarmError("bad_setting", message)
    return value


def _base_url(url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        if httpx2.URL(url).scheme in ("http", "https"):
            return httpx2.URL(url)
    raise StenofarmError("bad_setting", "Write the farm's STENOFARM_URL as http://host:port.")


def _path(job_id: str) -> str:
    if not job_id.strip("."):
        raise StenofarmError("not_found", "The job's id is empty.")
    return f"/v1/jobs/{quote(job_id, safe='')}"


class _ReportingFile(io.FileIO):
    def __init__(
        self, path: str | os.PathLike[str], report: Callable[[int, int], None] | None
    ) -> None:
        super().__init__(path)
        self._report = report
        self._size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self._report:
            self._report(self.tell(), self._size)
        return data
