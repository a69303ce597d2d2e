"""How a job begins, is found, and ends."""

import json

from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from stenofarm.errors import PermanentError
from stenofarm.models import tasks
from stenofarm.models.database import JOBS_CHANNEL, notify
from stenofarm.models.ids import new_id
from stenofarm.models.tables import Event, Job, Tenant
from stenofarm.models.views import job_view
from stenofarm.schemas import ACTIVE, JobStatus

# Long enough for a worker that was writing when its job was deleted to have stopped.
ERASE_AGAIN_AFTER_SECONDS = 60


def create(session: Session, *, tenant: str, idempotency_key: str | None, **columns: object) -> Job:
    """Give the new job, or the one that already has this idempotency key."""
    fresh = insert(Job).values(tenant=tenant, idempotency_key=idempotency_key, **columns)
    job: Job | None = session.scalar(fresh.on_conflict_do_nothing().returning(Job))
    if job is None:
        same_key = select(Job).where(Job.tenant == tenant, Job.idempotency_key == idempotency_key)
        return session.scalars(same_key).one()
    tasks.add(session, job, "prepare")
    return job


def find(
    session: Session, job_id: str, tenant: str | None = None, lock: bool = False
) -> Job | None:
    query = select(Job).where(Job.id == job_id, Job.deleted_at.is_(None))
    if tenant is not None:
        query = query.where(Job.tenant == tenant)
    return session.scalar(query.with_for_update(key_share=True) if lock else query)


def newest_first(
    session: Session, tenant: str, status: JobStatus | None, before: str | None, limit: int
) -> list[Job]:
    query = select(Job).where(Job.tenant == tenant, Job.deleted_at.is_(None))
    if status is not None:
        query = query.where(Job.status == status)
    if before is not None:
        query = query.where(Job.id < before)
    return list(session.scalars(query.order_by(Job.id.desc()).limit(limit)))


def start(session: Session, job_id: str) -> None:
    session.execute(
        update(Job)
        .where(Job.id == job_id, Job.status == "queued")
        .values(status="processing", started_at=func.now())
    )


def complete(session: Session, job: Job) -> None:
    job.progress = 1.0
    _end(session, job, "completed")
    tasks.add(session, job, "cleanup", {"erase": False})


def fail(session: Session, job: Job, error: PermanentError) -> None:
    if job.status in ACTIVE:
        job.error_code, job.error_message = error.code, error.message.replace("\0", "")
        _end(session, job, "failed")


def cancel(session: Session, job: Job) -> None:
    if job.status in ACTIVE:
        _end(session, job, "cancelled")


def _end(session: Session, job: Job, status: JobStatus) -> None:
    """The job is locked. Its end and its webhook are committed together, or neither is."""
    job.status, job.ended_at = status, session.scalar(select(func.now()))
    tasks.cancel_open(session, job)
    notify(session, JOBS_CHANNEL, job.id)
    if job.webhook_url is not None:
        data = job_view(job).model_dump(mode="json")
        body = {"type": f"job.{status}", "timestamp": data["ended_at"], "data": data}
        event = Event(id=new_id("evt"), job_id=job.id, body=json.dumps(body))
        session.add(event)
        tasks.add(session, job, "deliver", {"event_id": event.id})


def mark_deleted(session: Session, job: Job) -> None:
    """Hide the locked job and drop what its user wrote. A cleanup task removes the rest."""
    tasks.cancel_open(session, job)
    session.execute(delete(Event).where(Event.job_id == job.id))
    job.status = "cancelled" if job.status in ACTIVE else job.status
    job.deleted_at = func.now()
    job.options = {}
    job.user_metadata = job.webhook_url = job.audio_url = job.filename = None
    job.idempotency_key = job.error_message = None
    notify(session, JOBS_CHANNEL, job.id)
    tasks.add(session, job, "cleanup", {"erase": True}, delay=ERASE_AGAIN_AFTER_SECONDS)


def remove(session: Session, job: Job) -> None:
    session.execute(delete(Job).where(Job.id == job.id))


def event_and_secret(session: Session, job: Job, event_id: str) -> tuple[Event, str]:
    return session.get_one(Event, event_id), session.get_one(Tenant, job.tenant).webhook_secret
