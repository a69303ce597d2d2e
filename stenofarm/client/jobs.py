"""`Client`'s methods for submitting, finding, following and erasing jobs."""

import inspect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

from stenofarm.client.base import BaseClient, batch_path, job_path, path_segment, query_params
from stenofarm.client.uploads import Submission, send_file
from stenofarm.schemas.request import REQUEST_OPTIONS
from stenofarm.schemas.responses import Job, JobPage, JobStatus, WebhookEvent, WebhookLog

# `source` takes the place of these two.
_OPTIONS = [name for name in REQUEST_OPTIONS if name not in ("audio_url", "upload_id")]
_URL_SCHEMES = ("http://", "https://", "s3://")


class JobMethods(BaseClient):
    def submit(
        self,
        source: str | os.PathLike[str],
        *,
        filename: str | None = None,
        idempotency_key: str | None = None,
        on_upload: Callable[[int, int], None] | None = None,
        **options: Any,
    ) -> Job:
        """Create a job from a file, or from an http(s) or s3 URL.

        `options` are the job's, such as `model` and `language`. One that is None is left out.
        `filename` is what the job calls a file, by default the last part of its path. `on_upload`
        gets the bytes sent and the total. An interrupted upload of a large file is resumed, even by
        another process.
        """
        fields = _form_fields(options)
        submission = Submission(self._connection, fields, idempotency_key or uuid4().hex)
        if isinstance(source, str) and is_url(source):
            return submission.by_reference(audio_url=source)
        return send_file(submission, Path(source), filename, on_upload)

    def find(self, idempotency_key: str) -> Job | None:
        """Return the job that was submitted with this key, if any."""
        if not idempotency_key:
            return None
        params = {"idempotency_key": idempotency_key}
        reply = self._request("GET", "/v1/jobs", idempotent=True, params=params)
        return next(iter(JobPage.model_validate_json(reply).jobs), None)

    def job(self, job_id: str, *, wait: float = 0) -> Job:
        """Return a job. With `wait`, long-poll until it ends or that many seconds have passed."""
        return Job.model_validate_json(self._long_poll(job_path(job_id), wait))

    def wait(self, job_id: str, *, on_progress: Callable[[Job], None] | None = None) -> Job:
        """Return the job once it has ended, whether it completed, failed or was cancelled."""
        return self._poll_until_ended(lambda wait: self.job(job_id, wait=wait), on_progress)

    def jobs(
        self,
        *,
        status: JobStatus | None = None,
        filename: str | None = None,
        metadata: Mapping[str, object] | None = None,
        created_after: datetime | date | str | None = None,
        created_before: datetime | date | str | None = None,
        batch_id: str | None = None,
    ) -> Iterator[Job]:
        """Yield the jobs that pass every filter, newest first. Pages are fetched as needed.

        `filename` is a part of the name, in any case. A job must have each of `metadata`'s keys,
        with that value. Dates and times are in UTC unless they have a zone.
        """
        params = query_params(
            status=status or None,
            filename=filename,
            created_after=created_after,
            created_before=created_before,
            batch_id=batch_id,
        )
        for key, value in (metadata or {}).items():
            params[f"metadata.{key}"] = value if isinstance(value, str) else json.dumps(value)
        for page in self._pages("/v1/jobs", JobPage.model_validate_json, params, idempotent=False):
            yield from page.jobs

    def download_audio(self, job_id: str, file: IO[bytes]) -> None:
        """Stream the recording into a binary file. A redacted job gives its masked copy."""
        self._connection.download(f"{job_path(job_id)}/audio", file)

    def cancel(self, job_id: str) -> Job:
        return Job.model_validate_json(self._request("POST", f"{job_path(job_id)}/cancel"))

    def retry(self, job_id: str) -> Job:
        """Resume a failed or cancelled job. Its finished work is not redone."""
        return Job.model_validate_json(self._request("POST", f"{job_path(job_id)}/retry"))

    def delete(self, job_id: str) -> None:
        self._request("DELETE", job_path(job_id))

    def delete_audio(self, job_id: str) -> None:
        """Erase an ended job's audio, and keep its transcript."""
        self._request("DELETE", f"{job_path(job_id)}/audio", idempotent=True)

    def webhooks(self, job_id: str) -> list[WebhookEvent]:
        """Return a job's or a batch's webhook events, oldest first, with their attempts."""
        reply = self._request("GET", _webhooks_path(job_id))
        return WebhookLog.model_validate_json(reply).events

    def redeliver(self, job_id: str, event_id: str) -> WebhookEvent:
        path = f"{_webhooks_path(job_id)}/{path_segment(event_id, 'event')}/redeliver"
        return WebhookEvent.model_validate_json(self._request("POST", path))


def is_url(source: str) -> bool:
    return source.lower().startswith(_URL_SCHEMES)


def _webhooks_path(id: str) -> str:
    return f"{batch_path(id) if id.startswith('batch_') else job_path(id)}/webhooks"


def _form_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """Encode lists and objects as JSON. Text is left for the API to split."""
    fields = {}
    for name, value in options.items():
        if name not in _OPTIONS:
            raise TypeError(f"Client.submit() got an unexpected keyword argument {name!r}")
        if isinstance(value, Mapping):
            fields[name] = json.dumps(dict(value))
        elif isinstance(value, Iterable) and not isinstance(value, str):
            fields[name] = json.dumps([*value])
        elif value is not None:
            fields[name] = value
    return fields


def _list_options_in_signature(method: Callable[..., Any]) -> None:
    """Replace `**options` with their names, for `help` and for completion in a REPL."""
    signature = inspect.signature(method)
    *declared, _ = signature.parameters.values()
    listed = [inspect.Parameter(name, declared[-1].kind, default=None) for name in _OPTIONS]
    method.__signature__ = signature.replace(parameters=[*declared, *listed])  # type: ignore[attr-defined]


_list_options_in_signature(JobMethods.submit)
