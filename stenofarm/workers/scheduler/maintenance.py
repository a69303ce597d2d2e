"""The dispatcher's background duties.

`Recovery` finds work that has stalled: lost messages, expired leases, and tasks that no worker
serves. `run_retention` erases what is past its retention, and objects that no job owns. It
also has older transcripts added to the search index.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from stenofarm.catalog.auto import AUTO
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import (
    audit,
    failures,
    fleet,
    jobs,
    metrics,
    pipeline,
    retention,
    search,
    task_queue,
    tasks,
    uploads,
)
from stenofarm.models.database import Session
from stenofarm.models.stages import SKIPPABLE, TaskKind
from stenofarm.models.task_queue import Requirement
from stenofarm.models.tasks import LeaseLostError
from stenofarm.services import objects
from stenofarm.services.outages import unavailable_service
from stenofarm.timebase import DAY_SECONDS
from stenofarm.workers.broker import Queue

logger = logging.getLogger(__name__)

RECOVERY_BATCH = 100
# Time for a message to get from the dispatcher to the broker, or from there to a claim.
LOST_AFTER_SECONDS = 3
# Sweeps come more often than this, unless the dispatcher or the database has stalled.
STALL_SECONDS = 2
# For the rows of workers that died long ago.
PURGE_INTERVAL_SECONDS = 60
# For each tenant and period.
RETENTION_BATCH = 50
AUDIT_RETENTION_BATCH = 2000
RETENTION_INTERVAL_SECONDS = 2
# Older transcripts that are being indexed at once.
BACKFILL_BATCH = 50


class Recovery:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._watching_since = self._last_sweep = time.monotonic()
        self._next_purge = 0.0
        self._unserved_since: dict[Requirement, float] = {}
        self._stage_worker_seen = dict.fromkeys(SKIPPABLE, time.monotonic())

    def sweep(self, depths: Mapping[Queue, int]) -> None:
        """Run each check once. `depths` has the length of every queue that has a worker."""
        self._requeue_lost_messages(depths)
        now, grace = time.monotonic(), self._farm.settings.lease_seconds / 2
        if now - self._last_sweep > max(grace, STALL_SECONDS):
            self._watching_since = now
        # After a database outage or a stall, live workers first get the chance to renew.
        if now - self._watching_since > grace:
            self._recover_expired_leases()
            self._fail_unserved_jobs()
        self._last_sweep = time.monotonic()
        for kind in SKIPPABLE:
            self._skip_if_unserved(kind)

    def _requeue_lost_messages(self, depths: Mapping[Queue, int]) -> None:
        """Requeue tasks that no worker will receive. None has tried them, so no attempt is lost."""
        with self._farm.database.transaction() as session:
            # Few sweeps find a task that is not yet claimed, and the others need no update.
            unclaimed = {t.queue for t in task_queue.in_flight(session) if t.worker is None}
            consumed = {queue.name: depth for queue, depth in depths.items()}
            if not unclaimed <= consumed.keys():
                _count_lost(session, task_queue.requeue_unconsumed(session, [*consumed]))
            for queue in sorted(unclaimed & consumed.keys()):
                if lost := task_queue.requeue_lost(
                    session, queue, consumed[queue], LOST_AFTER_SECONDS
                ):
                    _count_lost(session, lost)
                    logger.warning("%d message(s) were lost from %s", len(lost), queue)
            if time.monotonic() >= self._next_purge:
                fleet.delete_expired(session)
                self._next_purge = time.monotonic() + PURGE_INTERVAL_SECONDS

    def _recover_expired_leases(self) -> None:
        with self._farm.database.transaction() as session:
            claims = tasks.expired_claims(session, RECOVERY_BATCH)
        for claim in claims:
            with suppress(LeaseLostError), self._farm.database.transaction() as session:
                job, task = tasks.lock_if_leased(session, claim)
                if tasks.is_lease_expired(session, task):
                    subject = {"job_id": job.id, "task": task.id, "kind": task.kind}
                    logger.warning("%s lost its task", task.worker, extra=subject)
                    cause = "Its worker died or stopped answering."
                    failures.record_worker_death(session, job, task, cause)

    def _fail_unserved_jobs(self) -> None:
        """Fail the jobs whose model has had no worker for too long. `auto` chooses again."""
        wait, now = self._farm.settings.worker_wait_seconds, time.monotonic()
        with self._farm.database.transaction() as session:
            workers = fleet.model_workers(session)
            serving = {
                each: fleet.serving(workers, *each)
                for each in task_queue.ready_requirements(session)
            }
            self._unserved_since = {
                requirement: self._unserved_since.get(requirement, now)
                for requirement, its_workers in serving.items()
                if not any(worker.state == "ready" for worker in its_workers)
                and not fleet.starts_on_demand(session, requirement)
            }
            for requirement, since in self._unserved_since.items():
                # A download may take long, but workers that die in it do not reset the clock.
                if now - since >= wait and not serving[requirement]:
                    for job in task_queue.lock_jobs_waiting_for_model(
                        session, requirement, wait, RECOVERY_BATCH
                    ):
                        if job.model == AUTO and pipeline.available_models(session, job):
                            pipeline.restart_identify(session, job)
                        else:
                            jobs.fail(session, job, _no_worker_error(requirement, wait))

    def _skip_if_unserved(self, kind: TaskKind) -> None:
        """Let jobs go on without a skippable stage that has had no worker for too long."""
        wait = min(self._farm.settings.worker_wait_seconds, SKIPPABLE[kind].worker_wait_seconds)
        with self._farm.database.transaction() as session:
            if fleet.has_stage_worker(session, kind):
                self._stage_worker_seen[kind] = time.monotonic()
            elif time.monotonic() - self._stage_worker_seen[kind] >= wait:
                cause = (
                    f"No {kind} worker ran for {wait:g} s. Start one with "
                    f"`stenofarm worker --stage {kind}`."
                )
                waiting = task_queue.lock_jobs_waiting_for_stage(
                    session, kind, wait, RECOVERY_BATCH
                )
                for job in waiting:
                    # Its tasks may have ended before the lock was taken.
                    if tasks.any_open(session, job, [kind]):
                        pipeline.skip_stage(session, job, kind, cause)


def _count_lost(session: Session, kinds: Iterable[TaskKind]) -> None:
    # Sorted, so that two dispatchers lock the counters in one order.
    for kind, count in sorted(Counter(kinds).items()):
        metrics.increment(session, "retries", kind, "lost_message", amount=count)


def _no_worker_error(requirement: Requirement, wait: float) -> FarmError:
    return FarmError(
        "no_worker",
        f"No worker served {requirement} for {wait:g} s (STENOFARM_WORKER_WAIT_SECONDS). Start one "
        "with `stenofarm worker --model` and that name, or choose from GET /v1/workers.",
    )


def run_retention(farm: Farm, stop: threading.Event) -> None:
    """Erase what is due, until `stop` is set. It waits for the store, so give it a thread."""
    while not stop.wait(RETENTION_INTERVAL_SECONDS):
        for step in (_expire_jobs, _expire_audit_events, _erase_orphans, _index_older_jobs):
            try:
                step(farm)
            except Exception as error:
                if not unavailable_service(error):
                    logger.exception("Could not tidy up")


def _expire_jobs(farm: Farm) -> None:
    for period in retention.PERIODS:
        with farm.database.transaction() as session:
            due = retention.tenants_with_expired(session, period, farm.settings)
        for tenant in due:
            with farm.database.transaction() as session:
                retention.erase_expired(session, tenant, period, farm.settings, RETENTION_BATCH)


def _expire_audit_events(farm: Farm) -> None:
    if days := farm.settings.audit_retention_days:
        with farm.database.transaction() as session:
            audit.delete_older_than(session, days * DAY_SECONDS, AUDIT_RETENTION_BATCH)


def _erase_orphans(farm: Farm) -> None:
    with farm.database.transaction() as session:
        due = uploads.due_orphans(session, RETENTION_BATCH)
    for job_id in due:
        farm.storage.erase_under(objects.job_prefix(job_id))
        with farm.database.transaction() as session:
            uploads.delete_orphan(session, job_id)


def _index_older_jobs(farm: Farm) -> None:
    with farm.database.transaction() as session:
        search.enqueue_backfill(session, BACKFILL_BATCH)
