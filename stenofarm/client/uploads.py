"""Sends a file with its job: as a form, or if it is large, as an upload that can be resumed."""

import hashlib
import io
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from stenofarm.client.connection import OUTAGE_SECONDS, PAUSE_SECONDS, Connection
from stenofarm.client.errors import StenofarmError
from stenofarm.client.parts import Round
from stenofarm.schemas.responses import Job, Upload

RESUMABLE_OVER_BYTES = 32 * 2**20
# Rounds in which a store that has never taken a part may fail, before we go around it.
FIRST_CONTACT_ROUNDS = 2
# Times that an upload may expire before we give up.
MAX_BEGINNINGS = 3

_NO_SUCH_ROUTE = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)
_UPLOAD_GONE = ("upload_used", "not_found")


@dataclass
class Submission:
    connection: Connection
    options: dict[str, Any]
    idempotency_key: str

    def by_reference(self, **recording: str) -> Job:
        return self._post(json={**recording, **self.options})

    def by_form(self, name: str, file: io.FileIO) -> Job:
        return self._post(data=self.options, files={"file": (name, file)})

    def _post(self, **body: Any) -> Job:
        headers = {"Idempotency-Key": self.idempotency_key.encode()}
        reply = self.connection.request("POST", "/v1/jobs", repeat=True, headers=headers, **body)
        return Job.model_validate_json(reply)


def send_file(
    submission: Submission, path: Path, name: str | None, report: Callable[[int, int], None] | None
) -> Job:
    name = os.fsencode(name or path.name).decode(errors="replace")
    if path.stat().st_size > RESUMABLE_OVER_BYTES:
        with suppress(_OnlyTheFormError):
            return _Resumable(submission, path, name, report).submit()
    with _ReportingFile(path, report) as file:
        return submission.by_form(name, file)


class _OnlyTheFormError(Exception):
    """The farm is too old for uploads, or its store is closed to us."""


class _Resumable:
    """The farm knows which parts it has, so nothing is remembered here."""

    def __init__(
        self,
        submission: Submission,
        path: Path,
        name: str,
        report: Callable[[int, int], None] | None,
    ) -> None:
        self._submission, self._connection = submission, submission.connection
        self._path, self._name, self._version = path, name, _version(path)
        self._on_upload, self._reported = report, 0

    def submit(self) -> Job:
        beginnings = 0
        while True:
            upload = self._begin()
            try:
                return self._finish(upload)
            except StenofarmError as error:
                # Callers who send one file share its upload. Each time that it goes, one is done.
                beginnings += error.code != "upload_used"
                if error.code not in _UPLOAD_GONE or beginnings == MAX_BEGINNINGS:
                    raise

    def _begin(self) -> Upload:
        self._report(0)
        sha256 = _sha256(self._path, self._version, self._path.stat().st_ctime_ns)
        body = {"size": self._version.size, "filename": self._name, "sha256": sha256}
        try:
            reply = self._connection.request("POST", "/v1/uploads", repeat=True, json=body)
        except StenofarmError as error:
            if error.status in _NO_SUCH_ROUTE:
                raise _OnlyTheFormError from error
            raise
        return Upload.model_validate_json(reply)

    def _finish(self, upload: Upload) -> Job:
        job = self._job_without_sending(upload)
        if job is None:
            self._fill(upload)
            job = self._submission.by_reference(upload_id=upload.id)
        self._report(upload.size)
        return job

    def _job_without_sending(self, upload: Upload) -> Job | None:
        """Asking first has a mistake refused, and the key's earlier job found, at no cost."""
        job = refusal = None
        try:
            job = self._submission.by_reference(upload_id=upload.id)
        except StenofarmError as error:
            if error.code == "upload_incomplete":
                return None
            refusal = error
        # A tenant may have only so many uploads open.
        if not _stored(upload):
            self._abandon(upload)
        if refusal:
            raise refusal
        return job

    def _fill(self, upload: Upload) -> None:
        idle_rounds, idle_since = 0, 0.0
        while upload.missing:
            stored = _stored(upload)
            fault = self._send_round(upload)
            if _version(self._path) != self._version:
                self._abandon(upload)
                message = f"{self._name} changed while it was sent. Send it once it is complete."
                raise StenofarmError("file_changed", message)
            reply = self._connection.request("GET", f"/v1/uploads/{upload.id}", repeat=True)
            upload = Upload.model_validate_json(reply)
            if _stored(upload) > stored:
                idle_rounds = 0
                continue
            idle_rounds += 1
            idle_since = time.monotonic() if idle_rounds == 1 else idle_since
            if not stored and idle_rounds == FIRST_CONTACT_ROUNDS:
                self._abandon(upload)
                raise _OnlyTheFormError
            if stored and time.monotonic() - idle_since > OUTAGE_SECONDS:
                raise StenofarmError(
                    "unreachable",
                    f"The farm's store has stopped taking {self._name}: "
                    f"{fault or 'the parts do not arrive'}. Send it again to resume.",
                )
            time.sleep(PAUSE_SECONDS)

    def _send_round(self, upload: Upload) -> str | None:
        stored = _stored(upload)
        return Round(self._path, upload.missing).send(lambda sent: self._report(stored + sent))

    def _abandon(self, upload: Upload) -> None:
        # If this fails, the upload expires.
        with suppress(StenofarmError):
            self._connection.request("DELETE", f"/v1/uploads/{upload.id}")

    def _report(self, sent: int) -> None:
        self._reported = max(self._reported, sent)
        if self._on_upload:
            self._on_upload(self._reported, self._version.size)


def _stored(upload: Upload) -> int:
    return upload.size - sum(part.size for part in upload.missing)


@dataclass(frozen=True)
class _Version:
    inode: int
    size: int
    modified: int


def _version(path: Path) -> _Version:
    status = path.stat()
    return _Version(status.st_ino, status.st_size, status.st_mtime_ns)


# A caller that waits out a full queue submits the same file over and over.
@lru_cache(maxsize=1)
def _sha256(path: Path, _: _Version, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _ReportingFile(io.FileIO):
    def __init__(self, path: Path, report: Callable[[int, int], None] | None) -> None:
        super().__init__(path)
        self._report = report
        self._size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self._report:
            self._report(self.tell(), self._size)
        return data
