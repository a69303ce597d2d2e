"""How a job begins, is found, and ends."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Exists,
    Text,
    any_,
    cast,
    delete,
    exists,
    func,
    literal,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Mapped, Session, defer

from stenofarm.errors import FarmError
from stenofarm.models import counters, quotas, tasks, uploads, webhooks
from stenofarm.models.database import JOBS_CHANNEL, from_now, notify
from stenofarm.models.stitching import warnings_of
from stenofarm.models.tables import OPEN, WORK_KINDS, Event, Job, Json, Task
from stenofarm.schemas.responses import ACTIVE, JobStatus
from stenofarm.timebase import DAY_SECONDS
from stenofarm.transcript.types import Notice

logger = logging.getLogger(__name__)

# How long decoded audio, voiceprints and credentials are kept for a retry or a redelivery.
KEPT_SECONDS = DAY_SECONDS
_LOADED_AT_ONCE = 25


def create(session: Session, for_prepare: Json | None = None, **columns: object) -> Job | None:
    """Give nothing if a job has this id already, or this tenant's idempotency key."""
    fresh = insert(Job).values(**columns).on_conflict_do_nothing()
    job: Job | None = session.scalar(fresh.returning(Job))
    if job is not None:
        tasks.add(session, job, "prepare", for_prepare, model=job.model)
    return job


def with_key(session: Session, tenant: str, idempotency_key: str | None) -> Job | None:
    if idempotency_key is None:
        return None
    query = select(Job).where(Job.tenant == tenant, Job.idempotency_key == idempotency_key)
    return session.scalar(query)


def find(
    session: Session, job_id: str, tenant: str | None = None, lock: bool = False
) -> Job | None:
    query = select(Job).where(Job.id == job_id, Job.deleted_at.is_(None))
    if tenant is not None:
        query = query.where(Job.tenant == tenant)
    return session.scalar(query.with_for_update(key_share=True) if lock else query)


def job_exists(session: Session, job_id: str) -> bool:
    """Also if it has been deleted, and its row is still there."""
    return session.scalar(select(Job.id).where(Job.id == job_id)) is not None


def release_key(session: Session, tenant: str, key: str, ended_seconds_ago: float) -> None:
    """Free an idempotency key for a new job, if its job ended so long ago."""
    has_ended = Job.ended_at <= from_now(-ended_seconds_ago)
    holder = update(Job).where(Job.tenant == tenant, Job.idempotency_key == key, has_ended)
    session.execute(holder.values(idempotency_key=None))


@dataclass(frozen=True)
class Selection:
    tenant: str
    status: ColumnElement[bool] | None = None
    created_on: date | None = None
    idempotency_key: str | None = None


def page(
    session: Session,
    wanted: Selection,
    limit: int,
    before: str | None = None,
    after: str | None = None,
) -> list[Job]:
    """Newest first. With `after` alone, those that follow it most closely.

    Their options may be large, and are left to `with_options`.
    """
    query = select(Job).where(Job.tenant == wanted.tenant, Job.deleted_at.is_(None)).limit(limit)
    query = query.options(defer(Job.stored_options))
    if wanted.status is not None:
        query = query.where(wanted.status)
    if wanted.created_on is not None:
        query = query.where(func.date(Job.created_at) == wanted.created_on)
    if wanted.idempotency_key is not None:
        query = query.where(Job.idempotency_key == wanted.idempotency_key)
    if after is not None:
        query = query.where(Job.id > after)
    if before is not None:
        query = query.where(Job.id < before)
    elif after is not None:
        return list(session.scalars(query.order_by(Job.id)))[::-1]
    return list(session.scalars(query.order_by(Job.id.desc())))


def with_options(session: Session, listed: Sequence[Job], most_bytes: int) -> Sequence[Job]:
    """Load the options of a page's first jobs, until they come to so many bytes. Give those."""
    size = 0
    for start in range(0, len(listed), _LOADED_AT_ONCE):
        if size > most_bytes:
            return listed[:start]
        some = Job.id.in_([job.id for job in listed[start : start + _LOADED_AT_ONCE]])
        query = select(Job, func.octet_length(cast(Job.stored_options, Text))).where(some)
        size += sum(length for _, length in session.execute(query))
    return listed


def has_status(status: JobStatus) -> ColumnElement[bool]:
    return Job.status == status


def start(session: Session, job_id: str) -> None:
    session.execute(
        update(Job)
        .where(Job.id == job_id, Job.status == "queued")
        .values(status="processing", started_at=func.now())
    )


def complete(
    session: Session, job: Job, transcript_key: str, warnings: Iterable[Notice] = ()
) -> None:
    """The transcript's `warnings` replace those of an earlier one, in time for the webhook."""
    job.progress = 1.0
    job.warnings = [
        {"code": each.code, "message": each.message.replace("\0", "")}
        for each in warnings
        if each not in warnings_of(job)
    ]
    _end(session, job, "completed")
    job.transcript_key = transcript_key


def fail(session: Session, job: Job, error: FarmError) -> None:
    if job.status in ACTIVE:
        job.error_code, job.error_message = error.code, error.message.replace("\0", "")
        _end(session, job, "failed")


def cancel(session: Session, job: Job) -> None:
    if job.status in ACTIVE:
        job.error_message = None
        _end(session, job, "cancelled")


def _end(session: Session, job: Job, status: JobStatus) -> None:
    """The job is locked. Its end and its webhook are committed together, or neither is."""
    job.status, job.ended_at = status, session.scalar(select(func.now()))
    # The event of an end before a retry is still owed.
    tasks.cancel_open(session, job, *WORK_KINDS)
    may_be_retried = status != "completed" or job.speakers_error is not None
    tasks.add(session, job, "cleanup", {"erase": False}, KEPT_SECONDS if may_be_retried else 0)
    notify(session, JOBS_CHANNEL, job.id)
    webhooks.announce_end(session, job)
    # A job that has a transcript has completed before, and was counted then.
    if job.transcript_key is None:
        quotas.count_usage(session, job)
    counters.add(session, "jobs_ended", status)
    logger.info("The job has ended", extra={"job_id": job.id, "outcome": job.error_code or status})


# MERGED FROM erasure:
# How a job is erased: it is hidden, then its objects go, and then its rows.

# Long enough for a worker that was writing when its job was deleted to have stopped.
WRITERS_STOP_SECONDS = 60


def mark_deleted(session: Session, job: Job) -> None:
    """Hide the locked job and drop what its user wrote. A cleanup task removes the rest."""
    delay = 0 if job.status == "completed" else WRITERS_STOP_SECONDS
    tasks.cancel_open(session, job)
    session.execute(delete(Event).where(Event.job_id == job.id))
    uploads.forget(session, job.id)
    if job.status in ACTIVE:
        job.status = "cancelled"
        quotas.count_usage(session, job)
    job.deleted_at = func.now()
    job.stored_options = {}
    job.user_metadata = job.webhook_url = job.audio_url = job.filename = None
    job.idempotency_key = job.error_message = job.script = job.dialect_data = None
    # These may quote the script, the transcript or the recording's tags.
    job.warnings, job.media = [], None
    # For a job from before migration 0007, it holds the headers for the recording's URL.
    session.execute(
        update(Task).where(Task.job_id == job.id, Task.kind == "prepare").values(payload={})
    )
    notify(session, JOBS_CHANNEL, job.id)
    tasks.add(session, job, "cleanup", {"erase": True}, delay=delay)


def expire_webhook_credentials(session: Session, job: Job) -> None:
    """An event of the locked job was delivered. They stay a while, for a redelivery."""
    if job.webhook_credentials_key and is_done_with_webhook(session, job):
        tasks.add(session, job, "cleanup", {"erase": False, "webhook": True}, KEPT_SECONDS)


def is_done_with_webhook(session: Session, job: Job) -> bool:
    """Say if no event is owed, and no retry can make another."""
    is_owed = session.scalar(select(_owes_event(job.id)))
    return job.status == "completed" and job.speakers_error is None and not is_owed


def _owes_event(job_id: str | Mapped[str]) -> Exists:
    return exists().where(Task.job_id == job_id, Task.kind == "deliver", Task.state.in_(OPEN))


def remove(session: Session, job: Job, erase_again_seconds: float) -> None:
    """A worker that was frozen may still write an object, and die before it can take it back."""
    uploads.erase_later(session, job.id, erase_again_seconds)
    session.execute(delete(Job).where(Job.id == job.id))


def lock_expired(session: Session, retention_seconds: float, limit: int) -> list[Job]:
    """A job whose webhook is still owed stays until that is settled."""
    query = select(Job).where(
        Job.deleted_at.is_(None), Job.ended_at < from_now(-retention_seconds), ~_owes_event(Job.id)
    )
    oldest = query.order_by(Job.ended_at).limit(limit)
    return list(session.scalars(oldest.with_for_update(skip_locked=True, key_share=True)))


# MERGED FROM awaited:
# The queries behind requests that wait for jobs, most of them for many jobs at once.


def progress_of(session: Session, job_ids: Sequence[str]) -> dict[str, int]:
    """Give the samples transcribed so far, of those jobs that are still under way."""
    query = select(Job.id, Job.samples_transcribed).where(_among(job_ids), Job.status.in_(ACTIVE))
    return dict(session.execute(query).all())


def find_all(session: Session, job_ids: Sequence[str]) -> list[Job]:
    return list(session.scalars(select(Job).where(_among(job_ids))))


def script_bytes(session: Session, job_id: str) -> int:
    """Postgres knows this without reading the script."""
    return session.scalar(select(func.octet_length(Job.script)).where(Job.id == job_id)) or 0


def _among(job_ids: Sequence[str]) -> ColumnElement[bool]:
    """One parameter holds them all: a statement may have only 65,535."""
    return (Job.id == any_(literal(list(job_ids), ARRAY(Text)))) & Job.deleted_at.is_(None)
