"""AssemblyAI's API under /v2 and /v3: its `Dialect`, and a job's status in its terms."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from sqlalchemy import ColumnElement, func
from sqlalchemy.orm import Session

from stenofarm.models import tenants
from stenofarm.models.database import Database
from stenofarm.models.dialects import (
    Dialect,
    ErrorResponse,
    KeyHeader,
    TranscriptOpener,
    WebhookRequest,
)
from stenofarm.models.tables import Job, Json
from stenofarm.models.views import job_error
from stenofarm.services.urls import masked
from stenofarm.timebase import DAY_SECONDS

if TYPE_CHECKING:
    from fastapi import APIRouter

Status = Literal["queued", "processing", "completed", "error"]

# In a job's dialect data, beside their options: the `base_url` and `key_id` of its request, from
# which a worker makes the redacted audio's URL for the webhook.
LINK_FIELD = "redacted_audio_link"
# As long as their copy lasts.
LINK_SECONDS = DAY_SECONDS
_AUDIO_READY = {"status": "redacted_audio_ready"}
# These may spell out the very names and numbers that are to be redacted.
_HINTS = ("prompt", "keyterms_prompt", "word_boost")


class AssemblyAI(Dialect):
    name = "assemblyai"
    path_prefixes = ("/v2/", "/v3/")
    large_body_paths = ("/v2/upload",)
    key_header = KeyHeader("Authorization", "KEY", "BareKey")

    def routers(self) -> Sequence["APIRouter"]:
        from stenofarm.api.dialects.assemblyai import routes, streaming

        return [routes.router, streaming.router]

    def format_error(self, status: int, code: str, message: str) -> ErrorResponse:
        # Their users' programs expect 400 for invalid input, and for audio that has expired.
        is_400 = status == 422 or code == "audio_erased"
        return ErrorResponse(400 if is_400 else status, {"error": message, "code": code})

    def webhook_bodies(self, job: Job) -> list[Json]:
        status = transcript_status(job)
        ended = {"transcript_id": job.id, "status": status}
        has_audio = status == "completed" and LINK_FIELD in request_data(job)
        return [ended, _AUDIO_READY] if has_audio else [ended]

    def webhook_request(
        self, database: Database, job: Job, stored: str, open_transcript: TranscriptOpener
    ) -> WebhookRequest:
        if json.loads(stored) != _AUDIO_READY:
            return WebhookRequest(stored.encode())
        with database.transaction() as session:
            link = issue_audio_link(session, job.id, **request_data(job)[LINK_FIELD])
        return WebhookRequest(json.dumps(link).encode())

    def event_type(self, webhook_body: Json) -> str:
        return f"transcript.{webhook_body['status']}"

    def webhook_headers(self, data: Json) -> dict[str, str]:
        name = data.get("webhook_auth_header_name")
        return {name: data["webhook_auth_header_value"]} if name else {}

    def without_secrets(self, data: Json) -> Json:
        secret = ("webhook_auth_header_value", *(_HINTS if data.get("redact_pii") else ()))
        return {
            name: masked(value) if name in ("audio_url", "webhook_url") else value
            for name, value in data.items()
            if name not in secret
        }


DIALECT = AssemblyAI()


def request_data(job: Job) -> Json:
    """Return the options that a job was submitted with, if it came through this dialect."""
    return (job.dialect_data or {}) if job.dialect == DIALECT.name else {}


def has_redacted_audio(job: Job) -> bool:
    """Return whether a masked copy was asked for. On our own routes it is unless declined."""
    if data := request_data(job):
        return bool(data.get("redact_pii_audio"))
    return bool(job.options.redact) and job.options.keep_audio


def issue_audio_link(session: Session, job_id: str, base_url: str, key_id: str) -> Json:
    """Return their body for a job's masked audio. Its URL has a ticket, as their SDK sends no key.

    A presigned URL of the store would outlive its key, and escape the audit log.
    """
    ticket, _ = tenants.issue_ticket(session, key_id, job_id, LINK_SECONDS)
    url = f"{base_url}v1/jobs/{job_id}/audio?ticket={ticket}"
    return {**_AUDIO_READY, "redacted_audio_url": url}


def transcript_status(job: Job) -> Status:
    if job.status == "failed" or job.status == "cancelled" or transcript_error(job):
        return "error"
    return job.status


def status_condition(status: Status) -> ColumnElement[bool]:
    """Return `transcript_status(job) == status` as an SQL condition."""
    threshold = Job.dialect_data["language_confidence_threshold"].as_float()
    is_below = (Job.dialect == DIALECT.name) & (Job.language_probability < threshold)
    is_low_confidence = func.coalesce(is_below, False)
    if status == "error":
        return Job.status.in_(("failed", "cancelled")) | is_low_confidence
    return (Job.status == status) & ~is_low_confidence


def transcript_error(job: Job) -> str | None:
    if job.status == "cancelled":
        return "The job was cancelled."
    threshold = request_data(job).get("language_confidence_threshold") or 0
    if job.language_probability is not None and job.language_probability < threshold:
        return (
            f"The detected language {job.language!r} has a confidence of "
            f"{job.language_probability}, below the language_confidence_threshold of {threshold}."
        )
    return error.message if (error := job_error(job)) else None
