"""Decides when tasks run: keeps a few messages on each queue, and sweeps up after failures."""

import logging
import threading
import time

from stenofarm.farm import Farm
from stenofarm.models import dispatch, fleet
from stenofarm.outages import outage
from stenofarm.workers.broker import Publisher, Queue
from stenofarm.workers.sweeper import Sweeper

logger = logging.getLogger(__name__)

STAGE_QUEUES = (Queue("prepare"), Queue("reduce"), Queue("deliver"), Queue("cleanup"))
# The backlog stays in Postgres, where it can be ordered and cannot be lost.
WINDOW = 4
SWEEP_SECONDS = 1.0


class Dispatcher:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._publisher = Publisher(farm.settings)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._run_while_connected(stop)
            except Exception as error:
                if missing := outage(error):
                    logger.warning("Waiting for %s", missing)
                else:
                    logger.exception("Dispatch failed")
                stop.wait(SWEEP_SECONDS)

    def _run_while_connected(self, stop: threading.Event) -> None:
        sweeper = Sweeper(self._farm)
        next_sweep = 0.0
        with self._farm.database.task_changes() as bell:
            while not stop.is_set():
                depths = self._publisher.depths(self._queues())
                if time.monotonic() >= next_sweep:
                    sweeper.sweep(depths)
                    next_sweep = time.monotonic() + SWEEP_SECONDS
                self._top_up(depths)
                bell.wait(max(next_sweep - time.monotonic(), 0))

    def _queues(self) -> list[Queue]:
        with self._farm.database.transaction() as session:
            workers = fleet.alive(session)
        served = {
            Queue("transcribe", worker.model, worker.accelerator)
            for worker in workers
            if worker.state == "ready"
        }
        return [*STAGE_QUEUES, *sorted(served)]

    def _top_up(self, depths: dict[Queue, int]) -> None:
        with self._farm.database.transaction() as session:
            messages = [
                (queue, *message)
                for queue, depth in depths.items()
                if depth < WINDOW
                for message in dispatch.mark_sent(
                    session, queue.kind, queue.model, queue.name, WINDOW - depth
                )
            ]
        # After the commit, or a quick worker could find its token unknown.
        for queue, task_id, token in messages:
            self._publisher.publish(queue, task_id, token)
