"""Decides when tasks run: sends one for each free slot, and sweeps up after failures.

Nothing waits in the broker, so a newcomer's task has no queue to get through.
"""

import logging
import threading
import time
from collections.abc import Sequence
from itertools import islice

from stenofarm.catalog.auto import AUTO
from stenofarm.farm import Farm
from stenofarm.models import fleet, task_queue
from stenofarm.models.database import Session
from stenofarm.models.task_queue import Message, UnderWay, Waiting
from stenofarm.services.outages import outage
from stenofarm.workers.broker import Publisher, Queue
from stenofarm.workers.scheduler import routing
from stenofarm.workers.scheduler.fair_share import Shares
from stenofarm.workers.scheduler.recovery import Sweeper
from stenofarm.workers.scheduler.routing import Lane

logger = logging.getLogger(__name__)

SWEEP_SECONDS = 1.0
# The most that one round reads of a line of the backlog, and so sends to a lane.
MAX_FROM_A_LINE = 8
TASKS_IN_A_LONG_JOB = 50

Sent = list[tuple[Queue, Message]]


class Dispatcher:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._publisher = Publisher(farm.settings)
        self._shares: dict[tuple[str, str], Shares] = {}
        # Of each line that is cut far enough ahead, the task that makes it so.
        self._far_ahead: list[Waiting] = []

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._run_while_connected(stop)
            except Exception as error:
                if missing := outage(error):
                    logger.warning("Waiting for %s", missing)
                else:
                    logger.exception("Dispatch failed")
                self._publisher.disconnect()
                stop.wait(SWEEP_SECONDS)

    def _run_while_connected(self, stop: threading.Event) -> None:
        sweeper = Sweeper(self._farm)
        next_sweep = 0.0
        with self._farm.database.task_changes() as bell:
            while not stop.is_set():
                if time.monotonic() >= next_sweep:
                    self.sweep(sweeper)
                    next_sweep = time.monotonic() + SWEEP_SECONDS
                may_be_more = self.send()
                bell.wait(0 if may_be_more else max(next_sweep - time.monotonic(), 0))

    def sweep(self, sweeper: Sweeper) -> None:
        with self._farm.database.transaction() as session:
            queues = [lane.queue for lane in self._lanes(session, [])]
            task_queue.unpark_due(session)
            limit = self._farm.settings.cut_ahead_tasks
            self._far_ahead = task_queue.heads(session, ["transcribe", "diarize"], 1, skipped=limit)
            # Each of these stands for a whole job's chunks, which have no model yet.
            self._far_ahead += task_queue.heads(
                session, ["identify"], 1, limit // TASKS_IN_A_LONG_JOB
            )
        sweeper.sweep(self._publisher.depths(queues))

    def send(self) -> bool:
        """Fill the free slots. Say whether another round may send more."""
        with self._farm.database.transaction() as session:
            if not task_queue.take_turn(session):
                return False
            tasks = task_queue.under_way(session)
            lanes = self._lanes(session, tasks)
            sent = self._fill(session, [lane for lane in lanes if lane.free > 0], tasks)
            may_be_more = len(sent) >= MAX_FROM_A_LINE
            if not may_be_more:
                sent += self._overtake(session, [lane for lane in lanes if lane.queue.model], tasks)
        # After the commit, or a quick worker could find its token unknown.
        for queue, message in sent:
            self._publisher.publish(queue, message)
        return may_be_more

    def _lanes(self, session: Session, tasks: Sequence[UnderWay]) -> list[Lane]:
        stages = routing.stage_lanes_of(fleet.alive_in_stages(session), tasks)
        return stages + routing.lanes_of(fleet.alive(session), tasks)

    def _fill(self, session: Session, lanes: Sequence[Lane], tasks: Sequence[UnderWay]) -> Sent:
        kinds = {kind for lane in lanes for kind in lane.queue.kinds}
        heads = task_queue.heads(session, kinds, MAX_FROM_A_LINE) if lanes else []
        waiting = {task for task in heads if not self._would_cut_too_far_ahead(task)}
        holding: list[UnderWay | Waiting] = [*tasks]
        sent: Sent = []
        for lane in lanes:
            queue = lane.queue
            holders = (
                task.party
                for task in holding
                if task.kind in queue.kinds and queue.model in ("", task.need.model)
            )
            able = (task for task in waiting if queue.takes(task.kind, task.need))
            shares = self._shares.setdefault((queue.kind, queue.model), Shares(not queue.model))
            if chosen := list(islice(shares.choose(able, holders, lane.free), MAX_FROM_A_LINE)):
                messages = task_queue.mark_sent(session, [t.task_id for t in chosen], queue.name)
                sent += [(queue, message) for message in messages]
                lane.free -= len(messages)
                holding += chosen
                waiting.difference_update(chosen)
                if len(chosen) >= MAX_FROM_A_LINE and lane.free > 0 and queue.model:
                    # It may want more of the same line, before a slower lane gets any.
                    break
        return sent

    def _would_cut_too_far_ahead(self, task: Waiting) -> bool:
        """Decoded audio takes 115 MB an hour, and prepare is far quicker than any model."""
        return task.kind == "prepare" and any(
            last.party == task.party
            and last.priority >= task.priority
            and (last.kind == "diarize" or _share_a_model(last, task))
            for last in self._far_ahead
        )

    def _overtake(self, session: Session, lanes: Sequence[Lane], tasks: Sequence[UnderWay]) -> Sent:
        return [
            (lane.queue, message)
            for lane in lanes
            for task in routing.worth_taking(lane, lanes, tasks)
            for message in task_queue.redirect(session, task, lane.queue.name)
        ]


def _share_a_model(chunks: Waiting, prepare: Waiting) -> bool:
    # Chunks whose model is not chosen yet may be waiting for this very task.
    return bool(chunks.need.model) and (chunks.need == prepare.need or prepare.need.model == AUTO)
