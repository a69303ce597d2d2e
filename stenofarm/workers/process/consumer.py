"""The Celery worker in this process, and how it stops.

SIGTERM drains: running tasks finish. SIGINT hands them back and exits at once. A worker that
stops for any other reason exits non-zero, so that its supervisor starts it again.
"""

import logging
import signal
import threading
from collections.abc import Callable, Mapping

import redis
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from kombu import Connection

from stenofarm.errors import first_line
from stenofarm.farm import Farm
from stenofarm.models.fleet import worker_id
from stenofarm.models.tables import TaskKind
from stenofarm.services.outages import outage
from stenofarm.workers.broker import Queue, celery_app, task_name
from stenofarm.workers.process.leases import LeaseKeeper
from stenofarm.workers.process.runner import Runner, Stage

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 2


class _Consumer(Consumer):
    """Waits for a broker that is away, and gives up on one that refuses its commands."""

    def ensure_connected(self, conn: Connection) -> Connection:
        """Celery's own waits grow to 30 s."""

        def complain(error: Exception, _: float) -> None:
            logger.warning("Waiting for the broker: %s", first_line(error))

        return conn.ensure_connection(
            complain,
            interval_start=RECONNECT_SECONDS,
            interval_step=0,
            callback=state.maybe_shutdown,
        )

    def on_connection_error_before_connected(self, exc: Exception) -> None:
        _raise_if_refused(exc)
        super().on_connection_error_before_connected(exc)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        _raise_if_refused(exc)
        super().on_connection_error_after_connected(exc)


def _raise_if_refused(error: BaseException) -> None:
    if isinstance(error, redis.ResponseError) and not outage(error):
        raise error


def consume(
    farm: Farm,
    queue: Queue,
    stages: Mapping[TaskKind, Stage],
    slots: int,
    keeper: LeaseKeeper,
    on_ready: Callable[[], None],
) -> None:
    app = celery_app(farm.settings)
    app.set_default()
    runner = Runner(farm, worker_id(), keeper)

    def register(kind: TaskKind, stage: Stage) -> None:
        @app.task(name=task_name(kind))
        def run(task_id: int, token: str) -> None:
            runner.run(stage, task_id, token)

    for kind, stage in stages.items():
        register(kind, stage)

    def announce(_: object) -> None:
        try:
            on_ready()
        except Exception as error:
            # The next heartbeat says the same.
            if not outage(error):
                raise

    is_draining = threading.Event()

    def drain(*_: object) -> None:
        is_draining.set()
        state.should_stop = 0  # type: ignore[assignment]
        threading.Thread(target=keeper.owner.leave, daemon=True).start()

    signal.signal(signal.SIGTERM, drain)
    signal.signal(signal.SIGINT, lambda *_: keeper.hand_back_and_exit())
    WorkController(
        app=app,
        hostname=worker_id(),
        pool_cls="threads",
        concurrency=slots,
        queues=[queue.name],
        consumer_cls=_Consumer,
        ready_callback=announce,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
    if not is_draining.is_set():
        keeper.fail_and_exit("The worker can take no more tasks. Run: stenofarm doctor.")
