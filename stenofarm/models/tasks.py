"""A task's way from ready to settled.

Rows are locked job first, then task. A worker's every write begins with `hold`, the fence.
"""

from dataclasses import dataclass

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from stenofarm.catalog import UNPINNED
from stenofarm.models.database import TASKS_CHANNEL, from_now, notify
from stenofarm.models.tables import OPEN, Job, Json, Task, TaskKind


class LeaseLostError(Exception):
    """The task was cancelled, or has gone to another worker."""


@dataclass(frozen=True)
class Claim:
    task_id: int
    token: str
    job_id: str
    ordinal: int
    payload: Json


def add(
    session: Session,
    job: Job,
    kind: TaskKind,
    payload: Json | None = None,
    delay: float = 0,
    model: str = "",
) -> None:
    """Add the locked job's next task of this kind."""
    last = select(func.max(Task.ordinal)).where(Task.job_id == job.id, Task.kind == kind)
    session.add(
        Task(
            job_id=job.id,
            kind=kind,
            ordinal=func.coalesce(last.scalar_subquery(), -1) + 1,
            model=model,
            pin=job.pin if model else UNPINNED,
            payload=payload or {},
            not_before=from_now(delay),
        )
    )
    notify(session, TASKS_CHANNEL)


def claim(
    session: Session, task_id: int, token: str, worker: str, lease_seconds: float
) -> Claim | None:
    """Give nothing for a message that is stale, or that has arrived before."""
    row = session.execute(
        update(Task)
        .where(Task.id == task_id, Task.token == token, Task.state == "sent")
        .values(
            state="running",
            worker=worker,
            started_at=func.now(),
            lease_until=from_now(lease_seconds),
        )
        .returning(Task.job_id, Task.ordinal, Task.payload)
    ).first()
    # Either way the queue is a message shorter.
    notify(session, TASKS_CHANNEL)
    return None if row is None else Claim(task_id, token, row.job_id, row.ordinal, row.payload)


def renew(session: Session, claim: Claim, lease_seconds: float) -> bool:
    renewed = session.scalar(
        update(Task)
        .where(Task.id == claim.task_id, Task.token == claim.token, Task.state == "running")
        .values(lease_until=from_now(lease_seconds))
        .returning(Task.id)
    )
    return renewed is not None


def hold(session: Session, claim: Claim) -> tuple[Job, Task]:
    """Lock the job and the task, provided that the claim still stands."""
    job = session.get(Job, claim.job_id, with_for_update={"key_share": True})
    task = session.get(Task, claim.task_id, with_for_update=True)
    if job is None or task is None or task.token != claim.token or task.state != "running":
        raise LeaseLostError
    return job, task


def postpone(session: Session, task: Task, delay: float = 0) -> None:
    """Make a held task ready again. Its token stops counting."""
    task.state, task.token, task.not_before = "ready", None, from_now(delay)
    notify(session, TASKS_CHANNEL)


def cancel_open(session: Session, job: Job, kind: TaskKind | None = None) -> None:
    chosen = update(Task).where(Task.job_id == job.id, Task.state.in_(OPEN))
    if kind:
        chosen = chosen.where(Task.kind == kind)
    session.execute(chosen.values(state="cancelled", token=None))


def expired(session: Session, limit: int) -> list[Claim]:
    query = select(Task).where(Task.state == "running", Task.lease_until < func.now())
    return [
        Claim(task.id, task.token or "", task.job_id, task.ordinal, task.payload)
        for task in session.scalars(query.limit(limit))
    ]


def still_expired(session: Session, task: Task) -> bool:
    return bool(session.scalar(select(Task.lease_until < func.now()).where(Task.id == task.id)))
