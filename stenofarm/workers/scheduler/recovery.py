"""Finds work that has stalled: lost messages, dead workers, and models that no one serves."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from stenofarm.catalog.auto import AUTO
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import auto, failures, fleet, jobs, speakers, task_queue, tasks
from stenofarm.models.task_queue import Need
from stenofarm.models.tasks import LeaseLostError
from stenofarm.workers.broker import Queue

logger = logging.getLogger(__name__)

BATCH = 100
# Time for a message to get from the dispatcher to the broker, or from there to a claim.
LOST_AFTER_SECONDS = 3
# Sweeps come more often than this, unless something has stood still.
STALL_SECONDS = 2
# Enough for an autoscaler to start a diarize worker. After that, jobs go on without speakers.
DIARIZER_WAIT_SECONDS = 300


class Sweeper:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._watching_since = self._last_sweep = time.monotonic()
        self._unserved_since: dict[Need, float] = {}
        self._diarizer_seen = time.monotonic()

    def sweep(self, depths: Mapping[Queue, int]) -> None:
        self._recall_messages(depths)
        now, grace = time.monotonic(), self._farm.settings.lease_seconds / 2
        if now - self._last_sweep > max(grace, STALL_SECONDS):
            self._watching_since = now
        # After the database was away or stood still, live workers first get the chance to renew.
        if now - self._watching_since > grace:
            self._take_back_expired()
            self._fail_unserved()
        self._last_sweep = time.monotonic()
        self._skip_unserved_diarization()

    def _recall_messages(self, depths: Mapping[Queue, int]) -> None:
        """No worker has tried these tasks, so they lose no attempt."""
        with self._farm.database.transaction() as session:
            task_queue.recall_from_other_queues(session, [queue.name for queue in depths])
            for queue, depth in depths.items():
                if lost := task_queue.recall_lost(session, queue.name, depth, LOST_AFTER_SECONDS):
                    logger.warning("%d message(s) were lost from %s", lost, queue.name)
            fleet.forget_dead(session)

    def _take_back_expired(self) -> None:
        with self._farm.database.transaction() as session:
            claims = tasks.expired(session, BATCH)
        for claim in claims:
            with suppress(LeaseLostError), self._farm.database.transaction() as session:
                job, task = tasks.hold(session, claim)
                if tasks.still_expired(session, task):
                    subject = {"job_id": job.id, "task": task.id, "kind": task.kind}
                    logger.warning("%s lost its task", task.worker, extra=subject)
                    failures.record_death(
                        session, job, task, "Its worker died or stopped answering."
                    )

    def _fail_unserved(self) -> None:
        wait, now = self._farm.settings.worker_wait_seconds, time.monotonic()
        with self._farm.database.transaction() as session:
            workers = fleet.alive(session)
            serving = {need: fleet.serving(workers, *need) for need in task_queue.needs(session)}
            self._unserved_since = {
                need: self._unserved_since.get(need, now)
                for need, able in serving.items()
                if not any(worker.state == "ready" for worker in able)
                and not fleet.starts_on_demand(session, need)
            }
            for need, since in self._unserved_since.items():
                # A download may take long, but workers that die in it do not reset the clock.
                if now - since >= wait and not serving[need]:
                    for job in task_queue.lock_jobs(session, need, wait, BATCH):
                        if job.model == AUTO and auto.served_for(session, job):
                            auto.choose_again(session, job)
                        else:
                            jobs.fail(session, job, _no_worker(need, wait))

    def _skip_unserved_diarization(self) -> None:
        wait = min(self._farm.settings.worker_wait_seconds, DIARIZER_WAIT_SECONDS)
        with self._farm.database.transaction() as session:
            if speakers.has_worker(session):
                self._diarizer_seen = time.monotonic()
            elif time.monotonic() - self._diarizer_seen >= wait:
                cause = (
                    f"No diarize worker ran for {wait:g} s. Start one with "
                    "`stenofarm worker --stage diarize`."
                )
                for job in speakers.lock_waiting_jobs(session, wait, BATCH):
                    if speakers.is_under_way(session, job):
                        failures.do_without_speakers(session, job, cause)


def _no_worker(need: Need, wait: float) -> FarmError:
    return FarmError(
        "no_worker",
        f"No worker served {need} for {wait:g} s (STENOFARM_WORKER_WAIT_SECONDS). Start one with "
        "`stenofarm worker --model` and that name, or choose from GET /v1/workers.",
    )
