from collections import Counter

from stenofarm.models.task_queue import ReadyTask, Requirement
from stenofarm.workers.scheduler.policy import FairShare


def partition(share_key, count=100, priority=0, job="job"):
    return [
        ReadyTask(n, "transcribe", Requirement("m", ""), share_key, priority, job, n)
        for n in range(count)
    ]


def by_share_key(chosen):
    return Counter(task.share_key for task in chosen)


def test_free_slots_even_out_what_tenants_hold():
    chosen = FairShare(keep_spare=False).choose(
        partition("a") + partition("b") + partition("c", 1), ["a"] * 3, 8
    )
    assert by_share_key(chosen) == {"a": 2, "b": 5, "c": 1}


def test_tenants_take_turns_at_a_single_slot_whatever_their_priorities():
    shares, waiting = (
        FairShare(keep_spare=False),
        partition("a", priority=100) + partition("b") + partition("c"),
    )
    assert "".join(next(shares.choose(waiting, [], 1)).share_key for _ in range(6)) == "abcabc"


def test_a_tenants_own_tasks_go_by_priority_and_then_by_age():
    waiting = partition("a", 1, 0, "2") + partition("a", 1, 0, "1") + partition("a", 1, 5, "3")
    assert [task.job_id for task in FairShare(False).choose(waiting, [], 3)] == ["3", "1", "2"]


def test_one_receiver_leaves_half_the_slots_and_one_tenant_a_quarter():
    assert by_share_key(FairShare(keep_spare=True).choose(partition("a slow"), [], 64)) == {
        "a slow": 32
    }
    many = [task for n in range(100) for task in partition(f"a {n}", 1)]
    assert len(list(FairShare(keep_spare=True).choose(many, [], 64))) == 48
    assert len(list(FairShare(keep_spare=True).choose(partition("a"), [], 1))) == 1
