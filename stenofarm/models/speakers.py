"""A job's diarize tasks: one listens to each batch of chunks, and a last one clusters for all."""

from collections.abc import Iterable

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from stenofarm.models import fleet, task_queue, tasks
from stenofarm.models.database import TASKS_CHANNEL, from_now, notify
from stenofarm.models.tables import OPEN, Job, Json, Task

_CLUSTERING = {"cluster": True}


def begin(session: Session, job: Job, batches: Iterable[Json]) -> None:
    """The locked job is wholly cut. Tasks from an earlier cut may name other audio."""
    session.execute(delete(Task).where(Task.job_id == job.id, Task.kind == "diarize"))
    job.speakers_key = job.speakers_error = None
    shared = {
        "job_id": job.id,
        "kind": "diarize",
        "party": job.tenant,
        "priority": job.options.priority,
    }
    session.add_all(Task(ordinal=n, payload=batch, **shared) for n, batch in enumerate(batches))
    notify(session, TASKS_CHANNEL)


def is_clustering(payload: Json) -> bool:
    return payload == _CLUSTERING


def is_under_way(session: Session, job: Job) -> bool:
    is_open = exists().where(Task.job_id == job.id, Task.kind == "diarize", Task.state.in_(OPEN))
    return bool(job.options.diarize and session.scalar(select(is_open)))


def finish_listening(session: Session, job: Job, task: Task, result_key: str) -> None:
    task.result_key = result_key
    tasks.finish(session, task)
    if not is_under_way(session, job):
        tasks.add(session, job, "diarize", _CLUSTERING)


def piece_keys(session: Session, job: Job) -> list[str]:
    query = select(Task.result_key).where(Task.job_id == job.id, Task.kind == "diarize")
    return [key for key in session.scalars(query.order_by(Task.ordinal)) if key]


def any_waiting(session: Session) -> bool:
    return bool(task_queue.heads(session, ["diarize"], 1))


def has_worker(session: Session) -> bool:
    return any(worker.stage == "diarize" for worker in fleet.alive_in_stages(session))


def lock_waiting_jobs(session: Session, min_wait_seconds: float, limit: int) -> list[Job]:
    waiting = select(Task.job_id).where(
        tasks.in_state("ready"),
        ~Task.parked,
        Task.kind == "diarize",
        Task.not_before <= from_now(-min_wait_seconds),
    )
    query = select(Job).where(Job.id.in_(waiting)).limit(limit)
    return list(session.scalars(query.with_for_update(skip_locked=True, key_share=True)))
