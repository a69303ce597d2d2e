"""The workers that are alive, and the model that the farm serves by default."""

import hmac
import os
import secrets
import socket
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.catalog.models import CPU_DEFAULT_MODEL
from stenofarm.hardware.devices import Accelerator, pins_met_by
from stenofarm.models.database import TASKS_CHANNEL, from_now, notify
from stenofarm.models.tables import FarmSetting, Pool, StageWorker, Stream, TaskKind, Worker
from stenofarm.models.task_queue import Need

FORGET_DEAD_AFTER_SECONDS = 3600

# Containers may share a hostname and a PID, so an id has a random part as well. A supervisor hands
# its own on to the workers that it starts, and so knows their ids.
_NONCE_VARIABLE = "_STENOFARM_WORKER_NONCE"
_NONCE = os.environ.get(_NONCE_VARIABLE) or secrets.token_hex(4)
SUPERVISED_ENV = {_NONCE_VARIABLE: _NONCE}

_ALIVE = select(Worker).where(Worker.expires_at > func.now(), Worker.state != "refused")
_ALIVE_IN_STAGES = select(StageWorker).where(StageWorker.expires_at > func.now())


class Post(NamedTuple):
    """What a worker serves, and on what."""

    model: str
    accelerator: Accelerator


def post_for(need: Need, accelerator: Accelerator) -> Post | None:
    """Give the worker that would meet the need on a machine of this kind, if any would."""
    kinds: tuple[Accelerator, ...] = (accelerator, "cpu")
    return next((Post(need.model, kind) for kind in kinds if need.pin in pins_met_by(kind)), None)


def worker_id(pid: int | None = None) -> str:
    """Give `HOST:NONCE:PID` for this process, or for a child that has `SUPERVISED_ENV`."""
    return f"{socket.gethostname()}:{_NONCE}:{pid or os.getpid()}"


def default_model(session: Session) -> str:
    setting = session.get(FarmSetting, "default_model")
    return setting.value if setting else CPU_DEFAULT_MODEL


def set_default_model(session: Session, model: str) -> None:
    session.merge(FarmSetting(name="default_model", value=model))


def opaque_label(session: Session, model: str) -> str:
    """Give a stable stand-in for a model's name. It is keyed, so a guess cannot be confirmed."""
    secret = session.get_one(FarmSetting, "label_secret").value
    return "private-" + hmac.new(secret.encode(), model.encode(), "sha256").hexdigest()[:12]


def report(session: Session, worker_id: str, lease_seconds: float, **facts: object) -> None:
    values = {**facts, "seen_at": func.now(), "expires_at": from_now(lease_seconds)}
    fresh = insert(Worker).values(id=worker_id, **values)
    session.execute(fresh.on_conflict_do_update(index_elements=[Worker.id], set_=values))


def report_stage(
    session: Session, worker_id: str, lease_seconds: float, stage: TaskKind, slots: int
) -> None:
    values = {"stage": stage, "slots": slots, "expires_at": from_now(lease_seconds)}
    fresh = insert(StageWorker).values(id=worker_id, **values)
    session.execute(fresh.on_conflict_do_update(index_elements=[StageWorker.id], set_=values))


def report_pool(session: Session, standing: Post, lease_seconds: float) -> None:
    values = {**standing._asdict(), "expires_at": from_now(lease_seconds)}
    fresh = insert(Pool).values(id=worker_id(), **values)
    session.execute(fresh.on_conflict_do_update(index_elements=[Pool.id], set_=values))


def starts_on_demand(session: Session, need: Need) -> bool:
    """Say if a pool will start a worker for the need, once it has a place for one."""
    return any(
        post_for(need, pool.accelerator) not in (None, Post(pool.model, pool.accelerator))
        for pool in session.scalars(select(Pool).where(Pool.expires_at > func.now()))
    )


def announce(session: Session) -> None:
    """Tell dispatchers that the fleet has changed."""
    notify(session, TASKS_CHANNEL)


def leave(session: Session, worker_id: str) -> None:
    for table in (Worker, StageWorker):
        session.execute(delete(table).where(table.id == worker_id))


def find(session: Session, worker_id: str) -> Worker | None:
    return session.get(Worker, worker_id)


def alive(session: Session) -> list[Worker]:
    return sorted(session.scalars(_ALIVE), key=lambda worker: (worker.model, worker.id))


def alive_in_stages(session: Session) -> list[StageWorker]:
    return list(session.scalars(_ALIVE_IN_STAGES))


def serving(workers: Iterable[Worker], model: str, pin: str) -> list[Worker]:
    return [w for w in workers if w.model == model and pin in pins_met_by(w.accelerator)]


def served_models(session: Session, pin: str) -> dict[str, Capabilities]:
    """Return the models that are loaded on workers which a job with this pin may use."""
    return {
        worker.model: msgspec.convert(worker.capabilities, Capabilities)
        for worker in alive(session)
        if worker.capabilities and pin in pins_met_by(worker.accelerator)
    }


def forget_dead(session: Session) -> None:
    long_ago = from_now(-FORGET_DEAD_AFTER_SECONDS)
    for table in (Worker, StageWorker, Pool, Stream):
        session.execute(delete(table).where(table.expires_at < long_ago))
