"""The names and bodies of a tenant's controls: keys' scopes, the audit log and retention."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field

# Each scope includes those before it.
Scope = Literal["read", "submit", "all"]
AuditAction = Literal[
    "job.submitted",
    "job.read",
    "job.cancelled",
    "job.retried",
    "job.deleted",
    "transcript.read",
    "transcript.corrected",
    "audio.downloaded",
    "audio.deleted",
    "batch.submitted",
    "batch.cancelled",
    "batch.retried",
    "batch.deleted",
    "webhook.redelivered",
    "voice.enrolled",
    "voice.deleted",
    "stream.opened",
    "key.created",
    "key.revoked",
    "retention.changed",
    "limits.changed",
    "secret.rotated",
]

MAX_RETENTION_DAYS = 36500
# Without its hyphens, Pydantic takes a date for a Unix time, and Python some Unix times for dates.
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def scope_includes(held: Scope, needed: Scope) -> bool:
    """Return whether one scope includes another. One that only a newer release knows does not."""
    scopes = get_args(Scope)
    return held in scopes[scopes.index(needed) :]


def parse_day(text: str) -> date:
    with suppress(ValueError):
        if _DAY.fullmatch(text):
            return date.fromisoformat(text)
    raise ValueError("Give a date such as 2030-01-31")


def parse_time(text: str, time_of_day: time = time.min) -> datetime:
    """Parse an ISO 8601 time, in UTC unless it has an offset. A bare date gets `time_of_day`."""
    with suppress(ValueError, OverflowError):
        if _DAY.fullmatch(text):
            return datetime.combine(date.fromisoformat(text), time_of_day, UTC)
        if _DAY.match(text):
            moment = datetime.fromisoformat(text)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    raise ValueError("Give a date such as 2030-01-31, or a time such as 2030-01-31T09:00:00Z")


class Key(BaseModel):
    id: str
    tenant: str
    label: str | None
    scope: Scope
    created_at: datetime
    expires_at: datetime | None


class AuditEvent(BaseModel):
    id: str
    at: datetime
    tenant: str
    # These two are not `Literal`s, so that a client can read a newer farm's events.
    action: str = Field(description=f"One of {', '.join(get_args(AuditAction))}.")
    actor: str = Field(description="`key`, `ticket`, `operator` or `retention`.")
    key_id: str | None = Field(description="The key that acted, or that the ticket stood for.")
    key_label: str | None
    job_id: str | None
    target_id: str | None = Field(description="The batch, voice, stream, key or webhook event.")
    detail: str | None = Field(description="Such as a new setting. It is never a job's content.")


class AuditPage(BaseModel):
    events: list[AuditEvent]
    next_cursor: str | None


class Retention(BaseModel):
    """The days after a job's end for which its data is kept. Null is for ever."""

    audio_days: float | None
    transcript_days: float | None = Field(description="Then the whole job is erased, audio too.")
    max_audio_days: float | None = Field(description="The operator's limit.")
    max_transcript_days: float | None = Field(description="The operator's limit.")


# Strict, since `true` would be taken for one day.
_Days = Annotated[float, Field(gt=0, le=MAX_RETENTION_DAYS, strict=True)]


class RetentionChange(
    BaseModel, extra="forbid", json_schema_extra={"examples": [{"audio_days": None}]}
):
    """Null goes back to the operator's limit. A period that is left out stays as it is."""

    audio_days: _Days | None = None
    transcript_days: _Days | None = None
