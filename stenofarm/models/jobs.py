"""How a job begins, is found, and ends."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from sqlalchemy import ColumnElement, Text, cast, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session, defer

from stenofarm.errors import PermanentError
from stenofarm.models import counters, events, tasks, usage
from stenofarm.models.database import JOBS_CHANNEL, from_now, notify
from stenofarm.models.stitching import warnings_of
from stenofarm.models.tables import WORK_KINDS, Job, Json
from stenofarm.schemas import ACTIVE, JobStatus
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


def exists(session: Session, job_id: str) -> bool:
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
    query = query.options(defer(Job.options))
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
        query = select(Job, func.octet_length(cast(Job.options, Text))).where(some)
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


def fail(session: Session, job: Job, error: PermanentError) -> None:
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
    events.announce_end(session, job)
    # A job that has a transcript has completed before, and was counted then.
    if job.transcript_key is None:
        usage.count(session, job)
    counters.add(session, "jobs_ended", status)
    logger.info("The job has ended", extra={"job_id": job.id, "outcome": job.error_code or status})
