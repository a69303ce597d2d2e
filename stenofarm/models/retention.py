"""How long each tenant's audio and transcripts are kept, and the jobs that are past that.

A period is the shorter of the tenant's own and the operator's limit, which is the one on the
tenant's row or else the farm's setting. The dispatcher applies that rule itself, so nothing that a
tenant stored can lengthen a period.
"""

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta
from math import inf
from typing import Literal

from sqlalchemy import (
    ColumnElement,
    Float,
    Select,
    SQLColumnExpression,
    func,
    literal,
    select,
    tuple_,
)
from sqlalchemy.orm import Session

from stenofarm.errors import FarmError
from stenofarm.models import audit, batches, jobs
from stenofarm.models.tables import Job, Tenant
from stenofarm.schemas.controls import Retention
from stenofarm.settings import Settings

logger = logging.getLogger(__name__)

# Each is a column of `Tenant`, and so is its name with `max_` before it.
Period = Literal["audio_days", "transcript_days"]
PERIODS: tuple[Period, ...] = ("audio_days", "transcript_days")

# The jobs that still have the data. Each condition is that of a partial index on `jobs`.
_HAS_DATA: dict[Period, ColumnElement[bool]] = {
    "audio_days": Job.deleted_at.is_(None) & Job.audio_erased_at.is_(None),
    "transcript_days": Job.deleted_at.is_(None),
}


def effective(session: Session, tenant: str, settings: Settings) -> Retention:
    columns = [_days(period, settings).label(period) for period in PERIODS]
    columns += [_max_days(period, settings).label(f"max_{period}") for period in PERIODS]
    return Retention(
        **session.execute(select(*columns).where(Tenant.name == tenant)).one()._asdict()
    )


def set_own(
    session: Session, tenant: str, settings: Settings, days: Mapping[str, float | None]
) -> None:
    """Store the periods that a tenant chose. Raise if one is over the operator's limit."""
    row = session.get_one(Tenant, tenant, with_for_update={"key_share": True})
    limits = effective(session, tenant, settings)
    for period, wanted in days.items():
        if (wanted or 0) > (limit := getattr(limits, f"max_{period}") or inf):
            raise FarmError(
                "invalid_parameter",
                f"{period}: the operator allows at most {limit:g}. Choose no more, or have the "
                "operator raise the limit: stenofarm tenants retention",
            )
        setattr(row, period, wanted)


def describe_change(days: Mapping[str, float | None]) -> str:
    """Return new periods as an audit event's `detail`."""
    return " ".join(f"{name}={format_days(n)}" for name, n in days.items())


def format_days(days: float | None) -> str:
    return "default" if days is None else "forever" if days == inf else f"{days:g}"


def tenants_with_expired(session: Session, period: Period, settings: Settings) -> list[str]:
    """Return the tenants that have a job past the period, with one index lookup for each."""
    expired = _ended_before(Tenant.name, _cutoff(period, settings), period)
    oldest = expired.with_only_columns(Job.ended_at).limit(1).scalar_subquery()
    has_period = _days(period, settings).is_not(None)
    return list(session.scalars(select(Tenant.name).where(has_period, oldest.is_not(None))))


def erase_expired(
    session: Session, tenant: str, period: Period, settings: Settings, limit: int
) -> None:
    """Erase the audio of a tenant's oldest jobs past the period, or those jobs themselves.

    A job is kept while its webhook is pending, or a batch is yet to write it out. Its audio is not.
    """
    cutoff = session.scalar(select(_cutoff(period, settings)).where(Tenant.name == tenant))
    if cutoff is None:
        return
    due = _ended_before(literal(tenant), literal(cutoff), period).limit(limit)
    if period == "transcript_days":
        due = due.where(~jobs.has_pending_event(Job.id), ~batches.is_awaited())
    for job in session.scalars(due.with_for_update(skip_locked=True, key_share=True)).all():
        if period == "transcript_days":
            logger.info("The job is past its retention", extra={"job_id": job.id})
            jobs.mark_deleted(session, job)
            if job.is_batch:
                audit.record(session, tenant, audit.RETENTION, "batch.deleted", target_id=job.id)
            else:
                audit.record(session, tenant, audit.RETENTION, "job.deleted", job.id)
        else:
            logger.info("The job's audio is past its retention", extra={"job_id": job.id})
            jobs.erase_audio(session, job)
            audit.record(session, tenant, audit.RETENTION, "audio.deleted", job.id)


def _ended_before(
    tenant: SQLColumnExpression[str], cutoff: SQLColumnExpression[datetime], period: Period
) -> Select[Job]:
    """Select a tenant's jobs that ended before a time and still have the data, oldest first.

    It is written as a range of (tenant, ended_at). Given `tenant = x`, the planner may use the
    index on `ended_at` alone, and so read all of another tenant's archive.
    """
    is_before = tuple_(Job.tenant, Job.ended_at) < tuple_(tenant, cutoff)
    query = select(Job).where(Job.tenant >= tenant, is_before, _HAS_DATA[period])
    return query.order_by(Job.tenant, Job.ended_at)


def _max_days(period: Period, settings: Settings) -> ColumnElement[float]:
    """Return the operator's limit as an expression over `tenants`. Null is for ever."""
    default = settings.audio_retention_days if period == "audio_days" else settings.retention_days
    limit = func.coalesce(getattr(Tenant, f"max_{period}"), literal(default, Float))
    return func.nullif(limit, inf)


def _days(period: Period, settings: Settings) -> ColumnElement[float]:
    # PostgreSQL's LEAST ignores nulls.
    return func.least(getattr(Tenant, period), _max_days(period, settings))


def _cutoff(period: Period, settings: Settings) -> ColumnElement[datetime]:
    return func.now() - _days(period, settings).op("*")(literal(timedelta(days=1)))
