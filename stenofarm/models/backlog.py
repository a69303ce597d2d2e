"""The tasks that wait. They stand in lines: one for each kind, model, pin and party.

Each query here probes the index once for each line, so a long backlog costs no more than a short.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import func, select, text, update
from sqlalchemy.orm import Session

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
