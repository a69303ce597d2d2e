"""A worker's hold on the tasks that it runs, and how it lets go of them when it has to end."""

import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, TypeVar

from stenofarm.errors import EngineLostError
from stenofarm.farm import Farm
from stenofarm.models import failures, fleet, tasks
from stenofarm.models.database import Session
from stenofarm.models.tasks import Claim, LeaseLostError

logger = logging.getLogger(__name__)

T = TypeVar("T")

RENEWALS_PER_LEASE = 5
EXIT_BROKEN = 70
# Whatever is left undone by then, the leases' expiry sees to.
EXIT_SECONDS = 5


class Lease:
    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.lost = threading.Event()
        self.last_progress = time.monotonic()

    def check(self) -> None:
        """Stop the task if it is no longer ours."""
        if self.lost.is_set():
            raise LeaseLostError

    def progress(self) -> None:
        """Note that the task is getting on, and check it."""
        self.last_progress = time.monotonic()
        self.check()

    def following(self, steps: Iterable[T]) -> Iterator[T]:
        """Each step is progress."""
        for step in steps:
            yield step
            self.progress()


class Owner:
    """A worker's row in the fleet. The dispatcher sends it tasks while that is fresh."""

    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._lock = threading.RLock()
        self.has_left = False

    def write_row(self, session: Session) -> None:
        raise NotImplementedError

    def check_health(self) -> None:
        """Raise `EngineLostError` if it can do no more."""

    def report(self, is_news: bool = False) -> None:
        """Tell the farm that it is alive."""
        with self._lock, self._farm.database.transaction() as session:
            if not self.has_left:
                self.write_row(session)
            if is_news:
                fleet.announce(session)

    def leave(self) -> None:
        """Tell the farm to send it no more."""
        with self._lock, self._farm.database.transaction() as session:
            self.has_left = True
            fleet.leave(session, fleet.worker_id())

    def close(self) -> None:
        """End the processes that it started."""


class LeaseKeeper:
    """Renews this process's leases from one thread."""

    def __init__(self, farm: Farm, owner: Owner) -> None:
        self.owner = owner
        self.is_exiting = False
        self._farm = farm
        self._leases: set[Lease] = set()
        self._exit_lock = threading.RLock()
        threading.Thread(target=self._beat_for_ever, name="heartbeat", daemon=True).start()

    @contextmanager
    def keeping(self, claim: Claim) -> Iterator[Lease]:
        lease = Lease(claim)
        self._leases.add(lease)
        try:
            yield lease
        finally:
            self._leases.discard(lease)

    def hand_back_and_exit(self) -> NoReturn:
        self._exit(0, None)

    def fail_and_exit(self, cause: str) -> NoReturn:
        """Any of our tasks may have been the cause, so each loses an attempt."""
        if not self.is_exiting:
            logger.critical("%s Exiting.", cause)
        self._exit(EXIT_BROKEN, cause)

    def _exit(self, status: int, cause: str | None) -> NoReturn:
        """Let others take our tasks now, instead of when their leases run out."""
        self.is_exiting = True
        with self._exit_lock:
            threading.Timer(EXIT_SECONDS, os._exit, [status]).start()
            with suppress(Exception):
                self.owner.leave()
                for lease in self._leases.copy():
                    self._let_go(lease.claim, cause)
            with suppress(Exception):
                self.owner.close()
            os._exit(status)

    def _let_go(self, claim: Claim, cause: str | None) -> None:
        with suppress(LeaseLostError), self._farm.database.transaction() as session:
            job, task = tasks.hold(session, claim)
            if cause:
                failures.record_death(session, job, task, cause)
            else:
                tasks.postpone(session, task)

    def _beat_for_ever(self) -> None:
        while True:
            time.sleep(self._farm.settings.lease_seconds / RENEWALS_PER_LEASE)
            self._exit_if_hung()
            try:
                self.owner.check_health()
                self._beat()
            except EngineLostError as error:
                self.fail_and_exit(str(error))
            except Exception as error:
                logger.warning("Could not renew leases (%s)", type(error).__name__)

    def _beat(self) -> None:
        if leases := self._leases.copy():
            claims, seconds = [lease.claim for lease in leases], self._farm.settings.lease_seconds
            with self._farm.database.transaction() as session:
                kept = tasks.renew(session, claims, seconds)
            for lease in leases:
                if lease.claim.token not in kept:
                    lease.lost.set()
        self.owner.report()

    def _exit_if_hung(self) -> None:
        """A thread cannot be stopped, and renewing its lease would keep the task for ever."""
        deadline = time.monotonic() - self._farm.settings.task_timeout_seconds
        if any(lease.last_progress < deadline for lease in self._leases.copy()):
            self.fail_and_exit("A task made no progress within STENOFARM_TASK_TIMEOUT_SECONDS.")
