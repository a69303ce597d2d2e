"""The tasks that wait. They stand in lines: one for each kind, model, pin and party.

Each query here probes the index once for each line, so a long backlog costs no more than a short.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Select, Text, Update, any_, bindparam, case, cast, func, select, text, update
from sqlalchemy.orm import Session

from stenofarm.models import counters
from stenofarm.models.database import from_now
from stenofarm.models.tables import MODEL_KINDS, Job, Task, TaskKind
from stenofarm.models.tasks import in_state


class Need(NamedTuple):
    """What a task asks of a worker."""

    model: str
    pin: str

    def __str__(self) -> str:
        return f"{self.model} on {self.pin}" if self.pin else self.model


class Waiting(NamedTuple):
    task_id: int
    kind: TaskKind
    need: Need
    party: str
    priority: int
    job_id: str
    ordinal: int

    @property
    def rank(self) -> tuple[int, str, int]:
        """Its place among its party's tasks: by priority, then by the age of its job."""
        return -self.priority, self.job_id, self.ordinal


_WAITING = "FROM tasks WHERE state = 'ready' AND NOT parked"
_LINE = "kind, model, pin, party"
_THIS_LINE = "lines.kind, lines.model, lines.pin, lines.party"
_LINES = f"""
    WITH RECURSIVE lines AS (
        (SELECT {_LINE} {_WAITING} ORDER BY {_LINE} LIMIT 1)
        UNION ALL
        SELECT following.* FROM lines, LATERAL (
            SELECT {_LINE} {_WAITING} AND ({_LINE}) > ({_THIS_LINE}) ORDER BY {_LINE} LIMIT 1
        ) AS following
    )
"""
_STRETCH = text(f"""
    {_LINES}
    SELECT stretch.* FROM lines, LATERAL (
        SELECT id, {_LINE}, priority, job_id, ordinal {_WAITING}
        AND ({_LINE}) = ({_THIS_LINE}) AND not_before <= now()
        ORDER BY priority DESC, job_id, ordinal OFFSET :skipped LIMIT :count
    ) AS stretch
    WHERE lines.kind = ANY(:kinds)
""")
_NEEDS = text(
    f"{_LINES} SELECT model, pin, party FROM lines WHERE kind = ANY(:kinds) AND model != ''"
)
# When a backlog is newer than the table's statistics, the planner would sort all of it.
_FOLLOW_THE_INDEX = text("SET LOCAL enable_sort = off")


def heads(
    session: Session, kinds: Collection[TaskKind], count: int, skipped: int = 0
) -> list[Waiting]:
    """Up to `count` tasks of each line, after its first `skipped`."""
    session.execute(_FOLLOW_THE_INDEX)
    rows = session.execute(_STRETCH, {"kinds": list(kinds), "count": count, "skipped": skipped})
    return [
        Waiting(task_id, kind, Need(model, pin), party, priority, job_id, ordinal)
        for task_id, kind, model, pin, party, priority, job_id, ordinal in rows
    ]


def needs(session: Session) -> set[Need]:
    return {need for need, _ in demand(session)}


def demand(session: Session) -> set[tuple[Need, str]]:
    """Each need, with each tenant that has it."""
    session.execute(_FOLLOW_THE_INDEX)
    rows = session.execute(_NEEDS, {"kinds": list(MODEL_KINDS)})
    return {(Need(model, pin), party) for model, pin, party in rows}


def unpark_due(session: Session) -> None:
    due = select(Task.id).where(in_state("ready"), Task.parked, Task.not_before <= func.now())
    session.execute(
        update(Task).where(Task.id.in_(due.with_for_update(skip_locked=True))).values(parked=False),
        execution_options={"synchronize_session": False},
    )


def lock_jobs(session: Session, need: Need, min_age_seconds: float, limit: int) -> list[Job]:
    """Those that are not cut yet come first, while the others still show that the need is unmet."""
    for kinds in (("prepare",), MODEL_KINDS):
        waiting = select(Task.job_id).where(
            in_state("ready"),
            ~Task.parked,
            Task.kind.in_(kinds),
            Task.model == need.model,
            Task.pin == need.pin,
        )
        old = select(Job).where(Job.id.in_(waiting), Job.created_at <= from_now(-min_age_seconds))
        if jobs := list(session.scalars(old.limit(limit).with_for_update(skip_locked=True))):
            return jobs
    return []


# MERGED FROM dispatch:
# Sending tasks, and taking them back. Locked rows are skipped, so that nothing waits for one.

_DISPATCH_LOCK = 0x4449535041


class Message(NamedTuple):
    task_id: int
    kind: TaskKind
    token: str


@dataclass(frozen=True)
class UnderWay:
    """A task that has been sent. It has a `worker` once it runs."""

    task_id: int
    token: str
    kind: TaskKind
    need: Need
    party: str
    queue: str
    worker: str | None
    # Since it began to run or, until then, since it was sent.
    age_seconds: float
    overtaken: bool
    samples: int


def _sending(chosen: Select[int], **values: object) -> Update:
    locked = chosen.with_for_update(skip_locked=True).cte()
    token = cast(func.gen_random_uuid(), Text)
    return (
        update(Task)
        .where(Task.id == locked.c.id)
        .values(state="sent", token=token, sent_at=func.now(), worker=None, **values)
        .returning(Task.id, Task.kind, Task.token)
    )


# These run many times a second, and building one takes longer than running it.
_TAKE_TURN = select(func.pg_try_advisory_xact_lock(_DISPATCH_LOCK))
_MARK_SENT = _sending(
    select(Task.id).where(Task.id == any_(bindparam("ids")), in_state("ready")),
    queue=bindparam("to"),
)
_SINCE = case((Task.worker.is_(None), Task.sent_at), else_=Task.started_at)
_UNDER_WAY = select(
    *(Task.id, Task.token, Task.kind, Task.model, Task.pin, Task.party, Task.queue, Task.worker),
    *(Task.overtaken, Task.samples, (func.now() - func.coalesce(_SINCE, func.now())).label("age")),
).where(in_state("sent") | in_state("running"))


def take_turn(session: Session) -> bool:
    """Two dispatchers would both fill the same free slot. The turn ends with the transaction."""
    return bool(session.connection().scalar(_TAKE_TURN))


def mark_sent(session: Session, task_ids: list[int], queue: str) -> list[Message]:
    """Give each task a new token. The caller commits, then publishes."""
    rows = session.connection().execute(_MARK_SENT, {"ids": task_ids, "to": queue})
    return sorted((Message(*row) for row in rows), key=lambda sent: task_ids.index(sent.task_id))


def redirect(session: Session, task: UnderWay, queue: str) -> list[Message]:
    """Send a task elsewhere under a new token, unless it has moved on since it was read."""
    unchanged = select(Task.id).where(
        Task.id == task.task_id,
        Task.token == task.token,
        in_state("running" if task.worker else "sent"),
    )
    sending = _sending(unchanged, queue=queue, overtaken=task.overtaken or bool(task.worker))
    return [Message(*row) for row in session.connection().execute(sending)]


def under_way(session: Session) -> list[UnderWay]:
    return [
        UnderWay(
            row.id,
            row.token,
            row.kind,
            Need(row.model, row.pin),
            row.party,
            row.queue,
            row.worker,
            row.age.total_seconds(),
            row.overtaken,
            row.samples,
        )
        for row in sorted(session.connection().execute(_UNDER_WAY), key=lambda row: row.id)
    ]


def open_demand(session: Session) -> set[tuple[Need, str]]:
    """The need of each open task, with its tenant."""
    running = {(task.need, task.party) for task in under_way(session) if task.kind in MODEL_KINDS}
    return running | demand(session)


def _recall(session: Session, chosen: Select[int]) -> int:
    kinds = session.scalars(
        update(Task)
        .where(Task.id.in_(chosen.where(in_state("sent")).with_for_update(skip_locked=True)))
        .values(state="ready", token=None)
        .returning(Task.kind),
        execution_options={"synchronize_session": False},
    ).all()
    for kind in sorted(set(kinds)):
        counters.add(session, "retries", kind, "lost_message", amount=kinds.count(kind))
    return len(kinds)


def recall_lost(session: Session, queue: str, depth: int, grace_seconds: float) -> int:
    """A queue is first in, first out: only the newest `depth` sent tasks can still be in it."""
    beyond = (
        select(Task.id)
        .where(in_state("sent"), Task.queue == queue)
        .order_by(Task.sent_at.desc(), Task.id.desc())
        .offset(depth)
    )
    old = Task.sent_at < from_now(-grace_seconds)
    return _recall(session, select(Task.id).where(Task.id.in_(beyond), old))


def recall_from_other_queues(session: Session, queues: Collection[str]) -> int:
    return _recall(session, select(Task.id).where(Task.queue.not_in(queues)))
