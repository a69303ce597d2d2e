"""How much work is open now, for the metrics."""

from typing import NamedTuple

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from stenofarm.models.backlog import Need
from stenofarm.models.tables import Event, Task, TaskKind, TaskState
from stenofarm.models.tasks import in_state

# One term for each partial index.
_IS_OPEN = or_(
    in_state("ready") & ~Task.parked,
    in_state("ready") & Task.parked,
    in_state("sent"),
    in_state("running"),
)


class OpenTasks(NamedTuple):
    kind: TaskKind
    state: TaskState
    need: Need
    tasks: int
    jobs: int
    samples: int


def open_tasks(session: Session) -> list[OpenTasks]:
    group = (Task.kind, Task.state, Task.model, Task.pin)
    counts = (func.count(), func.count(Task.job_id.distinct()), func.sum(Task.samples))
    query = select(*group, *counts).where(_IS_OPEN).group_by(*group)
    return [
        OpenTasks(kind, state, Need(model, pin), tasks, jobs, int(samples))
        for kind, state, model, pin, tasks, jobs, samples in session.execute(query)
    ]


def oldest_owed_event_seconds(session: Session) -> float:
    owed = select(Task.payload["event_id"].astext).where(_IS_OPEN, Task.kind == "deliver")
    first = select(func.min(Event.created_at)).where(
        Event.id.in_(owed), Event.delivered_at.is_(None)
    )
    now, since = session.execute(select(func.now(), first.scalar_subquery())).one()
    return (now - (since or now)).total_seconds()
