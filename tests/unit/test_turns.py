"""Whose model gets an on-demand worker, on a clock of the test's own."""

from collections import Counter

from stenofarm.local.pool import MAX_ON_DEMAND
from stenofarm.local.turns import IDLE_SECONDS, MIN_TURN_SECONDS, PAUSE_SECONDS, Turns


def play(demand_at, seconds, load_seconds=2):
    """Give each start of a worker, and the seconds for which each model was served."""
    turns, placed, starts, served = Turns(), {}, [], Counter()
    for now in range(seconds):
        ready = {model: now - since >= load_seconds for model, since in placed.items()}
        served.update(model for model in ready if ready[model])
        turns.observe(now, ready, demand_at(now))
        for model in turns.unused():
            del placed[model]
        if (wanted := turns.next_in_line()) and len(placed) < MAX_ON_DEMAND:
            placed[wanted] = now
            starts.append((now, wanted))
        elif wanted and (other := turns.giving_way_to(wanted)):
            placed.pop(other, None)
    return starts, served


def test_a_newcomer_gets_one_of_a_tenants_two_places_at_once_and_keeps_it():
    busy = {"a1": ["a"], "a2": ["a"], "a3": ["a"]}
    starts, _ = play(lambda now: busy | ({"b1": ["b"]} if now >= 10 else {}), 1000)
    assert starts == [(0, "a1"), (1, "a2"), (11, "b1")]


def test_more_tenants_than_places_take_equal_turns_that_outweigh_the_loading():
    demand = {name: [name] for name in "abc"}
    for load_seconds in (2, 60):
        starts, served = play(lambda _: demand, 20_000, load_seconds)
        assert min(served.values()) > 0.9 * max(served.values())
        assert sum(served.values()) > 0.75 * MAX_ON_DEMAND * 20_000
        assert len(starts) <= MAX_ON_DEMAND * 20_000 / MIN_TURN_SECONDS


def test_a_tenant_keeps_its_place_between_jobs_but_not_for_long():
    def demand_at(now):
        is_working = now < 100 and now % PAUSE_SECONDS < 2
        return {"a1": ["a"], "a2": ["a"]} | ({"b1": ["b"]} if is_working else {})

    starts, _ = play(demand_at, 200)
    assert [model for _, model in starts] == ["a1", "b1", "a2"]
    assert 100 < starts[-1][0] < 100 + PAUSE_SECONDS


def test_an_idle_worker_stops():
    _, served = play(lambda now: {"a1": ["a"]} if now < 5 else {}, 1000)
    assert IDLE_SECONDS < served["a1"] < IDLE_SECONDS + 10
