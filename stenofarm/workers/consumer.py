"""The Celery worker in this process, and how it stops.

SIGTERM drains: running tasks finish. SIGINT hands them back and exits at once.
"""

import os
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from celery.worker import WorkController, state

from stenofarm.farm import Farm
from stenofarm.models.fleet import worker_id
from stenofarm.workers.broker import Queue, celery_app, task_name
from stenofarm.workers.leases import LeaseKeeper
from stenofarm.workers.runner import Runner, Stage

HAND_BACK_SECONDS = 3


def consume(
    farm: Farm,
    stages: Mapping[Queue, Stage],
    slots: int,
    keeper: LeaseKeeper,
    on_ready: Callable[[], None] = lambda: None,
    on_leaving: Callable[[], None] = lambda: None,
) -> None:
    app = celery_app(farm.settings)
    app.set_default()
    runner = Runner(farm, worker_id(), keeper)

    def register(queue: Queue, stage: Stage) -> None:
        @app.task(name=task_name(queue.kind))
        def run(task_id: int, token: str) -> None:
            runner.run(stage, task_id, token)

    for queue, stage in stages.items():
        register(queue, stage)

    def drain(*_: object) -> None:
        state.should_stop = 0  # type: ignore[assignment]
        threading.Thread(target=on_leaving, daemon=True).start()

    def leave_at_once(*_: object) -> None:
        threading.Timer(HAND_BACK_SECONDS, os._exit, [0]).start()
        with suppress(Exception):
            on_leaving()
            keeper.hand_back()
        os._exit(0)

    signal.signal(signal.SIGTERM, drain)
    signal.signal(signal.SIGINT, leave_at_once)
    WorkController(
        app=app,
        hostname=worker_id(),
        pool_cls="threads",
        concurrency=slots,
        queues=[queue.name for queue in stages],
        ready_callback=lambda _: on_ready(),
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
