"""`Client`: a method for each of the API's operations."""

import functools
import inspect
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from types import TracebackType
from typing import IO, Any, Self, TypedDict, Unpack
from urllib.parse import quote
from uuid import uuid4

from stenofarm.client.connection import (
    OUTAGE_CODES,
    OUTAGE_SECONDS,
    TIMEOUT_SECONDS,
    Connection,
    StenofarmError,
    require_completed,
)
from stenofarm.client.uploads import Submission, send_file, sendable_name
from stenofarm.schemas.controls import AuditAction, AuditEvent, AuditPage, Key, Retention
from stenofarm.schemas.request import REQUEST_OPTIONS
from stenofarm.schemas.responses import (
    Fleet,
    Job,
    JobPage,
    JobStatus,
    Usage,
    Voice,
    VoiceList,
    WebhookEvent,
    WebhookLog,
    WebhookSecret,
)
from stenofarm.transcript.export.subtitles.limits import CueKeywords
from stenofarm.transcript.types import Transcript, TranscriptFormat

_POLL_SECONDS = 30.0
_PROGRESS_POLL_SECONDS = 0.5
# A progress bar must not use up a tenant's rate limit.
_RATE_LIMITED_POLL_SECONDS = 10.0
# An enrolment may have to wait for a worker to start and download its networks.
_ENROL_SECONDS = 900
# `source` takes the place of these two.
_OPTIONS = [name for name in REQUEST_OPTIONS if name not in ("audio_url", "upload_id")]
_URL_SCHEMES = ("http://", "https://", "s3://")
_AUDIT_PAGE_SIZE = 1000


class AuditFilters(TypedDict, total=False):
    """`start` and `end` are dates or times, in UTC unless they have a zone. Both are included."""

    job_id: str | None
    key_id: str | None
    action: AuditAction | None
    start: datetime | date | str | None
    end: datetime | date | str | None


class RetentionPeriods(TypedDict, total=False):
    audio_days: float | None
    transcript_days: float | None


class Client:
    """A farm's client. `url` and `api_key` default to STENOFARM_URL and STENOFARM_API_KEY."""

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self.url = _require_setting(url, "STENOFARM_URL")
        self._api_key = _require_setting(api_key, "STENOFARM_API_KEY")
        self._connection = Connection(self.url, self._api_key)
        self._request = self._connection.request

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
        timeout = TIMEOUT_SECONDS + wait
        reply = self._request("GET", _job_path(job_id), params={"wait": wait}, timeout=timeout)
        return Job.model_validate_json(reply)

    def wait(self, job_id: str, *, on_progress: Callable[[Job], None] | None = None) -> Job:
        """Return the job once it has ended, whether it completed, failed or was cancelled."""
        last_reply_at = time.monotonic()
        while True:
            poll = _PROGRESS_POLL_SECONDS if on_progress else _POLL_SECONDS
            if self._connection.was_rate_limited:
                poll = max(poll, _RATE_LIMITED_POLL_SECONDS)
            try:
                job = self.job(job_id, wait=poll)
            except StenofarmError as error:
                if (
                    error.code not in OUTAGE_CODES
                    or time.monotonic() - last_reply_at > OUTAGE_SECONDS
                ):
                    raise
                time.sleep(_PROGRESS_POLL_SECONDS)
                continue
            last_reply_at = time.monotonic()
            if on_progress:
                on_progress(job)
            if job.ended:
                return job

    def result(
        self, job_id: str, *, on_progress: Callable[[Job], None] | None = None
    ) -> Transcript:
        """Wait for the transcript. Raise if the job failed or was cancelled."""
        require_completed(self.wait(job_id, on_progress=on_progress))
        return self.transcript(job_id)

    def transcript(self, job_id: str, *, partial: bool = False) -> Transcript:
        return Transcript.model_validate_json(self.export(job_id, "json", partial=partial))

    def export(
        self,
        job_id: str,
        format: TranscriptFormat,
        *,
        partial: bool = False,
        **limits: Unpack[CueKeywords],
    ) -> str:
        """Return the transcript in `format`. `limits` apply to the cues of `srt` and `vtt`."""
        params = _export_params(format, partial, limits)
        return self._request("GET", f"{_job_path(job_id)}/transcript", params=params).decode()

    def download(
        self,
        job_id: str,
        format: TranscriptFormat,
        file: IO[bytes],
        *,
        partial: bool = False,
        **limits: Unpack[CueKeywords],
    ) -> None:
        """As `export`, but into a seekable binary file, without holding it all in memory."""
        params = _export_params(format, partial, limits)
        self._connection.download(f"{_job_path(job_id)}/transcript", file, params=params)

    def download_audio(self, job_id: str, file: IO[bytes]) -> None:
        """Stream the recording into a binary file. A redacted job gives its masked copy."""
        self._connection.download(f"{_job_path(job_id)}/audio", file)

    def jobs(self, *, status: JobStatus | None = None) -> Iterator[Job]:
        """Yield jobs, newest first. Pages are fetched as they are needed."""
        params: dict[str, str] = {"status": status} if status else {}
        while True:
            reply = self._request("GET", "/v1/jobs", params=params)
            page = JobPage.model_validate_json(reply)
            yield from page.jobs
            if page.next_cursor is None:
                return
            params["cursor"] = page.next_cursor

    def cancel(self, job_id: str) -> Job:
        return Job.model_validate_json(self._request("POST", f"{_job_path(job_id)}/cancel"))

    def retry(self, job_id: str) -> Job:
        """Resume a failed or cancelled job. Its finished work is not redone."""
        return Job.model_validate_json(self._request("POST", f"{_job_path(job_id)}/retry"))

    def delete(self, job_id: str) -> None:
        self._request("DELETE", _job_path(job_id))

    def delete_audio(self, job_id: str) -> None:
        """Erase an ended job's audio, and keep its transcript."""
        self._request("DELETE", f"{_job_path(job_id)}/audio", idempotent=True)

    def webhooks(self, job_id: str) -> list[WebhookEvent]:
        """Return the job's webhook events, oldest first, each with its delivery attempts."""
        reply = self._request("GET", f"{_job_path(job_id)}/webhooks")
        return WebhookLog.model_validate_json(reply).events

    def redeliver(self, job_id: str, event_id: str) -> WebhookEvent:
        path = f"{_job_path(job_id)}/webhooks/{_path_segment(event_id, 'event')}/redeliver"
        return WebhookEvent.model_validate_json(self._request("POST", path))

    def rotate_webhook_secret(self, *, overlap_seconds: int | None = None) -> WebhookSecret:
        """Make a new secret. The old one also signs for `overlap_seconds`, by default a day."""
        body = {} if overlap_seconds is None else {"overlap_seconds": overlap_seconds}
        reply = self._request("POST", "/v1/webhook-secret/rotate", json=body)
        return WebhookSecret.model_validate_json(reply)

    def enrol_voice(
        self,
        name: str,
        file: str | os.PathLike[str] | None = None,
        *,
        job_id: str | None = None,
        speaker: str | None = None,
    ) -> Voice:
        """Enrol a known voice from a clip, or from a `speaker` of a finished job.

        Later diarized jobs give that speaker `name`. Each call adds a voice, so one that an outage
        broke off is not repeated: `voices` shows whether it took effect.
        """
        given = {"name": name, "job_id": job_id, "speaker": speaker}
        fields = {field: value for field, value in given.items() if value is not None}
        post = functools.partial(self._request, "POST", "/v1/voices", timeout=_ENROL_SECONDS)
        if file is None:
            return Voice.model_validate_json(post(json=fields))
        # A pipe has no length to declare, and cannot be sent again after a rate limit.
        if (path := Path(file)).exists() and not path.is_file():
            message = f"{path} is not a regular file. Save the clip as one, and give that."
            raise StenofarmError("no_recording", message)
        with path.open("rb") as clip:
            files = {"file": (sendable_name(path.name), clip)}
            return Voice.model_validate_json(post(data=fields, files=files))

    def voices(self) -> list[Voice]:
        return VoiceList.model_validate_json(self._request("GET", "/v1/voices")).voices

    def delete_voice(self, voice_id: str) -> None:
        """Erase a voice's embedding. Finished transcripts keep its name."""
        self._request("DELETE", f"/v1/voices/{_path_segment(voice_id, 'voice')}")

    def usage(self, *, start: date | str | None = None, end: date | str | None = None) -> Usage:
        """Return the tenant's usage and limits. `start` and `end` are UTC days, both included."""
        reply = self._request("GET", "/v1/usage", params=_filter_params(start=start, end=end))
        return Usage.model_validate_json(reply)

    def download_usage(
        self, file: IO[bytes], *, start: date | str | None = None, end: date | str | None = None
    ) -> None:
        """Write the usage by day into a binary file, as CSV."""
        params = _filter_params(start=start, end=end, format="csv")
        self._connection.download("/v1/usage", file, params=params)

    def audit(self, **filters: Unpack[AuditFilters]) -> Iterator[AuditEvent]:
        """Yield the tenant's audit log, newest first. Pages are fetched as they are needed."""
        params = _filter_params(**filters, limit=_AUDIT_PAGE_SIZE)
        while True:
            reply = self._request("GET", "/v1/audit", idempotent=True, params=params)
            page = AuditPage.model_validate_json(reply)
            yield from page.events
            if page.next_cursor is None:
                return
            params["cursor"] = page.next_cursor

    def download_audit(self, file: IO[bytes], **filters: Unpack[AuditFilters]) -> None:
        """Stream the audit log into a binary file as CSV, oldest first."""
        self._connection.download("/v1/audit", file, params=_filter_params(**filters, format="csv"))

    def key(self) -> Key:
        """Return the id, tenant, label, scope and expiry of this client's key."""
        return Key.model_validate_json(self._request("GET", "/v1/key"))

    def retention(self) -> Retention:
        return Retention.model_validate_json(self._request("GET", "/v1/retention"))

    def set_retention(self, **periods: Unpack[RetentionPeriods]) -> Retention:
        """Change how long ended jobs are kept. What is already older is erased.

        None goes back to the operator's limit, and a period that is left out stays as it is.
        """
        return Retention.model_validate_json(self._request("PUT", "/v1/retention", json=periods))

    def live(
        self, frames: Iterable[bytes], *, sample_rate: int, **options: Sequence[str] | float | None
    ) -> Iterator[dict[str, Any]]:
        """Send raw mono `frames` from another thread, and yield the messages of /v1/live."""
        from stenofarm.client.live import stream

        return stream(self.url, self._api_key, frames, {"sample_rate": sample_rate, **options})

    def fleet(self) -> Fleet:
        return Fleet.model_validate_json(self._request("GET", "/v1/workers"))

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()


def is_url(source: str) -> bool:
    return source.lower().startswith(_URL_SCHEMES)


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


_list_options_in_signature(Client.submit)


def _export_params(
    format: TranscriptFormat, partial: bool, limits: CueKeywords
) -> dict[str, object]:
    given = {name: value for name, value in limits.items() if value is not None}
    return {"format": format, "partial": partial, **given}


def _filter_params(**given: object) -> dict[str, str]:
    """Encode a query. `start` and `end` stand for `from`, which is a keyword, and `to`."""
    names = {"start": "from", "end": "to"}
    return {
        names.get(name, name): value.isoformat() if isinstance(value, date) else str(value)
        for name, value in given.items()
        if value is not None
    }


def _require_setting(given: str | None, variable: str) -> str:
    value = (given or os.environ.get(variable, "")).strip()
    if not value:
        message = f"{variable} is not set. `stenofarm up` prints how to load a farm's settings."
        raise StenofarmError("bad_setting", message)
    return value


def _job_path(job_id: str) -> str:
    return f"/v1/jobs/{_path_segment(job_id, 'job')}"


def _path_segment(id: str, kind: str) -> str:
    if not id.strip("."):
        raise StenofarmError("not_found", f"The {kind}'s id is empty.")
    return quote(id, safe="")
