"""The dispatcher's queries. Each skips locked rows, so that several dispatchers can run."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Select, Text, cast, func, literal_column, select, update
from sqlalchemy.orm import Session

from stenofarm.models.database import from_now
from stenofarm.models.tables import Job, Task, TaskKind, TaskState


def _in_state(state: TaskState) -> ColumnElement[bool]:
    # Spelt out, since a prepared statement cannot use a partial index through a parameter.
    return Task.state == literal_column(f"'{state}'")


def mark_sent(
    session: Session, kind: TaskKind, model: str, queue: str, limit: int
) -> list[tuple[int, str]]:
    """Give the oldest due tasks a new token each. The caller commits, then publishes."""
    due = (
        select(Task.id)
        .where(_in_state("ready"), Task.kind == kind, Task.model == model)
        .where(Task.not_before <= func.now())
        .order_by(Task.id)
        .limit(limit)
        .with_for_update(skip_locked=True)
        .cte()
    )
    rows = session.execute(
        update(Task)
        .where(Task.id == due.c.id)
        .values(
            state="sent", token=cast(func.gen_random_uuid(), Text), queue=queue, sent_at=func.now()
        )
        .returning(Task.id, Task.token),
        execution_options={"synchronize_session": False},
    )
    return sorted((row.id, row.token) for row in rows)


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


def waiting_models(session: Session) -> list[str]:
    """One index probe for each model, however long the backlog."""
    models = [""]
    waiting = select(func.min(Task.model)).where(_in_state("ready"), Task.kind == "transcribe")
    while model := session.scalar(waiting.where(Task.model > models[-1])):
        models.append(model)
    return models[1:]


def busy_models(session: Session) -> set[str]:
    under_way = select(Task.model).where(_in_state("sent") | _in_state("running"), Task.model != "")
    return {*session.scalars(under_way), *waiting_models(session)}


def lock_waiting_jobs(
    session: Session, model: str, min_age_seconds: float, limit: int
) -> list[Job]:
    waiting = select(Task.job_id).where(
        _in_state("ready"), Task.kind == "transcribe", Task.model == model
    )
    query = select(Job).where(Job.id.in_(waiting), Job.created_at <= from_now(-min_age_seconds))
    return list(session.scalars(query.limit(limit).with_for_update(skip_locked=True)))
