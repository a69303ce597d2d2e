"""Objects that have no job: uploads on their way to becoming one, and what a deleted one left."""

from datetime import datetime

from sqlalchemy import Select, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from stenofarm.models.database import from_now
from stenofarm.models.tables import Leftover, PartedUpload

_BEGINNING_LOCKS = 0x5550


def erase_later(session: Session, job_id: str, seconds: float) -> None:
    """Commit this before writing an object that no job owns."""
    fresh = insert(Leftover).values(job_id=job_id, erase_at=from_now(seconds))
    session.execute(fresh.on_conflict_do_nothing())


def put_off_erasing(session: Session, job_id: str, seconds: float) -> datetime | None:
    """Give the new time, unless the objects have gone to a job or their time is up."""
    waiting = update(Leftover).where(Leftover.job_id == job_id, Leftover.erase_at > func.now())
    return session.scalar(waiting.values(erase_at=from_now(seconds)).returning(Leftover.erase_at))


def keep(session: Session, job_id: str) -> bool:
    """Hand the objects to their job, unless their time is up."""
    waiting = delete(Leftover).where(
        Leftover.job_id == job_id, Leftover.erase_at > func.clock_timestamp()
    )
    return session.scalar(waiting.returning(Leftover.job_id)) is not None


def abandon(session: Session, job_id: str) -> bool:
    """End the objects' time now, unless they have gone to a job."""
    waiting = update(Leftover).where(Leftover.job_id == job_id).values(erase_at=func.now())
    if session.scalar(waiting.returning(Leftover.job_id)) is None:
        return False
    forget(session, job_id)
    return True


def due(session: Session, limit: int) -> list[str]:
    """The lock passes over a row that a job is taking just now. No later one can take it."""
    query = select(Leftover.job_id).where(Leftover.erase_at <= func.now()).limit(limit)
    return list(session.scalars(query.with_for_update(skip_locked=True)))


def erased(session: Session, job_id: str) -> None:
    session.execute(delete(Leftover).where(Leftover.job_id == job_id))
    forget(session, job_id)


def forget(session: Session, job_id: str) -> None:
    session.execute(delete(PartedUpload).where(PartedUpload.job_id == job_id))


def find(session: Session, tenant: str, upload_id: str) -> PartedUpload | None:
    query = select(PartedUpload).where(PartedUpload.id == upload_id, PartedUpload.tenant == tenant)
    return session.scalar(query)


def _unfinished(tenant: str) -> Select[PartedUpload]:
    unused = select(PartedUpload).join(Leftover, Leftover.job_id == PartedUpload.job_id)
    return unused.where(PartedUpload.tenant == tenant, Leftover.erase_at > func.now())


def lock_beginnings(session: Session, tenant: str) -> None:
    session.execute(select(func.pg_advisory_xact_lock(_BEGINNING_LOCKS, func.hashtext(tenant))))


def resumable(session: Session, tenant: str, sha256: str, size: int) -> PartedUpload | None:
    same = _unfinished(tenant).where(PartedUpload.sha256 == sha256, PartedUpload.size == size)
    return session.scalar(same.limit(1))


def count_unfinished(session: Session, tenant: str) -> int:
    return session.scalar(select(func.count()).select_from(_unfinished(tenant).subquery())) or 0


def unfinished_bytes(session: Session, tenant: str) -> int:
    return int(session.scalar(select(func.sum(_unfinished(tenant).subquery().c.size))) or 0)


def expected_bytes(session: Session, erased_after_seconds: float) -> int:
    """Add up all tenants' uploads in parts whose time is up later than this."""
    recent = select(func.sum(PartedUpload.size)).where(
        PartedUpload.multipart_id.is_not(None),
        Leftover.job_id == PartedUpload.job_id,
        Leftover.erase_at > from_now(erased_after_seconds),
    )
    return int(session.scalar(recent) or 0)


def name_in_store(session: Session, upload: PartedUpload, multipart_id: str) -> str | None:
    """Of two requests that begin one upload, the first decides. Give the name that counts."""
    return session.scalar(
        update(PartedUpload)
        .where(PartedUpload.id == upload.id)
        .values(multipart_id=func.coalesce(PartedUpload.multipart_id, multipart_id))
        .returning(PartedUpload.multipart_id),
        execution_options={"synchronize_session": False},
    )
