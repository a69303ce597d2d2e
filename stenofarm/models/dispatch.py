"""The dispatcher's queries. Each skips locked rows, so that several dispatchers can run."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    Select,
    Text,
    cast,
    func,
    literal_column,
    select,
    tuple_,
    union_all,
    update,
)
from sqlalchemy.orm import Session

from stenofarm.models.database import from_now
from stenofarm.models.tables import MODEL_KINDS, Job, Json, Task, TaskKind, TaskState


class Need(NamedTuple):
    """What a task asks of a worker."""

    model: str
    pin: str

    def __str__(self) -> str:
        return f"{self.model} on {self.pin}" if self.pin else self.model


class Message(NamedTuple):
    task_id: int
    kind: TaskKind
    token: str


@dataclass(frozen=True)
class UnderWay:
    """A model's task that has been sent. It has a `worker` once it runs."""

    task_id: int
    token: str
    need: Need
    queue: str
    worker: str | None
    # Since it began to run or, until then, since it was sent.
    age_seconds: float
    overtaken: bool
    payload: Json


def _in_state(state: TaskState) -> ColumnElement[bool]:
    # Spelt out, since a prepared statement cannot use a partial index through a parameter.
    return Task.state == literal_column(f"'{state}'")


def mark_sent(
    session: Session, kinds: Collection[TaskKind], needs: Collection[Need], queue: str, limit: int
) -> list[Message]:
    """Give the oldest due tasks a new token each. The caller commits, then publishes."""
    # One index probe for each, so that a backlog that this queue may not take costs nothing.
    heads = union_all(
        *(
            select(Task.id)
            .where(_in_state("ready"), Task.kind == kind, Task.model == model, Task.pin == pin)
            .where(Task.not_before <= func.now())
            .order_by(Task.id)
            .limit(limit)
            for kind in kinds
            for model, pin in needs
        )
    )
    due = select(Task.id).where(Task.id.in_(heads), _in_state("ready")).order_by(Task.id)
    return _send(session, due.limit(limit), queue)


def redirect(session: Session, task: UnderWay, queue: str) -> list[Message]:
    """Send a task elsewhere under a new token, unless it has moved on since it was read."""
    unchanged = select(Task.id).where(
        Task.id == task.task_id,
        Task.token == task.token,
        _in_state("running" if task.worker else "sent"),
    )
    return _send(session, unchanged, queue, overtaken=task.overtaken or bool(task.worker))


def _send(session: Session, chosen: Select[int], queue: str, **values: object) -> list[Message]:
    locked = chosen.with_for_update(skip_locked=True).cte()
    token = cast(func.gen_random_uuid(), Text)
    rows = session.execute(
        update(Task)
        .where(Task.id == locked.c.id)
        .values(state="sent", token=token, queue=queue, sent_at=func.now(), worker=None, **values)
        .returning(Task.id, Task.kind, Task.token),
        execution_options={"synchronize_session": False},
    )
    return sorted(Message(row.id, row.kind, row.token) for row in rows)


def under_way(session: Session) -> list[UnderWay]:
    query = select(Task, func.now()).where(_in_state("sent") | _in_state("running"))
    return [
        UnderWay(
            task.id,
            task.token or "",
            Need(task.model, task.pin),
            task.queue or "",
            task.worker,
            (now - ((task.started_at if task.worker else task.sent_at) or now)).total_seconds(),
            task.overtaken,
            task.payload,
        )
        for task, now in session.execute(query.where(Task.model != "").order_by(Task.id))
    ]


def _recall(session: Session, chosen: Select[int]) -> int:
    rows = session.execute(
        update(Task)
        .where(Task.id.in_(chosen.where(_in_state("sent")).with_for_update(skip_locked=True)))
        .values(state="ready", token=None)
        .returning(Task.id),
        execution_options={"synchronize_session": False},
    )
    return len(rows.all())


def recall_lost(session: Session, queue: str, depth: int, grace_seconds: float) -> int:
    """A queue is first in, first out: only the newest `depth` sent tasks can still be in it."""
    beyond = (
        select(Task.id)
        .where(_in_state("sent"), Task.queue == queue)
        .order_by(Task.sent_at.desc(), Task.id.desc())
        .offset(depth)
    )
    old = Task.sent_at < from_now(-grace_seconds)
    return _recall(session, select(Task.id).where(Task.id.in_(beyond), old))


def recall_from_other_queues(session: Session, queues: Collection[str]) -> int:
    return _recall(session, select(Task.id).where(Task.queue.not_in(queues)))


def waiting_needs(session: Session) -> set[Need]:
    """One index probe for each, however long the backlog."""
    needs = set()
    for kind in MODEL_KINDS:
        waiting = (
            select(Task.model, Task.pin)
            .where(_in_state("ready"), Task.kind == kind, Task.model > "")
            .order_by(Task.model, Task.pin)
            .limit(1)
        )
        query = waiting
        while row := session.execute(query).first():
            needs.add(Need(*row))
            query = waiting.where(tuple_(Task.model, Task.pin) > tuple(row))
    return needs


def open_needs(session: Session) -> set[Need]:
    return {task.need for task in under_way(session)} | waiting_needs(session)


def lock_waiting_jobs(
    session: Session, need: Need, min_age_seconds: float, limit: int
) -> list[Job]:
    waiting = select(Task.job_id).where(
        _in_state("ready"),
        Task.kind.in_(MODEL_KINDS),
        Task.model == need.model,
        Task.pin == need.pin,
    )
    query = select(Job).where(Job.id.in_(waiting), Job.created_at <= from_now(-min_age_seconds))
    return list(session.scalars(query.limit(limit).with_for_update(skip_locked=True)))
