"""The local farm's model workers: some for the default model, and others on demand."""

import logging
import re
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.hardware.cores import usable_cores
from stenofarm.hardware.detection import detect
from stenofarm.hardware.devices import Accelerator, Hardware
from stenofarm.local import placement
from stenofarm.local.children import STOP_SECONDS, Child, stop_all
from stenofarm.local.home import Home
from stenofarm.local.turns import Turns
from stenofarm.models import fleet, jobs, task_queue
from stenofarm.models import streams as live
from stenofarm.models.database import Session
from stenofarm.models.fleet import Post
from stenofarm.models.tables import Worker
from stenofarm.models.task_queue import Need
from stenofarm.models.views import CANNOT_LOAD
from stenofarm.services.paths import cache_dir
from stenofarm.settings import DEFAULT_TENANT, variable

logger = logging.getLogger(__name__)

# Each holds a model in memory.
MAX_ON_DEMAND = 2
KEPT_LOGS, KEPT_CACHES = 10, 4
ANNOUNCE_SECONDS, LEASE_SECONDS = 1, 60
MAX_LOAD_DEATHS = 3
JOBS_FAILED_AT_ONCE = 100


class WorkerPool:
    def __init__(self, farm: Farm, home: Home, hardware: Hardware, env: Mapping[str, str]) -> None:
        self._farm = farm
        self._home = home
        self._hardware = hardware
        self._env = {**env, **fleet.SUPERVISED_ENV}
        self._standing: list[Child] = []
        self._on_demand: dict[Post, Child] = {}
        # When each worker that has to exit was last seen with a task.
        self._draining: dict[Post, float] = {}
        self._turns = Turns()
        self._caches = cache_dir(farm.settings) / "on-demand"
        self._next_announcement = 0.0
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
        self._announce()

    def still_starting(self) -> str | None:
        """Say what the standing workers are doing, until all are ready. Raise if one cannot be."""
        self._announce()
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
        self._announce()
        for post, child in list(self._on_demand.items()):
            if child.running:
                # This also rotates its log.
                child.keep_running()
            elif post in self._draining:
                self._forget(child)
                del self._draining[post], self._on_demand[post]
            else:
                self._bury(post, child)
        for child in self._standing:
            if not child.running:
                self._forget(child)
            child.keep_running()
        if self._draining:
            self._stop_lingering()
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
            refusal = FarmError("model_unavailable", message)
        if refusal:
            logger.warning("Cannot serve %s on %s. %s", *post, refusal.message)
            self._fail_jobs(post, refusal)
            del self._load_deaths[post]
        del self._on_demand[post]

    def _forget(self, child: Child) -> None:
        with self._farm.database.transaction() as session:
            fleet.leave(session, _id_of(child))

    def _announce(self) -> None:
        """Tell dispatchers that a job which waits for a place here is not without a worker."""
        if self._standing and time.monotonic() >= self._next_announcement:
            with self._farm.database.transaction() as session:
                fleet.report_pool(session, self._default, LEASE_SECONDS)
            self._next_announcement = time.monotonic() + ANNOUNCE_SECONDS

    def _follow_demand(self) -> None:
        with self._farm.database.transaction() as session:
            workers, streams = fleet.alive(session), live.running(session)
            demand = self._demand(session, workers)
        # A stream starts no worker, but keeps one.
        streaming = {(p, s.tenant) for s in streams for p in self._on_demand if p.model == s.model}
        for post, tenant in streaming:
            demand.setdefault(post, set()).add(tenant)
        ready = {worker.id for worker in workers if worker.state == "ready"}
        placed = {post: _id_of(child) in ready for post, child in self._on_demand.items()}
        self._turns.observe(time.monotonic(), placed, demand)
        for post in self._turns.unused():
            self._drain(post)
        if (wanted := self._turns.next_in_line()) is None:
            return
        if len(self._on_demand) < MAX_ON_DEMAND:
            self._start_on_demand(wanted)
        elif not self._draining and (other := self._turns.giving_way_to(wanted, dict(streaming))):
            self._drain(other)

    def _demand(self, session: Session, workers: Sequence[Worker]) -> dict[Post, set[str]]:
        demand: defaultdict[Post, set[str]] = defaultdict(set)
        for need, tenant in task_queue.open_demand(session):
            post = self._post_for(need)
            is_ours = post in self._on_demand or not fleet.serving(workers, *need)
            if post and post != self._default and is_ours:
                demand[post].add(tenant)
        return dict(demand)

    def _drain(self, post: Post) -> None:
        """Have a worker finish its running tasks and exit. It keeps its place until then."""
        if post not in self._draining:
            logger.info("Stopping the worker for %s on %s", *post)
            self._on_demand[post].process.terminate()
            self._draining[post] = time.monotonic()

    def _stop_lingering(self) -> None:
        """A worker that has no task left and still does not exit must not keep its place."""
        with self._farm.database.transaction() as session:
            busy = {task.worker for task in task_queue.under_way(session)}
        for post, last_busy in self._draining.items():
            if _id_of(self._on_demand[post]) in busy:
                self._draining[post] = time.monotonic()
            elif time.monotonic() - last_busy > STOP_SECONDS:
                stop_all([self._on_demand[post]])

    def _start_on_demand(self, post: Post) -> None:
        # Each plans from free memory, and vLLM counts what another takes meanwhile as its own.
        if post.accelerator != "cpu" and self._is_loading_on(post.accelerator):
            return
        logger.info("Starting a worker for %s on %s", *post)
        name = _name_of(post)
        # Free memory has changed since the farm started.
        hardware = detect(post.accelerator)
        place = placement.roomiest(hardware, self._farm.settings)
        cache = {variable("cache_dir"): str(self._caches / name)}
        self._on_demand[post] = self._spawn(name, post.model, hardware, place, env=cache)
        self._remove_old_files(name)

    def _remove_old_files(self, newest: str) -> None:
        """Keep the logs and the quantised weights of only the last few on-demand workers."""
        in_use = {child.name for child in self._on_demand.values()}
        with suppress(OSError):
            logs = self._home.log(newest).parent.glob("worker-*-*.log")
            for log in _least_recent(logs, in_use, KEPT_LOGS):
                log.with_suffix(".old").unlink(missing_ok=True)
                log.unlink()
        # A worker does without a cache that cannot be written.
        with suppress(OSError):
            (self._caches / newest).mkdir(parents=True, exist_ok=True)
            (self._caches / newest).touch()
            for cache in _least_recent(self._caches.iterdir(), in_use, KEPT_CACHES):
                shutil.rmtree(cache)

    def _is_loading_on(self, accelerator: Accelerator) -> bool:
        posted = [*self._on_demand.items(), *((self._default, child) for child in self._standing)]
        ours = [child for post, child in posted if post.accelerator == accelerator]
        rows = [self._row(child) for child in ours if child.running]
        return any(row is None or row.state == "loading" for row in rows)

    def _post_for(self, need: Need) -> Post | None:
        """Give None for a need that only another machine can meet."""
        return fleet.post_for(need, self._hardware.accelerator)

    def _spawn(
        self,
        name: str,
        model: str,
        hardware: Hardware,
        place: placement.Place,
        *options: str,
        env: Mapping[str, str] | None = None,
    ) -> Child:
        worker = placement.worker(
            model, hardware, place, *options, env={**self._env, **(env or {})}
        )
        return replace(worker, name=name, log=self._home.log(name)).start()

    def _row(self, child: Child) -> Worker | None:
        with self._farm.database.transaction() as session:
            return fleet.find(session, _id_of(child))

    def _fail_jobs(self, post: Post, refusal: FarmError) -> None:
        for_others = FarmError(refusal.code, CANNOT_LOAD)
        with self._farm.database.transaction() as session:
            needs, workers = task_queue.needs(session), fleet.alive(session)
        for need in needs:
            while self._post_for(need) == post and not fleet.serving(workers, *need):
                with self._farm.database.transaction() as session:
                    waiting = task_queue.lock_jobs(session, need, 0, JOBS_FAILED_AT_ONCE)
                    for job in waiting:
                        is_operators = job.tenant == DEFAULT_TENANT
                        jobs.fail(session, job, refusal if is_operators else for_others)
                if not waiting:
                    break


def _id_of(child: Child) -> str:
    return fleet.worker_id(child.process.pid)


def _name_of(post: Post) -> str:
    return "worker-" + re.sub(r"[^\w-]+", "_", "-".join(post), flags=re.ASCII)[-60:]


def _least_recent(paths: Iterable[Path], in_use: Collection[str], kept: int) -> list[Path]:
    return sorted(paths, key=lambda path: (path.stem in in_use, path.stat().st_mtime))[:-kept]


def _refusal(row: Worker | None) -> FarmError | None:
    if row is None or row.state != "refused":
        return None
    return FarmError(row.error_code or "model_unavailable", row.detail or "")
