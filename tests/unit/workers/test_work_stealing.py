"""Work stealing. tests/e2e/scripted tries it on real workers."""

from dataclasses import replace

import pytest

from stenofarm.models.tables import Worker
from stenofarm.models.task_queue import InFlightTask, Requirement
from stenofarm.timebase import to_samples
from stenofarm.workers.scheduler.policy import model_capacities, tasks_to_steal

FOUR_MINUTES = to_samples(240)


def worker(kind, speed, slots=1, model="m"):
    return Worker(id=kind, model=model, accelerator=kind, speed=speed, slots=slots, state="ready")


def task(kind, running=None):
    holder = None if running is None else kind
    queue = f"transcribe.m.{kind}"
    return InFlightTask(
        1,
        "",
        "transcribe",
        Requirement("m", ""),
        "",
        queue,
        holder,
        running or 0,
        False,
        FOUR_MINUTES,
    )


def stolen_by(by, workers, tasks):
    capacities = model_capacities(workers, tasks)
    return tasks_to_steal(
        next(each for each in capacities if each.queue.accelerator == by), capacities, tasks
    )


@pytest.mark.parametrize(
    ("seconds_running", "is_stolen"), [(1, False), (6, True), (50, True), (58, False), (70, True)]
)
def test_a_task_is_stolen_only_if_a_fresh_start_ends_sooner(seconds_running, is_stolen):
    """The CPU needs 60 s, and the GPU 5 s."""
    slow = task("cpu", seconds_running)
    assert bool(stolen_by("nvidia", [worker("cpu", 4), worker("nvidia", 60)], [slow])) == is_stolen


def test_a_task_is_stolen_once_and_only_into_a_free_slot():
    workers, slow = [worker("cpu", 4, slots=2), worker("nvidia", 60)], task("cpu", 10)
    assert len(stolen_by("nvidia", workers, [slow, slow])) == 1
    assert stolen_by("nvidia", workers, [replace(slow, stolen=True)]) == []
    assert stolen_by("nvidia", workers, [slow, task("nvidia", 1)]) == []


@pytest.mark.parametrize(("speed", "is_stolen"), [(4, False), (40, True)])
def test_a_waiting_task_moves_to_an_idle_kind_that_is_about_as_fast(speed, is_stolen):
    tasks = [task("nvidia", 1), task("nvidia")]
    assert bool(stolen_by("cpu", [worker("cpu", speed), worker("nvidia", 60)], tasks)) == is_stolen


@pytest.mark.parametrize(("seconds", "is_stolen"), [(0.1, False), (3, True)])
def test_a_task_that_a_free_slot_does_not_claim_is_stolen(seconds, is_stolen):
    sent = replace(task("cpu"), age_seconds=seconds)
    assert bool(stolen_by("nvidia", [worker("cpu", 4), worker("nvidia", 60)], [sent])) == is_stolen
