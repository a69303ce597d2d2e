"""A task's way from ready to settled.

Rows are locked job first, then task. A worker's every write begins with `hold`, the fence.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import (
    ColumnElement,
    Interval,
    bindparam,
    case,
    func,
    literal_column,
    select,
    tuple_,
    update,
)
from sqlalchemy.orm import Session

from stenofarm.hardware.devices import UNPINNED
from stenofarm.models.database import TASKS_CHANNEL, from_now, notify
from stenofarm.models.tables import OPEN, Job, Json, Task, TaskKind, TaskState


class LeaseLostError(Exception):
    """The task was cancelled, or has gone to another worker."""


@dataclass(frozen=True)
class Claim:
    task_id: int
    token: str
    job_id: str
    ordinal: int
    payload: Json
    kind: TaskKind
    is_suspect: bool = False


def in_state(state: TaskState) -> ColumnElement[bool]:
    # Spelt out, since a prepared statement cannot use a partial index through a parameter.
    return Task.state == literal_column(f"'{state}'")


def add(
    session: Session,
    job: Job,
    kind: TaskKind,
    payload: Json | None = None,
    delay: float = 0,
    model: str = "",
    party: str = "",
    samples: int = 0,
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
            party=party or job.tenant,
            priority=job.options.priority,
            samples=samples,
            not_before=from_now(delay),
            parked=delay > 0,
        )
    )
    notify(session, TASKS_CHANNEL)


# These run for every task, and building one takes longer than running it.
_CLAIM = (
    update(Task)
    .where(
        Task.id == bindparam("task"), Task.token == bindparam("sent_under"), Task.state == "sent"
    )
    .values(
        state="running",
        worker=bindparam("claimant"),
        started_at=case((Task.is_suspect, None), else_=func.now()),
        lease_until=func.now() + bindparam("lease", type_=Interval),
    )
    .returning(Task.job_id, Task.ordinal, Task.payload, Task.kind, Task.is_suspect)
)
_LOCK_JOB = select(Job).where(Job.id == bindparam("id")).with_for_update(key_share=True)
_LOCK_TASK = select(Task).where(Task.id == bindparam("id")).with_for_update()


def claim(
    session: Session, task_id: int, token: str, worker: str, lease_seconds: float
) -> Claim | None:
    """Give nothing for a message that is stale, or that has arrived before."""
    lease = timedelta(seconds=lease_seconds)
    values = {"task": task_id, "sent_under": token, "claimant": worker, "lease": lease}
    row = session.connection().execute(_CLAIM, values).first()
    return None if row is None else Claim(task_id, token, *row)


def begin_alone(session: Session, claim: Claim) -> None:
    """From now on, a crash of its worker counts against this suspect."""
    _, task = hold(session, claim)
    task.started_at = func.now()


def renew(session: Session, claims: Collection[Claim], lease_seconds: float) -> set[str]:
    """Give the tokens that still count."""
    pairs = [(claim.task_id, claim.token) for claim in claims]
    ours = select(Task.id, Task.token).where(
        tuple_(Task.id, Task.token).in_(pairs), Task.state == "running"
    )
    # Waiting for one row would hold up the others. A locked one is renewed next time.
    unlocked = ours.with_only_columns(Task.id).with_for_update(skip_locked=True)
    session.execute(
        update(Task).where(Task.id.in_(unlocked)).values(lease_until=from_now(lease_seconds)),
        execution_options={"synchronize_session": False},
    )
    return {row.token for row in session.execute(ours)}


def hold(session: Session, claim: Claim) -> tuple[Job, Task]:
    """Lock the job and the task, provided that the claim still stands."""
    job = session.scalar(_LOCK_JOB, {"id": claim.job_id})
    task = session.scalar(_LOCK_TASK, {"id": claim.task_id})
    if job is None or task is None or task.token != claim.token or task.state != "running":
        raise LeaseLostError
    return job, task


def finish(session: Session, task: Task, state: TaskState = "done") -> None:
    """Settle a held task. Its worker then has a free slot."""
    task.state = state
    notify(session, TASKS_CHANNEL)


def postpone(session: Session, task: Task, delay: float = 0) -> None:
    """Make a held task ready again. Its token stops counting."""
    task.state, task.token = "ready", None
    task.not_before, task.parked = from_now(delay), delay > 0
    notify(session, TASKS_CHANNEL)


def cancel_open(session: Session, job: Job, *kinds: TaskKind) -> None:
    """Of every kind, if none is named."""
    chosen = update(Task).where(Task.job_id == job.id, Task.state.in_(OPEN))
    if kinds:
        chosen = chosen.where(Task.kind.in_(kinds))
    session.execute(chosen.values(state="cancelled", token=None))
    notify(session, TASKS_CHANNEL)


def reopen(session: Session, job: Job, *kinds: TaskKind) -> None:
    """Give the locked job's tasks that failed or were cancelled a fresh start."""
    stopped = update(Task).where(
        Task.job_id == job.id, Task.kind.in_(kinds), Task.state.in_(("failed", "cancelled"))
    )
    fresh = {"failures": 0, "is_suspect": False, "token": None, "overtaken": False, "parked": False}
    session.execute(stopped.values(state="ready", not_before=func.now(), **fresh))
    notify(session, TASKS_CHANNEL)


def expired(session: Session, limit: int) -> list[Claim]:
    query = select(Task).where(in_state("running"), Task.lease_until < func.now())
    return [
        Claim(task.id, task.token or "", task.job_id, task.ordinal, task.payload, task.kind)
        for task in session.scalars(query.limit(limit))
    ]


def still_expired(session: Session, task: Task) -> bool:
    return bool(session.scalar(select(Task.lease_until < func.now()).where(Task.id == task.id)))
