"""Runs one message: claims its task, calls the stage, and settles whatever goes wrong."""

import logging
from collections.abc import Callable

from stenofarm import objects
from stenofarm.errors import EngineLostError, PermanentError
from stenofarm.farm import Farm
from stenofarm.models import failures, jobs, tasks
from stenofarm.models.tasks import Claim, LeaseLostError
from stenofarm.outages import outage
from stenofarm.workers.leases import Lease, LeaseKeeper

logger = logging.getLogger(__name__)

Stage = Callable[[Farm, Lease], None]

OUTAGE_DELAY_SECONDS = 3


class Runner:
    def __init__(self, farm: Farm, worker_id: str, keeper: LeaseKeeper) -> None:
        self._farm = farm
        self._worker_id = worker_id
        self._keeper = keeper

    def run(self, stage: Stage, task_id: int, token: str) -> None:
        farm = self._farm
        if self._keeper.is_exiting:
            return
        with farm.database.transaction() as session:
            claim = tasks.claim(
                session, task_id, token, self._worker_id, farm.settings.lease_seconds
            )
        if claim is None:
            return
        with self._keeper.keeping(claim) as lease:
            try:
                self._attempt(stage, lease)
            except LeaseLostError:
                logger.info("%s: task %d is no longer ours", claim.job_id, task_id)
                self._erase_if_deleted(claim)

    def _attempt(self, stage: Stage, lease: Lease) -> None:
        try:
            stage(self._farm, lease)
        except LeaseLostError:
            raise
        except EngineLostError as error:
            self._keeper.fail_and_exit(str(error))
        except Exception as error:
            self._settle(lease.claim, error)

    def _settle(self, claim: Claim, error: Exception) -> None:
        with self._farm.database.transaction() as session:
            job, task = tasks.hold(session, claim)
            if isinstance(error, PermanentError):
                logger.info("%s failed: %s", job.id, error.code)
                task.state = "failed"
                jobs.fail(session, job, error)
            elif missing := outage(error):
                # Not the task's fault, so it costs no attempt.
                logger.warning("%s: %s waits for %s", job.id, task.kind, missing)
                tasks.postpone(session, task, OUTAGE_DELAY_SECONDS)
            else:
                logger.error("%s: %s crashed", job.id, task.kind, exc_info=error)
                failures.record(session, job, task, f"It raised {type(error).__name__}.")

    def _erase_if_deleted(self, claim: Claim) -> None:
        """We may have written an object after the job's were removed."""
        with self._farm.database.transaction() as session:
            deleted = jobs.find(session, claim.job_id) is None
        if deleted:
            self._farm.storage.delete_under(objects.job_prefix(claim.job_id))
