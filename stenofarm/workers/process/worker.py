"""A worker process: its Celery consumer, how it stops, and the workers that need no model.

SIGTERM drains: running tasks finish. SIGINT requeues them and exits at once. A worker that stops
for any other reason exits non-zero, so that its supervisor starts it again.
"""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Protocol, runtime_checkable

import redis
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from kombu import Connection

from stenofarm.errors import FarmError, first_line
from stenofarm.farm import Farm
from stenofarm.hardware.devices import usable_cores
from stenofarm.models import fleet
from stenofarm.models.database import Session
from stenofarm.models.fleet import worker_id
from stenofarm.models.stages import STAGES, STAGES_BY_WORKER, Stage, TaskKind
from stenofarm.services.outages import unavailable_service
from stenofarm.settings import Settings
from stenofarm.signals import StopRequested, stop_on_signal
from stenofarm.workers.broker import Queue, celery_app, task_name
from stenofarm.workers.process.leases import LeaseKeeper, WorkerRegistration
from stenofarm.workers.process.runner import Handler, TaskRunner

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 2


@runtime_checkable
class NetworkHandler(Protocol):
    """A handler that runs neural networks of its own, as the diarize stage's does."""

    def networks(self, settings: Settings) -> object:
        """Load and check the networks, unless that has already succeeded."""


def run_stage_worker(farm: Farm, name: TaskKind, slots: int | None) -> None:
    """Run the worker of a stage that needs no speech model.

    Each has its own process, so that a decoder crash or a slow receiver disturbs no other stage.
    It imports only its own handlers, so only the prepare worker loads FFmpeg.
    """
    handlers = {kind: resolve_name(STAGES[kind].handler) for kind in STAGES_BY_WORKER[name]}
    serve_stage(farm, name, handlers, slots or _default_slots(STAGES[name]))


def serve_stage(
    farm: Farm, name: TaskKind, handlers: Mapping[TaskKind, Handler], slots: int
) -> None:
    registration = _StageRegistration(farm, name, slots)
    keeper = LeaseKeeper(farm, registration)
    for handler in handlers.values():
        if isinstance(handler, NetworkHandler):
            _load_networks(farm, handler, registration)
    consume(farm, Queue(name), handlers, slots, keeper, lambda: registration.publish(notify=True))
    registration.deregister()


def consume(
    farm: Farm,
    queue: Queue,
    handlers: Mapping[TaskKind, Handler],
    slots: int,
    keeper: LeaseKeeper,
    on_ready: Callable[[], None],
) -> None:
    """Run the queue's tasks in threads, one for each slot, until the worker is stopped."""
    app = celery_app(farm.settings)
    app.set_default()
    runner = TaskRunner(farm, worker_id(), keeper)

    def register(kind: TaskKind, handler: Handler) -> None:
        @app.task(name=task_name(kind))
        def run(task_id: int, token: str) -> None:
            runner.run(handler, task_id, token)

    for kind, handler in handlers.items():
        register(kind, handler)

    def ready_callback(_: object) -> None:
        try:
            on_ready()
        except Exception as error:
            # The next heartbeat writes the same row.
            if not unavailable_service(error):
                raise

    is_draining = threading.Event()

    def drain(*_: object) -> None:
        is_draining.set()
        state.should_stop = 0  # type: ignore[assignment]
        threading.Thread(target=keeper.registration.deregister, daemon=True).start()

    signal.signal(signal.SIGTERM, drain)
    signal.signal(signal.SIGINT, lambda *_: keeper.requeue_and_exit())
    WorkController(
        app=app,
        hostname=worker_id(),
        pool_cls="threads",
        concurrency=slots,
        queues=[queue.name],
        consumer_cls=_Consumer,
        ready_callback=ready_callback,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
    if not is_draining.is_set():
        keeper.fail_and_exit("The worker can take no more tasks. Run: stenofarm doctor.")


def _load_networks(farm: Farm, handler: NetworkHandler, registration: WorkerRegistration) -> None:
    """Load and check a handler's networks before the first task.

    A failure is logged, and the worker takes tasks all the same. Each tries again, so its job
    learns the cause at once, and a repair needs no restart.
    """
    try:
        with stop_on_signal():
            handler.networks(farm.settings)
    except StopRequested:
        registration.deregister()
        sys.exit(0)
    except FarmError as error:
        logger.warning(
            "Until its networks load, this worker's tasks will fail. %s",
            error.message,
            extra={"code": error.code},
        )
    except Exception:
        logger.exception("Could not load the networks")
    else:
        logger.info("The networks are ready")


def _default_slots(stage: Stage) -> int:
    if stage.max_slots_per_core is None:
        return stage.slots
    return min(stage.slots, stage.max_slots_per_core * usable_cores())


class _StageRegistration(WorkerRegistration):
    def __init__(self, farm: Farm, stage: TaskKind, slots: int) -> None:
        super().__init__(farm)
        self._stage, self._slots = stage, slots

    def write_row(self, session: Session) -> None:
        seconds = self._farm.settings.lease_seconds
        fleet.register_stage_worker(session, worker_id(), seconds, self._stage, self._slots)


class _Consumer(Consumer):
    """Waits out a broker's outage, but raises if the broker refuses its commands."""

    def ensure_connected(self, conn: Connection) -> Connection:
        """Reconnect at a fixed interval, since Celery's own backoff grows to 30 s."""

        def log_failure(error: Exception, _: float) -> None:
            logger.warning("Waiting for the broker: %s", first_line(error))

        return conn.ensure_connection(
            log_failure,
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
    if isinstance(error, redis.ResponseError) and not unavailable_service(error):
        raise error
