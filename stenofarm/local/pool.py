"""The local farm's model workers: some for the default model, and others on demand."""

import logging
import re
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from stenofarm.catalog import Accelerator, pins_met_by
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.hardware.cores import usable_cores
from stenofarm.hardware.detection import detect
from stenofarm.hardware.devices import Hardware
from stenofarm.local import placement
from stenofarm.local.children import Child, stop_all
from stenofarm.local.home import Home
from stenofarm.models import backlog, dispatch, fleet, jobs
from stenofarm.models.backlog import Need
from stenofarm.models.tables import Worker

logger = logging.getLogger(__name__)

# Each holds a model in memory.
MAX_ON_DEMAND = 2
IDLE_SECONDS = 300
MAX_LOAD_DEATHS = 3
JOBS_FAILED_AT_ONCE = 100


class Post(NamedTuple):
    """What a worker serves, and on what."""

    model: str
    accelerator: Accelerator


class WorkerPool:
    def __init__(self, farm: Farm, home: Home, hardware: Hardware, env: Mapping[str, str]) -> None:
        self._farm = farm
        self._home = home
        self._hardware = hardware
        self._env = {**env, **fleet.SUPERVISED_ENV}
        self._standing: list[Child] = []
        self._on_demand: dict[Post, Child] = {}
        self._last_busy: dict[Post, float] = {}
        self._load_deaths: Counter[Post] = Counter()

    @property
    def children(self) -> list[Child]:
        return [*self._standing, *self._on_demand.values()]

    def start(self, model: str, count: int) -> None:
        """`count` workers share a CPU. GPUs get as many as their topology says, unless it is 0."""
        hardware = self._hardware
        self._default = Post(model, hardware.accelerator)
        places, share = placement.places(hardware, self._farm.settings) if count else [], []
        if hardware.accelerator == "cpu" and count > 1:
            places, share = places * count, [f"--threads={max(usable_cores() // count, 1)}"]
        for number, place in enumerate(places, 1):
            self._standing.append(self._spawn(f"worker-{number}", model, hardware, place, *share))

    def still_starting(self) -> str | None:
        """Say what the standing workers are doing, until all are ready. Raise if one cannot be."""
        for child in self._standing:
            running, row = child.running, self._row(child)
            if not running:
                raise _refusal(row) or child.failure()
            if row is None or row.state != "ready":
                detail = row.detail if row and row.state == "loading" else None
                return detail or f"loading {self._default.model}"
        return None

    def tend(self) -> None:
        if not self._standing:
            return
        for post, child in list(self._on_demand.items()):
            if not child.running:
                self._bury(post, child)
        for child in self._standing:
            if not child.running:
                self._forget(child)
            child.keep_running()
        self._follow_demand()

    def _bury(self, post: Post, child: Child) -> None:
        """Demand starts another worker, unless the model's jobs have to fail."""
        row = self._row(child)
        refusal = _refusal(row)
        self._forget(child)
        self._load_deaths[post] = 0 if row and row.state == "ready" else self._load_deaths[post] + 1
        if refusal is None and self._load_deaths[post] >= MAX_LOAD_DEATHS:
            message = (
                f"Workers died {MAX_LOAD_DEATHS} times while loading {post.model}. The machine "
                "may have too little memory for it: choose a smaller model, or see the farm's logs."
            )
            refusal = PermanentError("model_unavailable", message)
        if refusal:
            self._fail_jobs(post, refusal)
            del self._load_deaths[post]
        del self._on_demand[post]

    def _forget(self, child: Child) -> None:
        with self._farm.database.transaction() as session:
            fleet.leave(session, fleet.worker_id(child.process.pid))

    def _follow_demand(self) -> None:
        with self._farm.database.transaction() as session:
            needs, workers = dispatch.open_needs(session), fleet.alive(session)
        posts = {need: post for need in needs if (post := self._post_for(need))}
        unserved = {post for need, post in posts.items() if not fleet.serving(workers, *need)}
        wanted, busy = sorted(unserved - {self._default, *self._on_demand}), set(posts.values())
        now = time.monotonic()
        self._last_busy = {
            post: now if post in busy else self._last_busy.get(post, now)
            for post in self._on_demand
        }
        for post, last_busy in self._last_busy.items():
            crowded = len(self._on_demand) + len(wanted) > MAX_ON_DEMAND
            if post not in busy and (crowded or now - last_busy > IDLE_SECONDS):
                logger.info("Stopping the idle worker for %s on %s", *post)
                stop_all([self._on_demand.pop(post)])
        for post in wanted[: MAX_ON_DEMAND - len(self._on_demand)]:
            # Each plans from free memory, and vLLM counts what another takes meanwhile as its own.
            if post.accelerator != "cpu" and self._is_loading_on(post.accelerator):
                continue
            logger.info("Starting a worker for %s on %s", *post)
            name = "worker-" + re.sub(r"[^\w-]+", "_", "-".join(post), flags=re.ASCII)[-60:]
            # Free memory has changed since the farm started.
            hardware = detect(post.accelerator)
            place = placement.roomiest(hardware, self._farm.settings)
            self._on_demand[post] = self._spawn(name, post.model, hardware, place)

    def _is_loading_on(self, accelerator: Accelerator) -> bool:
        posted = [*self._on_demand.items(), *((self._default, child) for child in self._standing)]
        ours = [child for post, child in posted if post.accelerator == accelerator]
        rows = [self._row(child) for child in ours if child.running]
        return any(row is None or row.state == "loading" for row in rows)

    def _post_for(self, need: Need) -> Post | None:
        """Give None for a need that only another machine can meet."""
        ours: tuple[Accelerator, ...] = (self._hardware.accelerator, "cpu")
        return next((Post(need.model, a) for a in ours if need.pin in pins_met_by(a)), None)

    def _spawn(
        self, name: str, model: str, hardware: Hardware, place: placement.Place, *options: str
    ) -> Child:
        worker = placement.worker(model, hardware, place, *options, env=self._env)
        return replace(worker, name=name, log=self._home.log(name)).start()

    def _row(self, child: Child) -> Worker | None:
        with self._farm.database.transaction() as session:
            return fleet.find(session, fleet.worker_id(child.process.pid))

    def _fail_jobs(self, post: Post, refusal: PermanentError) -> None:
        with self._farm.database.transaction() as session:
            needs, workers = backlog.needs(session), fleet.alive(session)
        for need in needs:
            while self._post_for(need) == post and not fleet.serving(workers, *need):
                with self._farm.database.transaction() as session:
                    waiting = backlog.lock_jobs(session, need, 0, JOBS_FAILED_AT_ONCE)
                    for job in waiting:
                        jobs.fail(session, job, refusal)
                if not waiting:
                    break


def _refusal(row: Worker | None) -> PermanentError | None:
    if row is None or row.state != "refused":
        return None
    return PermanentError(row.error_code or "model_unavailable", row.detail or "")
