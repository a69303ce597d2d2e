"""The audit log: who did what to which job, voice, key or setting, and when.

An event holds ids and never a job's content, so it may outlive the job. Record a change in the
transaction that makes it, and commit a read's event before any of the data is sent.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import Select, delete, func, insert, literal, select, tuple_
from sqlalchemy.orm import Session, aliased

from stenofarm.models.database import Database, from_now
from stenofarm.models.tables import ApiKey, AuditEntry, new_id
from stenofarm.schemas.controls import AuditAction, AuditEvent
from stenofarm.text.spreadsheets import csv_text

# Polls and a player's range requests are recorded once in this time.
REPEAT_SECONDS = 600
EXPORT_BATCH = 500
_REPEAT_LOCKS = 0x41554454

_POSITION = tuple_(AuditEntry.at, AuditEntry.id)


class Actor(NamedTuple):
    kind: Literal["key", "ticket", "operator", "retention"]
    key_id: str | None = None


OPERATOR, RETENTION = Actor("operator"), Actor("retention")


@dataclass(frozen=True)
class AuditFilter:
    """Which events to read. None matches any, and both ends of the time range are included."""

    tenant: str | None
    job_id: str | None = None
    key_id: str | None = None
    action: AuditAction | None = None
    start: datetime | None = None
    end: datetime | None = None


def record(
    session: Session,
    tenant: str,
    actor: Actor,
    action: AuditAction,
    job_id: str | None = None,
    target_id: str | None = None,
    detail: str | None = None,
) -> None:
    event = {"id": new_id("audit"), "tenant": tenant, "actor": actor.kind, "key_id": actor.key_id}
    event |= {"action": action, "job_id": job_id, "target_id": target_id, "detail": detail}
    session.connection().execute(insert(AuditEntry), event)


def record_unless_recent(
    session: Session,
    tenant: str,
    actor: Actor,
    action: AuditAction,
    job_id: str,
    detail: str | None = None,
) -> None:
    """Record a read that clients repeat, unless the same was recorded in `REPEAT_SECONDS`."""
    # Only the job's index can serve these conditions. Another may have thousands of recent events.
    since = tuple_(literal(job_id), from_now(-REPEAT_SECONDS))
    is_recent = tuple_(AuditEntry.job_id, AuditEntry.at) > since
    is_same_key = AuditEntry.key_id.is_not_distinct_from(actor.key_id)
    recent = select(AuditEntry.id).where(is_recent, is_same_key).limit(1)
    recent = recent.filter_by(job_id=job_id, actor=actor.kind, action=action, detail=detail)
    if session.scalar(recent):
        return
    # Of concurrent first requests, the others wait here and then find the event.
    session.execute(select(func.pg_advisory_xact_lock(_REPEAT_LOCKS, func.hashtext(job_id))))
    if not session.scalar(recent):
        record(session, tenant, actor, action, job_id, detail=detail)


def list_page(
    session: Session, wanted: AuditFilter, limit: int, before: str | None = None
) -> list[AuditEvent]:
    """Return events, newest first, from the one after the event with the id `before`."""
    query = _matching(wanted).order_by(AuditEntry.at.desc(), AuditEntry.id.desc())
    if before is not None:
        last = aliased(AuditEntry)
        at = select(last.at).where(last.id == before, last.tenant == wanted.tenant)
        query = query.where(tuple_(at.scalar_subquery(), literal(before)) > _POSITION)
    return _events(session, query.limit(limit))


def export(
    database: Database, wanted: AuditFilter, format: Literal["csv", "jsonl"]
) -> Iterator[str]:
    """Yield every matching event as text, oldest first, in blocks of `EXPORT_BATCH` events.

    Each block is a transaction of its own (keyset pagination), so a slow reader holds no
    connection. The first is read before anything is yielded, so a failure can set the status.
    """
    query = rest = _matching(wanted).order_by(AuditEntry.at, AuditEntry.id).limit(EXPORT_BATCH)
    header = csv_text([AuditEvent.model_fields])
    while True:
        with database.transaction() as session:
            events = _events(session, rest)
        if format == "csv":
            yield header + csv_text(each.model_dump(mode="json").values() for each in events)
        else:
            yield "".join(f"{each.model_dump_json()}\n" for each in events)
        if len(events) < EXPORT_BATCH:
            return
        last = tuple_(literal(events[-1].at), literal(events[-1].id))
        header, rest = "", query.where(last < _POSITION)


def delete_older_than(session: Session, seconds: float, limit: int) -> None:
    oldest = select(AuditEntry.id).where(AuditEntry.at < from_now(-seconds)).order_by(AuditEntry.at)
    due = session.scalars(oldest.limit(limit).with_for_update(skip_locked=True)).all()
    if due:
        session.connection().execute(delete(AuditEntry).where(AuditEntry.id.in_(due)))


def _matching(wanted: AuditFilter) -> Select[AuditEntry, str | None]:
    query = select(AuditEntry, ApiKey.label).outerjoin(ApiKey, ApiKey.id == AuditEntry.key_id)
    for name in ("tenant", "job_id", "key_id", "action"):
        if (value := getattr(wanted, name)) is not None:
            query = query.where(getattr(AuditEntry, name) == value)
    if wanted.start is not None:
        query = query.where(AuditEntry.at >= wanted.start)
    if wanted.end is not None:
        query = query.where(AuditEntry.at <= wanted.end)
    return query


def _events(session: Session, query: Select[AuditEntry, str | None]) -> list[AuditEvent]:
    return [AuditEvent(**vars(row), key_label=label) for row, label in session.execute(query)]
