"""`Client`'s methods for what a tenant has besides jobs: voices, usage, audit log and settings."""

import functools
import os
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import IO, TypedDict, Unpack

from stenofarm.client.base import BaseClient, path_segment, query_params
from stenofarm.client.connection import StenofarmError
from stenofarm.client.uploads import sendable_name
from stenofarm.schemas.controls import AuditAction, AuditEvent, AuditPage, Key, Retention
from stenofarm.schemas.responses import Usage, Voice, VoiceList, WebhookSecret

# An enrolment may have to wait for a worker to start and download its networks.
_ENROL_SECONDS = 900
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


class AccountMethods(BaseClient):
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
        self._request("DELETE", f"/v1/voices/{path_segment(voice_id, 'voice')}")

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
        for page in self._pages("/v1/audit", AuditPage.model_validate_json, params):
            yield from page.events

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


def _filter_params(**given: object) -> dict[str, str]:
    """Encode a query. `start` and `end` stand for `from`, which is a keyword, and `to`."""
    names = {"start": "from", "end": "to"}
    return query_params(**{names.get(name, name): value for name, value in given.items()})
