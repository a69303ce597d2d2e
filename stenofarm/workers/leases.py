"""A worker's hold on the tasks that it runs."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from stenofarm.farm import Farm
from stenofarm.models import tasks
from stenofarm.models.tasks import Claim, LeaseLostError

logger = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 5
EXIT_HUNG = 70


class Lease:
    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.lost = threading.Event()
        self.last_progress = time.monotonic()

    def progress(self) -> None:
        """Note that the task is getting on, and stop it if it is no longer ours."""
        self.last_progress = time.monotonic()
        if self.lost.is_set():
            raise LeaseLostError


class LeaseKeeper:
    """Renews this process's leases from one thread."""

    def __init__(self, farm: Farm, on_beat: Callable[[], None] | None = None) -> None:
        self._farm = farm
        self._on_beat = on_beat
        self._leases: set[Lease] = set()
        threading.Thread(target=self._beat_for_ever, name="heartbeat", daemon=True).start()

    @contextmanager
    def keeping(self, claim: Claim) -> Iterator[Lease]:
        lease = Lease(claim)
        self._leases.add(lease)
        try:
            yield lease
        finally:
            self._leases.discard(lease)

    def hand_back(self) -> None:
        """Let others take our tasks now, instead of when their leases run out."""
        for lease in self._leases.copy():
            with suppress(LeaseLostError), self._farm.database.transaction() as session:
                tasks.postpone(session, tasks.hold(session, lease.claim)[1])

    def _beat_for_ever(self) -> None:
        while True:
            time.sleep(self._farm.settings.lease_seconds / RENEWALS_PER_LEASE)
            self._exit_if_hung()
            try:
                self._beat()
            except Exception as error:
                logger.warning("Could not renew leases: %s", error)

    def _beat(self) -> None:
        for lease in self._leases.copy():
            with self._farm.database.transaction() as session:
                if not tasks.renew(session, lease.claim, self._farm.settings.lease_seconds):
                    lease.lost.set()
        if self._on_beat:
            self._on_beat()

    def _exit_if_hung(self) -> None:
        """A thread cannot be stopped, and renewing its lease would keep the task for ever."""
        deadline = time.monotonic() - self._farm.settings.task_timeout_seconds
        for lease in self._leases.copy():
            if lease.last_progress < deadline:
                logger.critical(
                    "%s: a task made no progress within STENOFARM_TASK_TIMEOUT_SECONDS. Exiting.",
                    lease.claim.job_id,
                )
                os._exit(EXIT_HUNG)
