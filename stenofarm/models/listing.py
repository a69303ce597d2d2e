"""Lists a tenant's jobs, filtered and in pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from sqlalchemy import ColumnElement, Text, cast, func, select
from sqlalchemy.orm import Session, defer

from stenofarm.models.tables import Job
from stenofarm.schemas.responses import JobStatus

_OPTIONS_PER_QUERY = 25


@dataclass(frozen=True)
class JobFilter:
    tenant: str
    status: ColumnElement[bool] | None = None
    created_on: date | None = None
    idempotency_key: str | None = None


def list_page(
    session: Session,
    wanted: JobFilter,
    limit: int,
    before: str | None = None,
    after: str | None = None,
) -> list[Job]:
    """Return a page of jobs, newest first. With `after` alone, those that follow it most closely.

    Their options may be large, so they are deferred to `load_options`.
    """
    query = select(Job).where(Job.tenant == wanted.tenant, Job.deleted_at.is_(None))
    query = query.where(~Job.is_enrolment).limit(limit).options(defer(Job.stored_options))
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


def load_options(session: Session, page_jobs: Sequence[Job], most_bytes: int) -> Sequence[Job]:
    """Load the options of a page's first jobs, up to about so many bytes. Return those jobs."""
    size = 0
    for start in range(0, len(page_jobs), _OPTIONS_PER_QUERY):
        if size > most_bytes:
            return page_jobs[:start]
        some = Job.id.in_([job.id for job in page_jobs[start : start + _OPTIONS_PER_QUERY]])
        query = select(Job, func.octet_length(cast(Job.stored_options, Text))).where(some)
        size += sum(length for _, length in session.execute(query))
    return page_jobs


def has_status(status: JobStatus) -> ColumnElement[bool]:
    return Job.status == status
