"""The queue of ready tasks in Postgres, and the dispatcher's side of sending them.

The queue has a partition for each kind, model, pin and share key. A query probes the index once for
each partition (a loose index scan), so a long backlog costs no more than a short one. Updates use
SKIP LOCKED, so that a dispatcher never waits for a row.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Select, Text, Update, any_, bindparam, case, cast, func, select, text, update
from sqlalchemy.orm import Session

from stenofarm.models.database import from_now
from stenofarm.models.stages import MODEL_KINDS, TaskKind
from stenofarm.models.tables import Job, Task
from stenofarm.models.tasks import in_state

_DISPATCH_LOCK = 0x4449535041


class Requirement(NamedTuple):
    """What a task requires of a worker: a model, and the accelerator that it is pinned to."""

    model: str
    pin: str

    def __str__(self) -> str:
        return f"{self.model} on {self.pin}" if self.pin else self.model


class ReadyTask(NamedTuple):
    task_id: int
    kind: TaskKind
    requirement: Requirement
    share_key: str
    priority: int
    job_id: str
    ordinal: int

    @property
    def rank(self) -> tuple[int, str, int]:
        """The sort key within its share: by priority, then by the age of its job."""
        return -self.priority, self.job_id, self.ordinal


_FROM_READY = "FROM tasks WHERE state = 'ready' AND NOT parked"
_PARTITION = "kind, model, pin, party"
_THIS_PARTITION = "p.kind, p.model, p.pin, p.party"
_PARTITIONS = f"""
    WITH RECURSIVE partitions AS (
        (SELECT {_PARTITION} {_FROM_READY} ORDER BY {_PARTITION} LIMIT 1)
        UNION ALL
        SELECT following.* FROM partitions p, LATERAL (
            SELECT {_PARTITION} {_FROM_READY} AND ({_PARTITION}) > ({_THIS_PARTITION})
            ORDER BY {_PARTITION} LIMIT 1
        ) AS following
    )
"""
_HEADS = text(f"""
    {_PARTITIONS}
    SELECT head.* FROM partitions p, LATERAL (
        SELECT id, {_PARTITION}, priority, job_id, ordinal {_FROM_READY}
        AND ({_PARTITION}) = ({_THIS_PARTITION}) AND not_before <= now()
        ORDER BY priority DESC, job_id, ordinal OFFSET :offset LIMIT :count
    ) AS head
    WHERE p.kind = ANY(:kinds)
""")
_DEMAND = text(
    f"{_PARTITIONS} SELECT model, pin, party FROM partitions "
    "WHERE kind = ANY(:kinds) AND model != ''"
)
# When a backlog is newer than the table's statistics, the planner would sort all of it.
_FORCE_INDEX_ORDER = text("SET LOCAL enable_sort = off")


def partition_heads(
    session: Session, kinds: Collection[TaskKind], count: int, offset: int = 0
) -> list[ReadyTask]:
    """Return up to `count` due tasks of each partition of these kinds, after `offset`."""
    session.execute(_FORCE_INDEX_ORDER)
    rows = session.execute(_HEADS, {"kinds": list(kinds), "count": count, "offset": offset})
    return [
        ReadyTask(task_id, kind, Requirement(model, pin), share_key, priority, job_id, ordinal)
        for task_id, kind, model, pin, share_key, priority, job_id, ordinal in rows
    ]


def ready_requirements(session: Session) -> set[Requirement]:
    return {requirement for requirement, _ in ready_demand(session)}


def ready_demand(session: Session) -> set[tuple[Requirement, str]]:
    """Return the requirement of each ready model task, with its tenant."""
    session.execute(_FORCE_INDEX_ORDER)
    rows = session.execute(_DEMAND, {"kinds": list(MODEL_KINDS)})
    return {(Requirement(model, pin), share_key) for model, pin, share_key in rows}


def unpark_due(session: Session) -> None:
    due = select(Task.id).where(in_state("ready"), Task.parked, Task.not_before <= func.now())
    session.execute(
        update(Task).where(Task.id.in_(due.with_for_update(skip_locked=True))).values(parked=False),
        execution_options={"synchronize_session": False},
    )


def lock_jobs_waiting_for_model(
    session: Session, requirement: Requirement, min_age_seconds: float, limit: int
) -> list[Job]:
    """Lock the jobs, at least so old, that wait for a worker with this requirement.

    Those that wait for prepare come first, while the others' tasks still show that the requirement
    is unmet.
    """
    for kinds in (("prepare",), MODEL_KINDS):
        waiting = select(Task.job_id).where(
            in_state("ready"),
            ~Task.parked,
            Task.kind.in_(kinds),
            Task.model == requirement.model,
            Task.pin == requirement.pin,
        )
        old = select(Job).where(Job.id.in_(waiting), Job.created_at <= from_now(-min_age_seconds))
        if jobs := list(session.scalars(old.limit(limit).with_for_update(skip_locked=True))):
            return jobs
    return []


def lock_jobs_waiting_for_stage(
    session: Session, kind: TaskKind, min_wait_seconds: float, limit: int
) -> list[Job]:
    waiting = select(Task.job_id).where(
        in_state("ready"),
        ~Task.parked,
        Task.kind == kind,
        Task.not_before <= from_now(-min_wait_seconds),
    )
    query = select(Job).where(Job.id.in_(waiting)).limit(limit)
    return list(session.scalars(query.with_for_update(skip_locked=True, key_share=True)))


# Sending tasks, and taking them back


class TaskMessage(NamedTuple):
    task_id: int
    kind: TaskKind
    token: str


@dataclass(frozen=True)
class InFlightTask:
    """A task that is sent or running. It has a `worker` once it runs."""

    task_id: int
    token: str
    kind: TaskKind
    requirement: Requirement
    share_key: str
    queue: str
    worker: str | None
    # Since it began to run or, until then, since it was sent.
    age_seconds: float
    stolen: bool
    samples: int


def _send_statement(chosen: Select[int], **values: object) -> Update:
    locked = chosen.with_for_update(skip_locked=True).cte()
    token = cast(func.gen_random_uuid(), Text)
    return (
        update(Task)
        .where(Task.id == locked.c.id)
        .values(state="sent", token=token, sent_at=func.now(), worker=None, **values)
        .returning(Task.id, Task.kind, Task.token)
    )


# Built once: these run many times a second, and building one takes longer than running it.
_TRY_DISPATCH_LOCK = select(func.pg_try_advisory_xact_lock(_DISPATCH_LOCK))
_MARK_SENT = _send_statement(
    select(Task.id).where(Task.id == any_(bindparam("ids")), in_state("ready")),
    queue=bindparam("to"),
)
_SINCE = case((Task.worker.is_(None), Task.sent_at), else_=Task.started_at)
_IN_FLIGHT = select(
    *(Task.id, Task.token, Task.kind, Task.model, Task.pin, Task.share_key, Task.queue),
    *(Task.worker, func.now() - func.coalesce(_SINCE, func.now()), Task.stolen, Task.samples),
).where(in_state("sent") | in_state("running"))


def try_dispatch_lock(session: Session) -> bool:
    """Try the lock that keeps two dispatchers from filling one slot. A transaction holds it."""
    return bool(session.connection().scalar(_TRY_DISPATCH_LOCK))


def mark_sent(session: Session, task_ids: list[int], queue: str) -> list[TaskMessage]:
    """Mark tasks as sent, each with a new fencing token. The caller commits, then publishes."""
    rows = session.connection().execute(_MARK_SENT, {"ids": task_ids, "to": queue})
    return sorted(
        (TaskMessage(*row) for row in rows), key=lambda sent: task_ids.index(sent.task_id)
    )


def steal(session: Session, task: InFlightTask, queue: str) -> list[TaskMessage]:
    """Send a task to another queue under a new token, unless it has changed since it was read."""
    unchanged = select(Task.id).where(
        Task.id == task.task_id,
        Task.token == task.token,
        in_state("running" if task.worker else "sent"),
    )
    sending = _send_statement(unchanged, queue=queue, stolen=task.stolen or bool(task.worker))
    return [TaskMessage(*row) for row in session.connection().execute(sending)]


def in_flight(session: Session) -> list[InFlightTask]:
    rows: list[Any] = sorted(session.connection().execute(_IN_FLIGHT), key=lambda row: row.id)
    return [
        InFlightTask(
            task_id,
            token,
            kind,
            Requirement(model, pin),
            key,
            queue,
            worker,
            age.total_seconds(),
            *rest,
        )
        for task_id, token, kind, model, pin, key, queue, worker, age, *rest in rows
    ]


def open_demand(session: Session) -> set[tuple[Requirement, str]]:
    """Return the requirement of each open model task, with its tenant."""
    running = {
        (task.requirement, task.share_key)
        for task in in_flight(session)
        if task.kind in MODEL_KINDS
    }
    return running | ready_demand(session)


def requeue_lost(
    session: Session, queue: str, depth: int, grace_seconds: float
) -> Sequence[TaskKind]:
    """Requeue the tasks whose messages the broker has lost, and return their kinds.

    A queue is first in, first out, so only the newest `depth` sent tasks can still be in it.
    """
    beyond = (
        select(Task.id)
        .where(in_state("sent"), Task.queue == queue)
        .order_by(Task.sent_at.desc(), Task.id.desc())
        .offset(depth)
    )
    old = Task.sent_at < from_now(-grace_seconds)
    return _requeue_sent(session, select(Task.id).where(Task.id.in_(beyond), old))


def requeue_unconsumed(session: Session, queues: Collection[str]) -> Sequence[TaskKind]:
    """Requeue the tasks sent to any queue but these, which have workers. Return their kinds."""
    return _requeue_sent(session, select(Task.id).where(Task.queue.not_in(queues)))


def _requeue_sent(session: Session, chosen: Select[int]) -> Sequence[TaskKind]:
    return session.scalars(
        update(Task)
        .where(Task.id.in_(chosen.where(in_state("sent")).with_for_update(skip_locked=True)))
        .values(state="ready", token=None)
        .returning(Task.kind),
        execution_options={"synchronize_session": False},
    ).all()
