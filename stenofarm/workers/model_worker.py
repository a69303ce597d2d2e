"""A worker that loads one model and transcribes with it."""

import logging
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial

from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import fleet
from stenofarm.models.fleet import worker_id
from stenofarm.schemas import WorkerState
from stenofarm.speech.recogniser import Recogniser
from stenofarm.workers.broker import Queue
from stenofarm.workers.consumer import consume
from stenofarm.workers.leases import LeaseKeeper
from stenofarm.workers.transcribe import transcribe

logger = logging.getLogger(__name__)

# While one task fetches audio or times words, the other keeps the engine busy.
CPU_SLOTS = 2
MEGABYTE = 10**6

Loader = Callable[[Callable[[int, int], None]], Recogniser]


class Membership:
    """This worker's row in the fleet."""

    def __init__(self, farm: Farm, queue: Queue) -> None:
        self._farm = farm
        self._lock = threading.RLock()
        self._left = False
        self._facts: dict[str, object] = {"model": queue.model, "accelerator": queue.accelerator}

    def become(self, state: WorkerState, detail: str | None, error_code: str | None = None) -> None:
        self._facts.update(state=state, detail=detail, error_code=error_code)
        self.report()
        with self._farm.database.transaction() as session:
            fleet.announce(session)

    def note_download(self, done: int, total: int) -> None:
        """The next heartbeat carries it."""
        if self._facts["state"] != "loading":
            return
        self._facts["detail"] = (
            f"downloading {self._facts['model']}, {done // MEGABYTE} of {total // MEGABYTE} MB"
            if done < total
            else f"loading {self._facts['model']}"
        )

    def report(self) -> None:
        with self._lock, self._farm.database.transaction() as session:
            if not self._left:
                fleet.report(session, worker_id(), self._farm.settings.lease_seconds, **self._facts)

    def leave(self) -> None:
        with self._lock, self._farm.database.transaction() as session:
            self._left = True
            fleet.leave(session, worker_id())


def run_model_worker(farm: Farm, queue: Queue, load: Loader, slots: int | None) -> None:
    membership = Membership(farm, queue)
    membership.become("loading", f"loading {queue.model}")
    keeper = LeaseKeeper(farm, membership.report)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        recogniser = load(membership.note_download)
    except (SystemExit, KeyboardInterrupt):
        membership.leave()
        raise
    except PermanentError as error:
        membership.become("refused", error.message, error.code)
        raise

    def on_ready() -> None:
        membership.become("ready", None)
        logger.info("Serving %s on %s", queue.model, queue.accelerator)

    stages = {queue: partial(transcribe, recogniser)}
    consume(farm, stages, slots or CPU_SLOTS, keeper, on_ready, membership.leave)
    membership.leave()
