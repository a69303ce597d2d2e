"""The Celery broker, which only carries messages: no results, retries, schedules or redelivery.

A message has a task's id and fencing token. Leases in Postgres are the only way that work is
recovered.
"""

import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import redis
from celery import Celery

from stenofarm.errors import FarmError
from stenofarm.hardware.devices import pins_met_by
from stenofarm.models.stages import STAGES_BY_WORKER, TaskKind
from stenofarm.models.task_queue import Requirement, TaskMessage
from stenofarm.services import live_protocol
from stenofarm.settings import Settings

SOCKET_TIMEOUT_SECONDS = 5
_CLUSTER_REPLIES = (
    redis.exceptions.ClusterCrossSlotError,
    redis.exceptions.ClusterDownError,
    redis.exceptions.MovedError,
)


@dataclass(frozen=True, order=True)
class Queue:
    """A Celery queue: of one stage, or of one model on one kind of accelerator."""

    kind: TaskKind
    model: str = ""
    accelerator: str = ""

    @property
    def name(self) -> str:
        return ".".join(part for part in (self.kind, self.model, self.accelerator) if part)

    @property
    def kinds(self) -> tuple[TaskKind, ...]:
        """The kinds of task that it carries. A newer release's stage is taken to have its own."""
        return STAGES_BY_WORKER.get(self.kind, (self.kind,))

    def accepts(self, kind: TaskKind, requirement: Requirement) -> bool:
        if kind not in self.kinds:
            return False
        return not self.model or (
            requirement.model == self.model and requirement.pin in pins_met_by(self.accelerator)
        )


def task_name(kind: TaskKind) -> str:
    return f"stenofarm.{kind}"


def celery_app(settings: Settings) -> Celery:
    app, url = Celery("stenofarm"), settings.require("broker_url")
    app.conf.update(
        # These two outrank any CELERY_BROKER_URL that is meant for another program.
        broker_read_url=url,
        broker_write_url=url,
        # Celery checks no certificate unless it is told to. The URL's own parameters outrank this.
        broker_use_ssl=url.startswith("rediss:") and {"ssl_cert_reqs": ssl.CERT_REQUIRED},
        broker_connection_retry_on_startup=True,
        # A demoted server ends a blocked read with an error reply, and refuses the next.
        broker_channel_error_retry=True,
        broker_transport_options={
            # With it, a task that outlasts the visibility timeout runs twice, and a worker that
            # loses the broker during an acknowledgement crashes.
            "ack_emulation": False,
            "socket_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
            # A read from a server that has vanished is given up after one or two of these.
            "health_check_interval": SOCKET_TIMEOUT_SECONDS,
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
    """The dispatcher's connection to the broker."""

    def __init__(self, settings: Settings) -> None:
        self._app = celery_app(settings)
        self._connection = self._app.connection_for_write()
        self._redis = redis.Redis.from_url(
            settings.require("broker_url"), **live_protocol.REDIS_OPTIONS
        )

    def disconnect(self) -> None:
        """Drop the connections, so that the next call finds the new primary after a failover."""
        self._redis.connection_pool.disconnect()
        stale, self._connection = self._connection, self._app.connection_for_write()
        with suppress(Exception):
            stale.collect()

    def probe(self) -> None:
        """Write, list and delete a message, with the commands that tasks and live streams need."""
        # The braces put these in different slots of a cluster, as a worker's queues are.
        first, second = (f"doctor.{{{slot}}}.{uuid4().hex}" for slot in "ab")
        try:
            pipeline: Any = self._redis.pipeline(transaction=False)
            pipeline.exists(first, second).rpush(first, "probe").expire(first, 60)
            pipeline.blmove(first, first, 1).lrange(first, 0, -1).delete(first)
            listed = pipeline.execute()[-2]
        except redis.ResponseError as error:
            if isinstance(error, _CLUSTER_REPLIES) or "cluster mode" in str(error):
                message = "The broker is in cluster mode, which is not supported. Turn that off."
            elif "unknown command" in str(error):
                message = "Live streams need BLMOVE. Use Valkey, or Redis 6.2 or newer."
            else:
                raise
            raise FarmError("bad_setting", message) from error
        if listed != [b"probe"]:
            raise FarmError("bad_setting", "The broker did not keep what was written to it.")
        self._connection.ensure_connection(max_retries=0)

    def depths(self, queues: Sequence[Queue]) -> dict[Queue, int]:
        pipeline = self._redis.pipeline(transaction=False)
        for queue in queues:
            pipeline.llen(queue.name)
        return dict(zip(queues, pipeline.execute(), strict=True))

    def publish(self, queue: Queue, message: TaskMessage) -> None:
        arguments = (message.task_id, message.token)
        self._app.send_task(
            task_name(message.kind),
            arguments,
            queue=queue.name,
            ignore_result=True,
            connection=self._connection,
        )
