"""Sends a file with its job: as a multipart form, or if it is large, as a resumable upload.

A resumable upload puts its parts straight into the object store, through presigned URLs.
"""

import hashlib
import io
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import httpx2

from stenofarm.client.connection import (
    OUTAGE_SECONDS,
    RETRY_SECONDS,
    TIMEOUT_SECONDS,
    Connection,
    StenofarmError,
    http_client,
)
from stenofarm.schemas.responses import Job, Upload, UploadPart

RESUMABLE_OVER_BYTES = 32 * 2**20
# Attempts at a store that has never taken a part, before falling back to the form.
FIRST_CONTACT_ATTEMPTS = 2
# How often an upload may expire before we give up.
MAX_UPLOAD_STARTS = 3
# Each costs the store about 8 MB of memory. Two keep the link busy while one is acknowledged.
CONCURRENT_PARTS = 2
BLOCK_BYTES = 256 * 2**10
CONNECT_SECONDS = 10
PROGRESS_INTERVAL_SECONDS = 0.1

_UPLOAD_GONE = ("upload_used", "not_found")


@dataclass
class Submission:
    """One `POST /v1/jobs`. Its idempotency key makes it safe to repeat."""

    connection: Connection
    options: dict[str, Any]
    idempotency_key: str

    def by_reference(self, **recording: str) -> Job:
        return self._post(json={**recording, **self.options})

    def by_form(self, name: str, file: io.FileIO) -> Job:
        return self._post(data=self.options, files={"file": (name, file)})

    def _post(self, **body: Any) -> Job:
        headers = {"Idempotency-Key": self.idempotency_key.encode()}
        reply = self.connection.request(
            "POST", "/v1/jobs", idempotent=True, headers=headers, **body
        )
        return Job.model_validate_json(reply)


def send_file(
    submission: Submission, path: Path, name: str | None, report: Callable[[int, int], None] | None
) -> Job:
    name = sendable_name(name or path.name)
    if path.stat().st_size > RESUMABLE_OVER_BYTES:
        with suppress(_StoreUnreachableError):
            return _ResumableUpload(submission, path, name, report).submit()
    with _ProgressFile(path, report) as file:
        return submission.by_form(name, file)


def sendable_name(filename: str) -> str:
    """Replace the bytes of a file's name that are not UTF-8, which no request can carry."""
    return os.fsencode(filename).decode(errors="replace")


class _StoreUnreachableError(Exception):
    """The object store takes no parts from us, so the file has to go through the API."""


class _ResumableUpload:
    """A multipart upload. The farm tracks which parts it has, so the client stores nothing."""

    def __init__(
        self,
        submission: Submission,
        path: Path,
        name: str,
        report: Callable[[int, int], None] | None,
    ) -> None:
        self._submission, self._connection = submission, submission.connection
        self._path, self._name, self._version = path, name, _file_version(path)
        self._on_upload, self._reported = report, 0

    def submit(self) -> Job:
        starts = 0
        while True:
            upload = self._open_upload()
            try:
                return self._finish(upload)
            except StenofarmError as error:
                # Callers that send the same file share its upload. `upload_used` means that one of
                # them is done, so it does not count.
                starts += error.code != "upload_used"
                if error.code not in _UPLOAD_GONE or starts == MAX_UPLOAD_STARTS:
                    raise

    def _open_upload(self) -> Upload:
        self._report(0)
        sha256 = _sha256(self._path, self._version, self._path.stat().st_ctime_ns)
        body = {"size": self._version.size, "filename": self._name, "sha256": sha256}
        reply = self._connection.request("POST", "/v1/uploads", idempotent=True, json=body)
        return Upload.model_validate_json(reply)

    def _finish(self, upload: Upload) -> Job:
        job = self._submit_before_sending(upload)
        if job is None:
            self._send_missing_parts(upload)
            job = self._submission.by_reference(upload_id=upload.id)
        self._report(upload.size)
        return job

    def _submit_before_sending(self, upload: Upload) -> Job | None:
        """Try to submit before any part is sent. Return None if the parts are needed.

        This reports an invalid option, or finds the key's earlier job, without the cost of an
        upload.
        """
        job = rejection = None
        try:
            job = self._submission.by_reference(upload_id=upload.id)
        except StenofarmError as error:
            if error.code == "upload_incomplete":
                return None
            rejection = error
        # A tenant may have only so many uploads open.
        if not _stored_bytes(upload):
            self._abort(upload)
        if rejection:
            raise rejection
        return job

    def _send_missing_parts(self, upload: Upload) -> None:
        """Send parts until the farm has them all. Each attempt gets fresh URLs."""
        stalled_attempts, stalled_since = 0, 0.0
        while upload.missing:
            stored = _stored_bytes(upload)
            failure = self._send_parts_once(upload)
            if _file_version(self._path) != self._version:
                self._abort(upload)
                message = f"{self._name} changed while it was sent. Send it once it is complete."
                raise StenofarmError("file_changed", message)
            reply = self._connection.request("GET", f"/v1/uploads/{upload.id}", idempotent=True)
            upload = Upload.model_validate_json(reply)
            if _stored_bytes(upload) > stored:
                stalled_attempts = 0
                continue
            stalled_attempts += 1
            stalled_since = time.monotonic() if stalled_attempts == 1 else stalled_since
            if not stored and stalled_attempts == FIRST_CONTACT_ATTEMPTS:
                self._abort(upload)
                raise _StoreUnreachableError
            if stored and time.monotonic() - stalled_since > OUTAGE_SECONDS:
                raise StenofarmError(
                    "unreachable",
                    f"The farm's store has stopped taking {self._name}: "
                    f"{failure or 'the parts do not arrive'}. Send it again to resume.",
                )
            time.sleep(RETRY_SECONDS)

    def _send_parts_once(self, upload: Upload) -> str | None:
        stored = _stored_bytes(upload)
        return _PartUploader(self._path, upload.missing).send(
            lambda sent: self._report(stored + sent)
        )

    def _abort(self, upload: Upload) -> None:
        # If this fails, the upload expires.
        with suppress(StenofarmError):
            self._connection.request("DELETE", f"/v1/uploads/{upload.id}")

    def _report(self, sent: int) -> None:
        self._reported = max(self._reported, sent)
        if self._on_upload:
            self._on_upload(self._reported, self._version.size)


class _TruncatedPartError(Exception):
    pass


class _PartUploader:
    """Tries each part once. After a failure it starts no more, as the URLs may have expired."""

    def __init__(self, path: Path, parts: Sequence[UploadPart]) -> None:
        self._path = path
        self._pending = deque(parts)
        self._sent = dict.fromkeys((part.number for part in parts), 0)
        self._abandoned = False
        self._failure: Exception | None = None

    def send(self, report: Callable[[int], None]) -> str | None:
        """Return a description of the failure, if any. `report` gets bytes sent, on this thread."""
        timeout = httpx2.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS)
        with http_client(timeout=timeout) as store:
            # Daemon threads, so that Ctrl-C does not wait for a store that hangs.
            senders = [
                threading.Thread(target=self._send_pending, args=[store], daemon=True)
                for _ in range(CONCURRENT_PARTS)
            ]
            try:
                for sender in senders:
                    sender.start()
                for sender in senders:
                    while sender.is_alive():
                        sender.join(PROGRESS_INTERVAL_SECONDS)
                        report(sum(self._sent.values()))
            finally:
                self._abandoned = True
        if isinstance(self._failure, httpx2.HTTPStatusError):
            # The exception's message would reveal the presigned URL.
            return f"it answered {self._failure.response.status_code}"
        if isinstance(self._failure, httpx2.HTTPError | _TruncatedPartError | None):
            return str(self._failure) if self._failure else None
        raise self._failure

    def _send_pending(self, store: httpx2.Client) -> None:
        try:
            with suppress(IndexError):
                while not (self._failure or self._abandoned):
                    part = self._pending.popleft()
                    length = {"Content-Length": str(part.size)}
                    store.put(part.url, content=self._read(part), headers=length).raise_for_status()
        except Exception as error:
            self._failure = self._failure or error

    def _read(self, part: UploadPart) -> Iterator[bytes]:
        with self._path.open("rb", buffering=0) as file:
            file.seek(part.offset)
            while left := part.size - self._sent[part.number]:
                block = file.read(min(left, BLOCK_BYTES))
                if self._abandoned or not block:
                    raise _TruncatedPartError("the part was cut short")
                yield block
                self._sent[part.number] += len(block)


def _stored_bytes(upload: Upload) -> int:
    return upload.size - sum(part.size for part in upload.missing)


@dataclass(frozen=True)
class _FileVersion:
    inode: int
    size: int
    modified: int


def _file_version(path: Path) -> _FileVersion:
    status = path.stat()
    return _FileVersion(status.st_ino, status.st_size, status.st_mtime_ns)


# Cached, since a caller that waits out a full queue submits the same file repeatedly.
@lru_cache(maxsize=1)
def _sha256(path: Path, _: _FileVersion, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _ProgressFile(io.FileIO):
    def __init__(self, path: Path, report: Callable[[int, int], None] | None) -> None:
        super().__init__(path)
        self._report = report
        self._size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self._report:
            self._report(self.tell(), self._size)
        return data
