"""The local farm's model workers: some for the default model, and others on demand."""

import logging
import os
import re
import time
from collections import Counter
from collections.abc import Mapping

from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.local.children import Child, stenofarm_command, stop_all
from stenofarm.local.home import Home
from stenofarm.models import dispatch, fleet, jobs
from stenofarm.models.tables import Worker

logger = logging.getLogger(__name__)

# Each holds a model in memory.
MAX_ON_DEMAND = 2
IDLE_SECONDS = 300
MAX_LOAD_DEATHS = 3
JOBS_FAILED_AT_ONCE = 100


class WorkerPool:
    def __init__(self, farm: Farm, home: Home, env: Mapping[str, str]) -> None:
        self._farm = farm
        self._home = home
        self._env = env
        self._standing: list[Child] = []
        self._on_demand: dict[str, Child] = {}
        self._last_busy: dict[str, float] = {}
        self._load_deaths: Counter[str] = Counter()

    @property
    def children(self) -> list[Child]:
        return [*self._standing, *self._on_demand.values()]

    def start(self, model: str, count: int) -> None:
        self._default_model = model
        share = ["--threads", str(max(_cores() // count, 1))] if count > 1 else []
        for number in range(1, count + 1):
            self._standing.append(self._spawn(f"worker-{number}", model, *share))

    def still_starting(self) -> str | None:
        """Say what the standing workers are doing, until all are ready. Raise if one cannot be."""
        for child in self._standing:
            running, row = child.running, self._row(child)
            if not running:
                raise _refusal(row) or child.failure()
            if row is None or row.state != "ready":
                detail = row.detail if row and row.state == "loading" else None
                return detail or f"loading {self._default_model}"
        return None

    def tend(self) -> None:
        if not self._standing:
            return
        for model, child in list(self._on_demand.items()):
            if not child.running:
                self._bury(model, child)
        for child in self._standing:
            if not child.running:
                self._forget(child)
            child.keep_running()
        self._follow_demand()

    def _bury(self, model: str, child: Child) -> None:
        """Demand starts another worker, unless the model's jobs have to fail."""
        row = self._row(child)
        refusal = _refusal(row)
        self._load_deaths[model] = (
            0 if row and row.state == "ready" else self._load_deaths[model] + 1
        )
        if refusal is None and self._load_deaths[model] >= MAX_LOAD_DEATHS:
            message = (
                f"Workers died {MAX_LOAD_DEATHS} times while loading {model}. The machine may have "
                "too little memory for it: choose a smaller model, or see the farm's logs."
            )
            refusal = PermanentError("model_unavailable", message)
        if refusal:
            self._fail_jobs(model, refusal)
            del self._load_deaths[model]
        self._forget(child)
        del self._on_demand[model]

    def _forget(self, child: Child) -> None:
        with self._farm.database.transaction() as session:
            fleet.leave(session, fleet.worker_id(child.process.pid))

    def _follow_demand(self) -> None:
        with self._farm.database.transaction() as session:
            busy = dispatch.busy_models(session)
            served = {worker.model for worker in fleet.alive(session)}
        wanted = sorted(busy - served - {self._default_model, *self._on_demand})
        now = time.monotonic()
        self._last_busy = {
            model: now if model in busy else self._last_busy.get(model, now)
            for model in self._on_demand
        }
        for model, last_busy in self._last_busy.items():
            crowded = len(self._on_demand) + len(wanted) > MAX_ON_DEMAND
            if model not in busy and (crowded or now - last_busy > IDLE_SECONDS):
                logger.info("Stopping the idle worker for %s", model)
                stop_all([self._on_demand.pop(model)])
        for model in wanted[: MAX_ON_DEMAND - len(self._on_demand)]:
            logger.info("Starting a worker for %s", model)
            name = "worker-" + re.sub(r"[^\w-]+", "_", model, flags=re.ASCII)[-60:]
            self._on_demand[model] = self._spawn(name, model)

    def _spawn(self, name: str, model: str, *options: str) -> Child:
        command = stenofarm_command("worker", f"--model={model}", *options)
        return Child(name, command, self._home.log(name), self._env).start()

    def _row(self, child: Child) -> Worker | None:
        with self._farm.database.transaction() as session:
            return fleet.find(session, fleet.worker_id(child.process.pid))

    def _fail_jobs(self, model: str, refusal: PermanentError) -> None:
        while True:
            with self._farm.database.transaction() as session:
                waiting = dispatch.lock_waiting_jobs(session, model, 0, JOBS_FAILED_AT_ONCE)
                for job in waiting:
                    jobs.fail(session, job, refusal)
            if not waiting:
                return


def _refusal(row: Worker | None) -> PermanentError | None:
    if row is None or row.state != "refused":
        return None
    return PermanentError(row.error_code or "model_unavailable", row.detail or "")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
