"""A job's life: how it is created, found, ended and deleted.

A function that takes a `Job` and changes it needs its row locked. `pipeline` has what happens
between its start and its end.
"""

import logging
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Exists,
    Text,
    any_,
    delete,
    exists,
    func,
    literal,
    select,
    update,
)
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Mapped, Session

from stenofarm.errors import FarmError
from stenofarm.models import metrics, quotas, stages, tasks, uploads
from stenofarm.models.database import JOBS_CHANNEL, notify
from stenofarm.models.stitching import diarization_warnings
from stenofarm.models.tables import (
    OPEN_STATES,
    Batch,
    BatchItem,
    Event,
    Job,
    Json,
    PassageRow,
    RevisionRow,
    Task,
    WordChange,
)
from stenofarm.options import without_hints
from stenofarm.schemas.batches import ItemStatus
from stenofarm.schemas.responses import ACTIVE, JobStatus
from stenofarm.timebase import DAY_SECONDS
from stenofarm.transcript.types import Notice

logger = logging.getLogger(__name__)

# How long decoded audio, speaker embeddings and credentials are kept for a retry or a redelivery.
RETRY_WINDOW_SECONDS = DAY_SECONDS
# The same for a job that is not to keep its recording.
SHORT_RETRY_WINDOW_SECONDS = 3600
# Long enough for a worker that was writing when its job was deleted to have stopped.
WRITERS_STOP_SECONDS = 60
_CREATE = insert(Job).on_conflict_do_nothing().returning(Job)


def create(session: Session, prepare_payload: Json | None = None, **columns: object) -> Job | None:
    """Insert a job and its prepare task. Return None if its id or idempotency key is taken."""
    job: Job | None = session.scalar(_CREATE, columns)
    if job is not None:
        tasks.enqueue(session, job, "prepare", prepare_payload, model=job.model)
    return job


def find_by_idempotency_key(
    session: Session, tenant: str, idempotency_key: str | None
) -> Job | None:
    if idempotency_key is None:
        return None
    query = select(Job).where(Job.tenant == tenant, Job.idempotency_key == idempotency_key)
    return session.scalar(query)


def find(
    session: Session, job_id: str, tenant: str | None = None, lock: bool = False
) -> Job | None:
    query = select(Job).where(Job.id == job_id, Job.deleted_at.is_(None))
    if tenant is not None:
        query = query.where(Job.tenant == tenant, ~Job.is_internal)
    return session.scalar(query.with_for_update(key_share=True) if lock else query)


def job_exists(session: Session, job_id: str) -> bool:
    """Return whether the job has a row, even one that is marked as deleted."""
    return session.scalar(select(Job.id).where(Job.id == job_id)) is not None


# State changes


def start(session: Session, job_id: str) -> None:
    session.execute(
        update(Job)
        .where(Job.id == job_id, Job.status == "queued")
        .values(status="processing", started_at=func.now())
    )


def complete(
    session: Session, job: Job, transcript_key: str, warnings: Iterable[Notice] = ()
) -> None:
    """Complete the job. `warnings` replace those of an earlier transcript, before the webhook."""
    job.progress = 1.0
    job.warnings = storable_warnings(w for w in warnings if w not in diarization_warnings(job))
    _end(session, job, "completed", transcript_key)


def storable_warnings(warnings: Iterable[Notice]) -> list[Json]:
    return [{"code": each.code, "message": each.message.replace("\0", "")} for each in warnings]


def fail(session: Session, job: Job, error: FarmError) -> None:
    if job.status in ACTIVE:
        job.error_code, job.error_message = error.code, error.message.replace("\0", "")
        end = end_batch if job.is_batch else end_enrolment if job.is_internal else _end
        end(session, job, "failed")
    elif job.is_batch:
        # It was cancelled, and has failed to write its last outputs. Its webhook is still due.
        end_batch(session, job, job.status)


def cancel(session: Session, job: Job) -> None:
    """Cancel an active job, unless its original is being erased: no retry could resume that."""
    if job.status in ACTIVE and not tasks.any_open(session, job, ["erase"]):
        job.error_message = None
        _end(session, job, "cancelled")


def _end(session: Session, job: Job, status: JobStatus, transcript_key: str | None = None) -> None:
    """End the job and enqueue the stages that follow, in one transaction.

    That is the transactional outbox: neither the end nor its webhook can be lost without the other.
    """
    job.status, job.ended_at = status, session.scalar(select(func.now()))
    # A job that has a transcript has completed before, and was counted then.
    if job.transcript_key is None:
        quotas.count_usage(session, job)
    job.transcript_key = transcript_key or job.transcript_key
    _enqueue_after_end(session, job)
    if job.batch_id:
        wake_batch(session, job.batch_id)
    metrics.increment(session, "jobs_ended", status)
    logger.info("The job has ended", extra={"job_id": job.id, "outcome": job.error_code or status})


def _enqueue_after_end(session: Session, job: Job) -> None:
    # Not its deliver tasks: the event of an end before a retry is still pending.
    tasks.cancel_open(session, job, *stages.BEFORE_END_KINDS)
    for stage in stages.after_end(job):
        tasks.enqueue_stage(session, job, stage)
    notify(session, JOBS_CHANNEL, job.id)


def end_batch(session: Session, job: Job, status: JobStatus) -> None:
    """End a batch's internal job, and enqueue its webhook. No usage or metric counts it."""
    job.status, job.ended_at = status, job.ended_at or session.scalar(select(func.now()))
    _end_open_items(session, job)
    _enqueue_after_end(session, job)
    logger.info("The batch has ended", extra={"job_id": job.id, "outcome": status})


def _end_open_items(session: Session, job: Job) -> None:
    """End the items that a batch could not finish. Their jobs go on, for a retry to use."""
    batch = session.get_one(Batch, job.id)
    if number := batch.counts.get("processing"):
        status: ItemStatus = "failed" if job.status == "failed" else "cancelled"
        session.execute(
            update(BatchItem)
            .where(BatchItem.batch_id == job.id, BatchItem.status == "processing")
            .values(status=status, error_code=job.error_code, error_message=job.error_message)
        )
        batch.add_to_count("processing", -number)
        batch.add_to_count(status, number)


def wake_batch(session: Session, batch_id: str) -> None:
    """Make a batch's delayed task due. It stays parked, so one sweep serves many jobs' ends.

    This waits for no lock. A batch that misses it finds the job's end when it next polls.
    """
    delayed = select(Task.id).where(Task.job_id == batch_id, Task.kind == "batch")
    delayed = delayed.where(Task.state == "ready", Task.failures == 0, Task.not_before > func.now())
    session.connection().execute(
        update(Task)
        .where(Task.id.in_(delayed.with_for_update(skip_locked=True)))
        .values(not_before=func.now())
    )


def end_enrolment(session: Session, job: Job, status: JobStatus) -> None:
    """Wake the request that waits for an enrolment. Unlike a job's end, nothing counts it."""
    job.status = status
    notify(session, JOBS_CHANNEL, job.id)


def enqueue_cleanup(session: Session, job: Job) -> None:
    """Have an ended job's decoded audio deleted: now, or later if a retry could use it."""
    if job.options.erases_recording:
        # The erase stage has left a completed one nothing, but what a late worker may write.
        delay = WRITERS_STOP_SECONDS if job.status == "completed" else SHORT_RETRY_WINDOW_SECONDS
        # Once more, for a worker that was frozen.
        tasks.enqueue(session, job, "cleanup", {"erase": False}, RETRY_WINDOW_SECONDS)
    else:
        delay = RETRY_WINDOW_SECONDS if _may_be_retried(session, job) else 0
    tasks.enqueue(session, job, "cleanup", {"erase": False}, delay)


def _may_be_retried(session: Session, job: Job) -> bool:
    if job.is_batch:
        return session.get_one(Batch, job.id).has_work_left(job)
    if job.status != "completed":
        return True
    return stages.any_skipped(job) and job.audio_state == "original"


# Erasing the audio: the row forgets it, and then a task erases the objects


def erase_audio(session: Session, job: Job) -> None:
    """Erase an ended job's recording and decoded audio, and keep its transcript."""
    if job.audio_erased_at is None:
        forget_audio(job)
        tasks.enqueue(session, job, "cleanup", {"erase": False})


def forget_audio(job: Job) -> None:
    job.audio_key = job.audio_bytes = None
    job.audio_erased_at = job.audio_erased_at or datetime.now(UTC)
    job.stored_options = without_hints(job.stored_options)


def audio_erased_error(job: Job, advice: str) -> FarmError:
    if job.audio_state == "masked":
        cause = "The job was redacted, so its original recording has been erased."
    else:
        cause = "The job's recording has been erased: on request, or when its time was up."
    return FarmError("audio_erased", f"{cause} {advice}")


# Deletion: a job is hidden, then cleanup erases its objects, and then its rows


def mark_deleted(session: Session, job: Job) -> None:
    """Hide the job and drop what its user wrote. A cleanup task removes the rest."""
    delay = 0 if job.status == "completed" else WRITERS_STOP_SECONDS
    tasks.cancel_open(session, job)
    for table in (Event, PassageRow, RevisionRow, WordChange):
        session.execute(delete(table).where(table.job_id == job.id))
    uploads.delete_upload(session, job.id)
    if job.is_batch:
        session.execute(delete(Batch).where(Batch.id == job.id))
    if job.status in ACTIVE:
        job.status = "cancelled"
        if not job.is_batch:
            quotas.count_usage(session, job)
    job.deleted_at = func.now()
    job.stored_options = {}
    job.user_metadata = job.webhook_url = job.audio_url = job.filename = None
    job.idempotency_key = job.error_message = job.script = job.dialect_data = None
    # These may quote the script, the transcript or the recording's tags.
    job.warnings, job.media, job.speaker_labels = [], None, None
    # For a job from before migration 0007, it holds the headers for the recording's URL.
    session.execute(
        update(Task).where(Task.job_id == job.id, Task.kind == "prepare").values(payload={})
    )
    notify(session, JOBS_CHANNEL, job.id)
    tasks.enqueue(session, job, "cleanup", {"erase": True}, delay=delay)


def expire_webhook_credentials(session: Session, job: Job) -> None:
    """Schedule the erasure of the webhook's credentials. They stay a while, for a redelivery."""
    if job.webhook_credentials_key and is_done_with_webhook(session, job):
        tasks.enqueue(
            session, job, "cleanup", {"erase": False, "webhook": True}, RETRY_WINDOW_SECONDS
        )


def is_done_with_webhook(session: Session, job: Job) -> bool:
    """Return whether no event is pending, and no retry can make another."""
    is_pending = session.scalar(select(has_pending_event(job.id)))
    return not _may_be_retried(session, job) and not is_pending


def has_pending_event(job_id: str | Mapped[str]) -> Exists:
    return exists().where(
        Task.job_id == job_id, Task.kind == "deliver", Task.state.in_(OPEN_STATES)
    )


def delete_rows(session: Session, job: Job, erase_again_seconds: float) -> None:
    """Delete the job's rows, and register its prefix to be erased once more.

    A worker that was frozen may still write an object, and die before it can delete it.
    """
    uploads.register_orphan(session, job.id, erase_again_seconds)
    session.execute(delete(Job).where(Job.id == job.id))


# Queries for long polls, most of them for many jobs at once


def samples_transcribed(session: Session, job_ids: Sequence[str]) -> dict[str, int]:
    """Return the samples transcribed so far, for those of the jobs that are still active."""
    query = select(Job.id, Job.samples_transcribed).where(_id_in(job_ids), Job.status.in_(ACTIVE))
    return dict(session.execute(query).all())


def find_all(session: Session, job_ids: Sequence[str]) -> list[Job]:
    return list(session.scalars(select(Job).where(_id_in(job_ids))))


def script_bytes(session: Session, job_id: str) -> int:
    """Return the size of the job's script, which Postgres knows without reading it."""
    return session.scalar(select(func.octet_length(Job.script)).where(Job.id == job_id)) or 0


def _id_in(job_ids: Sequence[str]) -> ColumnElement[bool]:
    """Match the ids through one array parameter, as a statement may have only 65,535."""
    return (Job.id == any_(literal(list(job_ids), ARRAY(Text)))) & Job.deleted_at.is_(None)
