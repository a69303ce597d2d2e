"""How a job is erased: it is hidden, then its objects go, and then its rows."""

from sqlalchemy import Exists, delete, exists, func, select, update
from sqlalchemy.orm import Mapped, Session

from stenofarm.models import tasks, uploads, usage
from stenofarm.models.database import JOBS_CHANNEL, from_now, notify
from stenofarm.models.jobs import KEPT_SECONDS
from stenofarm.models.tables import OPEN, Event, Job, Task
from stenofarm.schemas import ACTIVE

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
        usage.count(session, job)
    job.deleted_at = func.now()
    job.options = {}
    job.user_metadata = job.webhook_url = job.audio_url = job.filename = None
    job.idempotency_key = job.error_message = job.script = job.assemblyai = None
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
