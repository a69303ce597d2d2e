"""The live streams of all APIs, and the fair sharing of live slots among tenants.

A stream that finds no slot may wait for one if its tenant has none, or two fewer than another has.
The first in that queue then preempts a stream of the tenant that has the most.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import case, delete, func, insert, select, update
from sqlalchemy.orm import Session, aliased

from stenofarm.models.database import from_now
from stenofarm.models.tables import Stream, StreamState

# The time slice: a tenant's only stream keeps its slot this long, whoever waits.
TIME_SLICE_SECONDS = 30
LEASE_SECONDS = 10
_QUEUE_LOCKS = 0x4C495645

PreemptResult = Literal["preempted", "later", "none"]

_CONNECTED = select(Stream).where(Stream.expires_at > func.now()).order_by(Stream.since, Stream.id)


def register(session: Session, stream_id: str, tenant: str, model: str) -> bool:
    """Record a new stream. Return whether it may try for a slot at once, as none is waiting."""
    row = {"id": stream_id, "tenant": tenant, "model": model, "state": "new"}
    session.execute(
        insert(Stream).values(**row, since=func.now(), expires_at=from_now(LEASE_SECONDS))
    )
    return not any(stream.state == "waiting" for stream in _contenders(session, stream_id))


def renew(session: Session, stream_id: str, state: StreamState) -> bool:
    """Extend the stream's lease. Return whether it is preempted by one that is still waiting."""
    since = case((Stream.state == state, Stream.since), else_=func.now())
    own = update(Stream).where(Stream.id == stream_id)
    renewal = own.values(state=state, since=since, expires_at=from_now(LEASE_SECONDS))
    if (claimant := session.scalar(renewal.returning(Stream.preempted_by))) is None:
        return False
    waiting = _CONNECTED.where(Stream.id == claimant, Stream.state == "waiting")
    return session.scalar(waiting) is not None


def deregister(session: Session, stream_id: str) -> None:
    session.execute(delete(Stream).where(Stream.id == stream_id))


def join_queue(session: Session, stream_id: str) -> bool:
    """Queue a new stream for a slot. Return False if its tenant has its fair share already."""
    own = session.get_one(Stream, stream_id)
    session.execute(select(func.pg_advisory_xact_lock(_QUEUE_LOCKS, func.hashtext(own.model))))
    contenders = _contenders(session, stream_id)
    own_count = sum(stream.tenant == own.tenant for stream in contenders)
    if not contenders or (
        own_count and max(_slots_held(contenders).values(), default=0) < own_count + 2
    ):
        return False
    renew(session, stream_id, "waiting")
    return True


def is_first_in_queue(session: Session, stream_id: str) -> bool:
    since = session.get_one(Stream, stream_id).since
    waiting = (stream for stream in _contenders(session, stream_id) if stream.state == "waiting")
    return all((since, stream_id) < (other.since, other.id) for other in waiting)


def preempt(session: Session, stream_id: str) -> PreemptResult:
    """Mark a running stream as preempted by this one, if that is fair by now."""
    tenant, contenders = session.get_one(Stream, stream_id).tenant, _contenders(session, stream_id)
    held = _slots_held(contenders)
    running = (stream for stream in contenders if stream.state == "running")
    victim = max(running, key=lambda stream: held[stream.tenant], default=None)
    if victim is None or (held[tenant] and held[victim.tenant] < held[tenant] + 2):
        return "none"
    now: datetime = session.execute(select(func.now())).scalar_one()
    if held[victim.tenant] == 1 and now - victim.since < timedelta(seconds=TIME_SLICE_SECONDS):
        return "later"
    victim.preempted_by = stream_id
    return "preempted"


def running(session: Session) -> list[Stream]:
    return list(session.scalars(_CONNECTED.where(Stream.state == "running")))


def _contenders(session: Session, stream_id: str) -> list[Stream]:
    """Return the other streams that have or await a slot for the same model, oldest first."""
    own = aliased(Stream)
    model = select(own.model).where(own.id == stream_id).scalar_subquery()
    others = _CONNECTED.where(Stream.model == model, Stream.id != stream_id, Stream.state != "new")
    return list(session.scalars(others))


def _slots_held(streams: Sequence[Stream]) -> Counter[str]:
    return Counter(stream.tenant for stream in streams if stream.state == "running")
