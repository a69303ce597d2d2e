"""Fair sharing of live slots, as the database decides it for all APIs."""

from uuid import uuid4

import pytest

from stenofarm.models import live_streams


@pytest.fixture
def ask(farm):
    def ask(query, *arguments):
        with farm.inside.database.transaction() as session:
            return query(session, *arguments)

    yield ask
    farm.sql("DELETE FROM streams")


def arrive(ask, tenant, state=None):
    stream = uuid4().hex
    ask(live_streams.register, stream, tenant, "model")
    if state:
        ask(live_streams.renew, stream, state)
    return stream


@pytest.mark.parametrize(
    ("holders", "newcomer", "result"),
    [
        ("", "b", None),
        ("a", "a", None),
        ("a", "b", "later"),
        ("aa", "b", "preempted"),
        ("aab", "b", None),
        ("aaab", "b", "preempted"),
        ("baa", "c", "preempted"),
    ],
)
def test_a_stream_waits_only_if_its_tenant_lacks_its_share(ask, holders, newcomer, result):
    running = [arrive(ask, tenant, "running") for tenant in holders]
    stream = arrive(ask, newcomer)
    assert (
        ask(live_streams.preempt, stream) if ask(live_streams.join_queue, stream) else None
    ) == result
    preempted = [each for each in running if ask(live_streams.renew, each, "running")]
    assert preempted == ([running[holders.index("a")]] if result == "preempted" else [])


def test_a_tenant_cannot_keep_the_slot_by_connecting_again(ask):
    holder, waiter = arrive(ask, "a", "running"), arrive(ask, "b")
    assert ask(live_streams.join_queue, waiter)
    assert not ask(live_streams.join_queue, arrive(ask, "b"))
    ask(live_streams.deregister, holder)
    assert not ask(live_streams.register, "again", "a", "model")
    assert ask(live_streams.join_queue, "again")
    assert (
        ask(live_streams.is_first_in_queue, waiter),
        ask(live_streams.is_first_in_queue, "again"),
    ) == (
        True,
        False,
    )


def test_no_stream_is_preempted_by_one_that_has_gone(farm, ask):
    holder, _ = (arrive(ask, "a", "running") for _ in range(2))
    waiter = arrive(ask, "b", "waiting")
    assert ask(live_streams.preempt, waiter) == "preempted"
    farm.sql("UPDATE streams SET expires_at = now() WHERE id = :id", id=waiter)
    assert not ask(live_streams.renew, holder, "running")
