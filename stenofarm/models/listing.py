"""Lists a tenant's jobs, filtered and in pages."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from sqlalchemy import ColumnElement, Text, cast, func, or_, select
from sqlalchemy.orm import Session, defer

from stenofarm.models.name_search import name_contains
from stenofarm.models.tables import Job
from stenofarm.schemas.responses import JobStatus

_OPTIONS_PER_QUERY = 25
# JSON's booleans, and those of its numbers that are finite as floats.
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,199})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")


@dataclass(frozen=True)
class JobFilter:
    tenant: str
    status: ColumnElement[bool] | None = None
    created_on: date | None = None
    idempotency_key: str | None = None
    # Neither time is included.
    created_after: datetime | None = None
    created_before: datetime | None = None
    # A part of the name.
    filename: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    batch_id: str | None = None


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
    query = query.where(~Job.is_internal).limit(limit).options(defer(Job.stored_options))
    if wanted.status is not None:
        query = query.where(wanted.status)
    if wanted.created_on is not None:
        query = query.where(func.date(Job.created_at) == wanted.created_on)
    if wanted.idempotency_key is not None:
        query = query.where(Job.idempotency_key == wanted.idempotency_key)
    if wanted.created_after is not None:
        query = query.where(Job.created_at > wanted.created_after)
    if wanted.created_before is not None:
        query = query.where(Job.created_at < wanted.created_before)
    if wanted.batch_id is not None:
        query = query.where(Job.batch_id == wanted.batch_id)
    if wanted.filename is not None:
        query = query.where(name_contains(wanted.filename))
    query = query.where(*(_has_metadata(key, text) for key, text in wanted.metadata.items()))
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


def _has_metadata(key: str, text: str) -> ColumnElement[bool]:
    """Match a string, or the number or boolean that it spells, as a query cannot tell which."""
    values = [text, json.loads(text)] if _JSON_SCALAR.fullmatch(text) else [text]
    return or_(*(Job.user_metadata.contains({key: value}) for value in values))
