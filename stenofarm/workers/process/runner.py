"""Runs one message: claims its task, calls the stage, and settles whatever goes wrong."""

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
from stenofarm.services import objects
from stenofarm.services.outages import outage
from stenofarm.workers.process.leases import Lease, LeaseKeeper

# MERGED FROM gate:
# Lets a task have its process to itself.

# Nothing new starts meanwhile. A task that outlasts this, such as a download, is no likely culprit.
STRAGGLER_SECONDS = 60
_LOOK_UP_SECONDS = 1


class Gate:
    """Once a task waits to be alone, no other enters."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside = self._loners = 0
        self._is_taken = False

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._loners)
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self, while_waiting: Callable[[], None]) -> Iterator[None]:
        """Call this inside `together`. `while_waiting` may raise to give up."""
        deadline, has_turn = time.monotonic() + STRAGGLER_SECONDS, False

        def is_clear() -> bool:
            others_left = self._inside == self._loners or time.monotonic() > deadline
            return others_left and not self._is_taken

        try:
            with self._changed:
                self._loners += 1
                self._changed.notify_all()
                while not self._changed.wait_for(is_clear, _LOOK_UP_SECONDS):
                    while_waiting()
                self._is_taken = has_turn = True
            yield
        finally:
            with self._changed:
                self._loners -= 1
                self._is_taken &= not has_turn


# MERGED FROM runner:

logger = logging.getLogger(__name__)

Stage = Callable[[Farm, Lease], None]

OUTAGE_DELAY_SECONDS = 3
RECONNECT_SECONDS = 0.5


class Runner:
    def __init__(self, farm: Farm, worker_id: str, keeper: LeaseKeeper) -> None:
        self._farm = farm
        self._worker_id = worker_id
        self._keeper = keeper
        self._gate = Gate()

    def run(self, stage: Stage, task_id: int, token: str) -> None:
        try:
            with self._gate.together():
                if claim := self._claim(task_id, token):
                    self._run_claimed(stage, claim)
        except Exception as error:
            # The dispatcher sends the task again. Celery would log the error's message.
            if missing := outage(error):
                logger.warning("Could not reach %s", missing, extra={"task": task_id})
            else:
                logger.exception("Could not run a task", extra={"task": task_id})

    def _claim(self, task_id: int, token: str) -> Claim | None:
        if self._keeper.is_exiting:
            return None
        seconds = self._farm.settings.lease_seconds
        with self._farm.database.transaction() as session:
            return tasks.claim(session, task_id, token, self._worker_id, seconds)

    def _run_claimed(self, stage: Stage, claim: Claim) -> None:
        subject = logs.about(job_id=claim.job_id, task=claim.task_id, kind=claim.kind)
        with subject, self._keeper.keeping(claim) as lease:
            try:
                self._attempt(stage, lease)
            except LeaseLostError:
                logger.info("The task is no longer ours")
                self._erase_if_deleted(claim)

    def _attempt(self, stage: Stage, lease: Lease) -> None:
        start = time.monotonic()
        try:
            with ExitStack() as solitude:
                if lease.claim.is_suspect:
                    solitude.enter_context(self._gate.alone(lease.progress))
                    with self._farm.database.transaction() as session:
                        tasks.begin_alone(session, lease.claim)
                stage(self._farm, lease)
        except LeaseLostError:
            raise
        except EngineLostError as error:
            self._keeper.fail_and_exit(str(error))
        except Exception as error:
            self._settle_patiently(lease, error)
        else:
            logger.info("The task is done", extra={"seconds": round(time.monotonic() - start, 3)})

    def _settle_patiently(self, lease: Lease, error: Exception) -> None:
        """If the lease ran out instead, an outage of the database would cost an attempt."""
        while True:
            try:
                return self._settle(lease.claim, error)
            except Exception as hindrance:
                if not outage(hindrance):
                    raise
            time.sleep(RECONNECT_SECONDS)

    def _settle(self, claim: Claim, error: Exception) -> None:
        with self._farm.database.transaction() as session:
            job, task = tasks.hold(session, claim)
            if isinstance(error, TransientFetchError):
                logger.warning("The recording's host is away")
                delays = self._farm.settings.fetch_retry_seconds
                failures.wait_for_source(session, job, task, error, delays)
            elif isinstance(error, DiskFullError):
                logger.warning("The task waits for room on the data disk")
                failures.wait_for_room(session, job, task)
            elif isinstance(error, FarmError):
                logger.info("The task was refused", extra={"code": error.code})
                failures.refuse(session, job, task, error)
            elif missing := outage(error):
                logger.warning("The task waits for %s", missing)
                failures.wait_for_service(session, task, OUTAGE_DELAY_SECONDS)
            else:
                logger.error("The task crashed", exc_info=error)
                failures.record(session, job, task, f"It raised {type(error).__name__}.")

    def _erase_if_deleted(self, claim: Claim) -> None:
        """We may have written an object after the job's were removed."""
        with self._farm.database.transaction() as session:
            deleted = jobs.find(session, claim.job_id) is None
        if deleted:
            self._farm.storage.erase_under(objects.job_prefix(claim.job_id))
