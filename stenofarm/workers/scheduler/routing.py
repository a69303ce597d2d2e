"""Which kind of worker gets a task, and when a task is taken from a slower kind."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from stenofarm.models.tables import StageWorker, Worker
from stenofarm.models.task_queue import UnderWay
from stenofarm.timebase import to_seconds
from stenofarm.workers.broker import Queue

# Until a worker has measured its own, in times real time for one task.
_GUESSED_CPU_SPEED, _GUESSED_GPU_SPEED = 5.0, 50.0
# Speeds within this ratio count as alike.
_MUCH = 2.0
# What it takes to send a task again and fetch its audio.
_RESTART_SECONDS = 1.0
# A slot that is really free has taken its message by then.
_CLAIM_SECONDS = 2.0


@dataclass(eq=False)
class Lane:
    """The ready workers that share a queue: of one stage, or one model on one kind of device."""

    queue: Queue
    speeds: dict[str, float]
    # Slots less the tasks sent or running. Below zero, tasks are waiting.
    free: int

    @property
    def speed(self) -> float:
        return fmean(self.speeds.values())


def lanes_of(workers: Iterable[Worker], tasks: Sequence[UnderWay]) -> list[Lane]:
    """Fastest first."""
    members = (
        (Queue("transcribe", w.model, w.accelerator), w.id, w.slots, w.speed or _guessed_speed(w))
        for w in workers
        if w.state == "ready"
    )
    return sorted(_lanes(members, tasks), key=lambda lane: -lane.speed)


def stage_lanes_of(workers: Iterable[StageWorker], tasks: Sequence[UnderWay]) -> list[Lane]:
    return _lanes(((Queue(w.stage), w.id, w.slots, 1.0) for w in workers), tasks)


def _lanes(
    members: Iterable[tuple[Queue, str, int, float]], tasks: Sequence[UnderWay]
) -> list[Lane]:
    waiting = Counter(task.queue for task in tasks if task.worker is None)
    running = Counter(task.worker for task in tasks)
    lanes: dict[Queue, Lane] = {}
    for queue, worker, slots, speed in members:
        lane = lanes.setdefault(queue, Lane(queue, {}, -waiting[queue.name]))
        lane.speeds[worker] = speed
        lane.free += slots - running[worker]
    return list(lanes.values())


def worth_taking(idle: Lane, lanes: Iterable[Lane], tasks: Iterable[UnderWay]) -> list[UnderWay]:
    """Give the tasks of other lanes that `idle` would finish sooner, those that wait first."""
    others = {lane.queue.name: lane for lane in lanes if lane is not idle}
    wanted = [
        task
        for task in tasks
        if idle.queue.takes(task.kind, task.need) and task.queue in others
        if _would_overtake(idle, others[task.queue], task)
    ]
    return sorted(wanted, key=lambda task: task.worker is not None)[: max(idle.free, 0)]


def _would_overtake(idle: Lane, holder: Lane, task: UnderWay) -> bool:
    if task.worker is None:
        # A CPU's slot looks free while it finishes a task that was cancelled or taken from it.
        is_waiting = holder.free < 0 or task.age_seconds > _CLAIM_SECONDS
        return is_waiting and holder.speed < _MUCH * idle.speed
    if task.overtaken or idle.queue.accelerator == "cpu":
        return False
    audio = to_seconds(task.samples)
    afresh = _RESTART_SECONDS + audio / idle.speed
    expected = audio / holder.speeds.get(task.worker, holder.speed)
    # A task that is overdue is taken to need as long again as it is late.
    remaining = abs(expected - task.age_seconds)
    # Speeds may be guesses, so the holder first gets as long as a fresh start would take.
    return task.age_seconds > afresh and remaining > afresh


def _guessed_speed(worker: Worker) -> float:
    return _GUESSED_CPU_SPEED if worker.accelerator == "cpu" else _GUESSED_GPU_SPEED
