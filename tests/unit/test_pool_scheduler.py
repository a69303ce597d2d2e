"""Fair-share scheduling of on-demand workers, on a simulated clock."""

from collections import Counter

from stenofarm.local.pool_scheduler import (
    GRACE_SECONDS,
    IDLE_SECONDS,
    MIN_SLICE_SECONDS,
    PoolScheduler,
)
from stenofarm.local.worker_pool import MAX_ON_DEMAND


def simulate(demand_at, seconds, load_seconds=2):
    """Return each start of a worker, and the seconds for which each model was served."""
    scheduler, running, starts, served = PoolScheduler(), {}, [], Counter()
    for now in range(seconds):
        ready = {model: now - since >= load_seconds for model, since in running.items()}
        served.update(model for model in ready if ready[model])
        scheduler.observe(now, ready, demand_at(now))
        for model in scheduler.idle_workers():
            del running[model]
        if (wanted := scheduler.next_to_start()) and len(running) < MAX_ON_DEMAND:
            running[wanted] = now
            starts.append((now, wanted))
        elif wanted and (victim := scheduler.worker_to_preempt(wanted)):
            running.pop(victim, None)
    return starts, served


def test_a_newcomer_gets_one_of_a_tenants_two_workers_at_once_and_keeps_it():
    busy = {"a1": ["a"], "a2": ["a"], "a3": ["a"]}
    starts, _ = simulate(lambda now: busy | ({"b1": ["b"]} if now >= 10 else {}), 1000)
    assert starts == [(0, "a1"), (1, "a2"), (11, "b1")]


def test_more_tenants_than_workers_get_equal_time_slices_that_outweigh_the_loading():
    demand = {name: [name] for name in "abc"}
    for load_seconds in (2, 60):
        starts, served = simulate(lambda _: demand, 20_000, load_seconds)
        assert min(served.values()) > 0.9 * max(served.values())
        assert sum(served.values()) > 0.75 * MAX_ON_DEMAND * 20_000
        assert len(starts) <= MAX_ON_DEMAND * 20_000 / MIN_SLICE_SECONDS


def test_a_tenant_keeps_its_worker_between_jobs_but_not_for_long():
    def demand_at(now):
        is_working = now < 100 and now % GRACE_SECONDS < 2
        return {"a1": ["a"], "a2": ["a"]} | ({"b1": ["b"]} if is_working else {})

    starts, _ = simulate(demand_at, 200)
    assert [model for _, model in starts] == ["a1", "b1", "a2"]
    assert 100 < starts[-1][0] < 100 + GRACE_SECONDS


def test_an_idle_worker_stops():
    _, served = simulate(lambda now: {"a1": ["a"]} if now < 5 else {}, 1000)
    assert IDLE_SECONDS < served["a1"] < IDLE_SECONDS + 10
