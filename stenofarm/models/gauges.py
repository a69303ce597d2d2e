"""How much work is open now."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from stenofarm.catalog.auto import AUTO
from stenofarm.hardware.devices import UNPINNED
from stenofarm.models.tables import MODEL_KINDS, Event, Task, TaskKind, TaskState, Worker
from stenofarm.models.task_queue import Need
from stenofarm.models.tasks import in_state
from stenofarm.timebase import to_seconds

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


def backlog_seconds(
    groups: Sequence[OpenTasks], workers: Iterable[Worker]
) -> dict[tuple[str, str], float]:
    """By model and accelerator. A model that is being served has a figure even if it is 0."""
    samples = Counter({Need(worker.model, UNPINNED): 0 for worker in workers})
    uncut = {g.need: g.jobs for g in groups if (g.kind, g.state) == ("prepare", "ready")}
    for group in groups:
        need = Need(group.need.model or AUTO, group.need.pin)
        if group.kind in MODEL_KINDS:
            samples[need] += group.samples
        if (group.kind, group.state) == ("transcribe", "ready"):
            # Jobs that are not cut yet are taken to be like those that wait before them.
            samples[need] += uncut.get(need, 0) * group.samples // group.jobs
    return {(need.model, need.pin or "any"): to_seconds(n) for need, n in samples.items()}


def oldest_owed_event_seconds(session: Session) -> float:
    owed = select(Task.payload["event_id"].astext).where(_IS_OPEN, Task.kind == "deliver")
    first = select(func.min(Event.created_at)).where(
        Event.id.in_(owed), Event.delivered_at.is_(None)
    )
    now, since = session.execute(select(func.now(), first.scalar_subquery())).one()
    return (now - (since or now)).total_seconds()
