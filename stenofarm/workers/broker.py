"""Celery carries messages, and nothing else: no results, retries, schedules or redelivery.

A message names one task row and a token. Postgres leases are the only way that work is recovered.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import redis
from celery import Celery

from stenofarm.catalog import pins_met_by
from stenofarm.models.backlog import Need
from stenofarm.models.dispatch import Message
from stenofarm.models.tables import MODEL_KINDS, TaskKind
from stenofarm.settings import Settings

SOCKET_TIMEOUT_SECONDS = 5
_CARRIED: dict[TaskKind, tuple[TaskKind, ...]] = {
    "transcribe": MODEL_KINDS,
    "reduce": ("reduce", "cleanup"),
}


@dataclass(frozen=True, order=True)
class Queue:
    kind: TaskKind
    model: str = ""
    accelerator: str = ""

    @property
    def name(self) -> str:
        return ".".join(part for part in (self.kind, self.model, self.accelerator) if part)

    @property
    def kinds(self) -> tuple[TaskKind, ...]:
        """The kinds of task that it carries."""
        return _CARRIED.get(self.kind, (self.kind,))

    def takes(self, kind: TaskKind, need: Need) -> bool:
        if kind not in self.kinds:
            return False
        return not self.model or (
            need.model == self.model and need.pin in pins_met_by(self.accelerator)
        )


def task_name(kind: TaskKind) -> str:
    return f"stenofarm.{kind}"


def celery_app(settings: Settings) -> Celery:
    app = Celery("stenofarm")
    app.conf.update(
        # These two outrank any CELERY_BROKER_URL that is meant for another program.
        broker_read_url=settings.require("broker_url"),
        broker_write_url=settings.require("broker_url"),
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            # With it, a task that outlasts the visibility timeout runs twice, and a worker that
            # loses the broker during an acknowledgement crashes.
            "ack_emulation": False,
            "socket_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
        },
        # Together these hold a worker to one message for each slot.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


class Publisher:
    def __init__(self, settings: Settings) -> None:
        self._app = celery_app(settings)
        self._redis = redis.Redis.from_url(
            settings.require("broker_url"),
            socket_timeout=SOCKET_TIMEOUT_SECONDS,
            socket_connect_timeout=SOCKET_TIMEOUT_SECONDS,
        )

    def depths(self, queues: Sequence[Queue]) -> dict[Queue, int]:
        pipeline = self._redis.pipeline(transaction=False)
        for queue in queues:
            pipeline.llen(queue.name)
        return dict(zip(queues, pipeline.execute(), strict=True))

    def publish(self, queue: Queue, message: Message) -> None:
        arguments = (message.task_id, message.token)
        self._app.send_task(
            task_name(message.kind), arguments, queue=queue.name, ignore_result=True
        )
