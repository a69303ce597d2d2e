"""Runs one message: claims its task, calls the stage's handler, and records any failure."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from stenofarm import logs
from stenofarm.errors import DiskFullError, EngineLostError, FarmError, TransientFetchError
from stenofarm.farm import Farm
from stenofarm.models import failures, jobs, tasks
from stenofarm.models.tasks import Claim, LeaseLostError
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services import objects
from stenofarm.services.outages import unavailable_service
from stenofarm.workers.process.leases import Lease, LeaseKeeper
from stenofarm.workers.stages.erase import erase_unkept

logger = logging.getLogger(__name__)

Handler = Callable[[Farm, Lease], None]

OUTAGE_DELAY_SECONDS = 3
DATABASE_RETRY_SECONDS = 0.5
# The longest wait for isolation, during which nothing new starts. A task that outlasts it, such as
# a download, is no likely culprit.
STRAGGLER_SECONDS = 60
_WAIT_POLL_SECONDS = 1


class TaskRunner:
    def __init__(self, farm: Farm, worker_id: str, keeper: LeaseKeeper) -> None:
        self._farm = farm
        self._worker_id = worker_id
        self._keeper = keeper
        self._isolation = ExclusiveLock()

    def run(self, handler: Handler, task_id: int, token: str) -> None:
        try:
            with self._isolation.shared():
                if claim := self._claim(task_id, token):
                    self._run_claimed(handler, claim)
        except Exception as error:
            # The dispatcher sends the task again. Celery would log the error's message.
            if service := unavailable_service(error):
                logger.warning("Could not reach %s", service, extra={"task": task_id})
            else:
                logger.exception("Could not run a task", extra={"task": task_id})

    def _claim(self, task_id: int, token: str) -> Claim | None:
        if self._keeper.is_exiting:
            return None
        seconds = self._farm.settings.lease_seconds
        with self._farm.database.transaction() as session:
            return tasks.claim(session, task_id, token, self._worker_id, seconds)

    def _run_claimed(self, handler: Handler, claim: Claim) -> None:
        subject = logs.context(job_id=claim.job_id, task=claim.task_id, kind=claim.kind)
        with subject, self._keeper.renewing(claim) as lease:
            try:
                self._attempt(handler, lease)
            except LeaseLostError:
                logger.info("The task is no longer ours")
                self._erase_if_deleted(claim)

    def _attempt(self, handler: Handler, lease: Lease) -> None:
        start = time.monotonic()
        try:
            with ExitStack() as isolation:
                if lease.claim.run_isolated:
                    isolation.enter_context(self._isolation.exclusive(lease.progress))
                    with self._farm.database.transaction() as session:
                        tasks.start_isolated(session, lease.claim)
                handler(self._farm, lease)
        except LeaseLostError:
            raise
        except EngineLostError as error:
            self._keeper.fail_and_exit(str(error))
        except Exception as error:
            self._record_failure_with_retry(lease, error)
        else:
            logger.info("The task is done", extra={"seconds": round(time.monotonic() - start, 3)})

    def _record_failure_with_retry(self, lease: Lease, error: Exception) -> None:
        """Outlast a database outage, which would cost an attempt if the lease expired instead."""
        while True:
            try:
                return self._record_failure(lease.claim, error)
            except Exception as database_error:
                if not unavailable_service(database_error):
                    raise
            time.sleep(DATABASE_RETRY_SECONDS)

    def _record_failure(self, claim: Claim, error: Exception) -> None:
        with self._farm.database.transaction() as session:
            job, task = tasks.lock_if_leased(session, claim)
            if isinstance(error, TransientFetchError):
                logger.warning("The recording's host is away")
                delays = self._farm.settings.fetch_retry_seconds
                failures.retry_fetch(session, job, task, error, delays)
            elif isinstance(error, DiskFullError):
                logger.warning("The task waits for room on the data disk")
                failures.retry_after_disk_full(session, job, task)
            elif isinstance(error, FarmError):
                logger.info("The task was refused", extra={"code": error.code})
                failures.fail_permanently(session, job, task, error)
            elif service := unavailable_service(error):
                logger.warning("The task waits for %s", service)
                failures.retry_after_outage(session, task, OUTAGE_DELAY_SECONDS)
            else:
                logger.error("The task crashed", exc_info=error)
                failures.record_crash(session, job, task, f"It raised {type(error).__name__}.")

    def _erase_if_deleted(self, claim: Claim) -> None:
        """Erase again what a job has had erased, as this task may have written to it since."""
        with self._farm.database.transaction() as session:
            job = jobs.find(session, claim.job_id)
        if job is None:
            self._farm.storage.erase_under(objects.job_prefix(claim.job_id))
        elif job.status not in ACTIVE:
            erase_unkept(self._farm.storage, job, job.transcript_key)


class ExclusiveLock:
    """A readers-writer lock that prefers writers, with which a task runs in isolation.

    Every task holds it shared. Once one waits to upgrade its hold, no other task enters.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders = self._waiting = 0
        self._is_exclusive = False

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting)
            self._holders += 1
        try:
            yield
        finally:
            with self._changed:
                self._holders -= 1
                self._changed.notify_all()

    @contextmanager
    def exclusive(self, while_waiting: Callable[[], None]) -> Iterator[None]:
        """Upgrade a `shared` hold. `while_waiting` is polled meanwhile, and may raise."""
        deadline, is_acquired = time.monotonic() + STRAGGLER_SECONDS, False

        def is_available() -> bool:
            are_others_done = self._holders == self._waiting or time.monotonic() > deadline
            return are_others_done and not self._is_exclusive

        try:
            with self._changed:
                self._waiting += 1
                self._changed.notify_all()
                while not self._changed.wait_for(is_available, _WAIT_POLL_SECONDS):
                    while_waiting()
                self._is_exclusive = is_acquired = True
            yield
        finally:
            with self._changed:
                self._waiting -= 1
                self._is_exclusive &= not is_acquired
