"""The dispatcher's arithmetic. tests/farm/scripted tries it on real workers."""

from dataclasses import replace

import pytest

from stenofarm.models.tables import Worker
from stenofarm.models.task_queue import Need, UnderWay
from stenofarm.timebase import to_samples
from stenofarm.workers.scheduler.routing import lanes_of, worth_taking

FOUR_MINUTES = to_samples(240)


def worker(kind, speed, slots=1, model="m"):
    return Worker(id=kind, model=model, accelerator=kind, speed=speed, slots=slots, state="ready")


def task(kind, running=None):
    holder = None if running is None else kind
    queue = f"transcribe.m.{kind}"
    return UnderWay(
        1, "", "transcribe", Need("m", ""), "", queue, holder, running or 0, False, FOUR_MINUTES
    )


def taken(by, workers, tasks):
    lanes = lanes_of(workers, tasks)
    return worth_taking(next(each for each in lanes if each.queue.accelerator == by), lanes, tasks)


@pytest.mark.parametrize(
    ("seconds_running", "is_taken"), [(1, False), (6, True), (50, True), (58, False), (70, True)]
)
def test_a_task_is_taken_only_if_a_fresh_start_ends_sooner(seconds_running, is_taken):
    """The CPU needs 60 s, and the GPU 5 s."""
    slow = task("cpu", seconds_running)
    assert bool(taken("nvidia", [worker("cpu", 4), worker("nvidia", 60)], [slow])) == is_taken


def test_a_task_is_taken_once_and_only_into_a_free_slot():
    workers, slow = [worker("cpu", 4, slots=2), worker("nvidia", 60)], task("cpu", 10)
    assert len(taken("nvidia", workers, [slow, slow])) == 1
    assert taken("nvidia", workers, [replace(slow, overtaken=True)]) == []
    assert taken("nvidia", workers, [slow, task("nvidia", 1)]) == []


@pytest.mark.parametrize(("speed", "is_taken"), [(4, False), (40, True)])
def test_a_waiting_task_moves_to_an_idle_kind_that_is_about_as_fast(speed, is_taken):
    tasks = [task("nvidia", 1), task("nvidia")]
    assert bool(taken("cpu", [worker("cpu", speed), worker("nvidia", 60)], tasks)) == is_taken


@pytest.mark.parametrize(("seconds", "is_taken"), [(0.1, False), (3, True)])
def test_a_task_that_a_free_slot_does_not_claim_is_taken(seconds, is_taken):
    sent = replace(task("cpu"), age_seconds=seconds)
    assert bool(taken("nvidia", [worker("cpu", 4), worker("nvidia", 60)], [sent])) == is_taken
