"""Fair-share scheduling of the on-demand worker pool: which worker starts, and which is preempted.

A tenant's share is the number of running workers that it has work for. The smallest share goes
first, and among equals the tenant served longest ago, as with a worker's slots. There is no I/O
here: `observe` supplies the state and the time.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import inf

from stenofarm.models.fleet import WorkerKey

IDLE_SECONDS = 300
# A tenant that submits jobs one after another keeps its worker through gaps this long.
GRACE_SECONDS = 10
# A time slice is a multiple of the model's load time, so that loading is a small overhead.
MIN_SLICE_SECONDS, SLICE_PER_LOAD = 30, 4

Demand = Mapping[WorkerKey, Collection[str]]


@dataclass
class _WorkerTimes:
    started_at: float
    busy_at: float
    slice_ends_at: float = inf


class PoolScheduler:
    def __init__(self) -> None:
        self._workers: dict[WorkerKey, _WorkerTimes] = {}
        self._demand: Demand = {}
        self._shares: Counter[str] = Counter()
        self._served_at: dict[str, float] = {}
        self._wanted_since: dict[WorkerKey, float] = {}
        self._now = 0.0

    def observe(self, now: float, readiness: Mapping[WorkerKey, bool], demand: Demand) -> None:
        """Record whether each running worker is ready, and which tenants have work for each."""
        self._now, self._demand = now, demand
        self._workers = {key: self._workers.get(key) or _WorkerTimes(now, now) for key in readiness}
        for key, times in self._workers.items():
            if key in demand:
                times.busy_at = now
            if readiness[key] and times.slice_ends_at == inf:
                time_slice = max(MIN_SLICE_SECONDS, SLICE_PER_LOAD * (now - times.started_at))
                times.slice_ends_at = now + time_slice
        self._shares = Counter(tenant for key in readiness for tenant in demand.get(key, ()))
        self._served_at |= dict.fromkeys(self._shares, now)
        waiting = (key for key in demand if key not in readiness)
        self._wanted_since = {key: self._wanted_since.get(key, now) for key in waiting}

    def next_to_start(self) -> WorkerKey | None:
        """Return the most deserving worker that has demand and is not running, if any."""

        def rank(key: WorkerKey) -> tuple[tuple[int, float], float, WorkerKey]:
            priorities = (
                (self._shares[t], self._served_at.get(t, -inf)) for t in self._demand[key]
            )
            return min(priorities), self._wanted_since[key], key

        return min(self._wanted_since, key=rank, default=None)

    def idle_workers(self) -> list[WorkerKey]:
        return [key for key in self._workers if self._idle_seconds(key) > IDLE_SECONDS]

    def worker_to_preempt(
        self, wanted: WorkerKey, streaming: Collection[WorkerKey] = ()
    ) -> WorkerKey | None:
        """Return the worker to stop now so that `wanted` can start in a full pool, if any.

        Tasks can wait and live streams cannot, so a worker that is `streaming` is the last choice.
        """
        wanted_share = self._min_share(wanted)
        if idle := [key for key in self._workers if key not in self._demand]:
            key = max(idle, key=self._idle_seconds)
            return key if not wanted_share or self._idle_seconds(key) > GRACE_SECONDS else None
        candidates = [
            key
            for key, times in self._workers.items()
            # With a lead of one, preemption only swaps the shares, so wait for the slice's end.
            if self._min_share(key) - wanted_share >= (1 if self._now >= times.slice_ends_at else 2)
        ]
        candidates.sort(
            key=lambda k: (-self._min_share(k), k in streaming, self._workers[k].started_at)
        )
        return next(iter(candidates), None)

    def _min_share(self, key: WorkerKey) -> int:
        """Return the smallest share among the tenants that have work for this worker."""
        return min(self._shares[tenant] for tenant in self._demand[key])

    def _idle_seconds(self, key: WorkerKey) -> float:
        return self._now - self._workers[key].busy_at
