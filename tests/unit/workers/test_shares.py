from collections import Counter

from stenofarm.models.task_queue import Need, Waiting
from stenofarm.workers.scheduler.fair_share import Shares


def line(party, count=100, priority=0, job="job"):
    return [Waiting(n, "transcribe", Need("m", ""), party, priority, job, n) for n in range(count)]


def parties(chosen):
    return Counter(task.party for task in chosen)


def test_free_slots_even_out_what_tenants_hold():
    chosen = Shares(keep_spare=False).choose(line("a") + line("b") + line("c", 1), ["a"] * 3, 8)
    assert parties(chosen) == {"a": 2, "b": 5, "c": 1}


def test_tenants_take_turns_at_a_single_slot_whatever_their_priorities():
    shares, waiting = Shares(keep_spare=False), line("a", priority=100) + line("b") + line("c")
    assert "".join(next(shares.choose(waiting, [], 1)).party for _ in range(6)) == "abcabc"


def test_a_tenants_own_tasks_go_by_priority_and_then_by_age():
    waiting = line("a", 1, 0, "2") + line("a", 1, 0, "1") + line("a", 1, 5, "3")
    assert [task.job_id for task in Shares(False).choose(waiting, [], 3)] == ["3", "1", "2"]


def test_one_receiver_leaves_half_the_slots_and_one_tenant_a_quarter():
    assert parties(Shares(keep_spare=True).choose(line("a slow"), [], 64)) == {"a slow": 32}
    many = [task for n in range(100) for task in line(f"a {n}", 1)]
    assert len(list(Shares(keep_spare=True).choose(many, [], 64))) == 48
    assert len(list(Shares(keep_spare=True).choose(line("a"), [], 1))) == 1
