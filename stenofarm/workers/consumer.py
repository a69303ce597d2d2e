"""The Celery worker in this process, and how it stops.

SIGTERM drains: running tasks finish. SIGINT hands them back and exits at once.
"""

import signal
import threading
from collections.abc import Callable, Mapping

from celery.worker import WorkController, state

from stenofarm.farm import Farm
from stenofarm.models.fleet import worker_id
from stenofarm.models.tables import TaskKind
from stenofarm.workers.broker import Queue, celery_app, task_name
from stenofarm.workers.leases import LeaseKeeper
from stenofarm.workers.runner import Runner, Stage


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

    def drain(*_: object) -> None:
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
        ready_callback=lambda _: on_ready(),
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
