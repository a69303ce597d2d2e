"""Decides when tasks run: keeps a few messages on each queue, and sweeps up after failures."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence

from stenofarm.farm import Farm
from stenofarm.models import dispatch, fleet
from stenofarm.models.dispatch import Message, UnderWay
from stenofarm.outages import outage
from stenofarm.workers import routing
from stenofarm.workers.broker import Publisher, Queue
from stenofarm.workers.routing import Lane
from stenofarm.workers.sweeper import Sweeper

logger = logging.getLogger(__name__)

STAGE_QUEUES = (Queue("prepare"), Queue("reduce"), Queue("deliver"), Queue("cleanup"))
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
                with self._farm.database.transaction() as session:
                    tasks = dispatch.under_way(session)
                    lanes = routing.lanes_of(fleet.alive(session), tasks)
                depths = self._publisher.depths([*STAGE_QUEUES, *(lane.queue for lane in lanes)])
                if time.monotonic() >= next_sweep:
                    sweeper.sweep(depths)
                    next_sweep = time.monotonic() + SWEEP_SECONDS
                self._feed_stages(depths)
                self._feed_lanes(lanes, tasks)
                bell.wait(max(next_sweep - time.monotonic(), 0))

    def _feed_stages(self, depths: Mapping[Queue, int]) -> None:
        self._send({queue: routing.WINDOW - depths[queue] for queue in STAGE_QUEUES})

    def _feed_lanes(self, lanes: Sequence[Lane], tasks: Sequence[UnderWay]) -> None:
        """Every free slot gets a task before any task is left to wait."""
        for windows in ([0] * len(lanes), [routing.window(lane, lanes) for lane in lanes]):
            room = {lane.queue: lane.free + n for lane, n in zip(lanes, windows, strict=True)}
            sent = self._send(room)
            for lane in lanes:
                lane.free -= len(sent.get(lane.queue, ()))
        for lane in lanes:
            for task in routing.worth_taking(lane, lanes, tasks):
                with self._farm.database.transaction() as session:
                    messages = dispatch.redirect(session, task, lane.queue.name)
                self._publish({lane.queue: messages})

    def _send(self, room: Mapping[Queue, int]) -> dict[Queue, list[Message]]:
        with self._farm.database.transaction() as session:
            sent = {
                queue: dispatch.mark_sent(session, queue.kinds, queue.needs, queue.name, count)
                for queue, count in room.items()
                if count > 0
            }
        self._publish(sent)
        return sent

    def _publish(self, sent: Mapping[Queue, Sequence[Message]]) -> None:
        """Call this after the commit, or a quick worker could find its token unknown."""
        for queue, messages in sent.items():
            for message in messages:
                self._publisher.publish(queue, message)
