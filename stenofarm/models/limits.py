"""How much a tenant may ask of the farm. The counts are in Postgres, so all APIs share them."""

from datetime import timedelta
from math import ceil

from sqlalchemy import func, select, text, update
from sqlalchemy.orm import Session

from stenofarm.errors import LimitError
from stenofarm.models.tables import Job, Tenant
from stenofarm.schemas import ACTIVE, Limits
from stenofarm.settings import Settings

QUEUE_RETRY_SECONDS = 10
_MINUTE = timedelta(minutes=1)
_QUEUE_LOCKS = 0x5155


def of(tenant: Tenant, settings: Settings) -> Limits:
    def chosen(own: int | None, farms: int | None) -> int | None:
        return (farms if own is None else own) or None

    return Limits(
        requests_per_minute=chosen(tenant.requests_per_minute, settings.tenant_requests_per_minute),
        queued_jobs=chosen(tenant.queued_jobs, settings.tenant_queued_jobs),
    )


def spend_request(session: Session, tenant: str, per_minute: int | None) -> None:
    """A minute's worth may come at once. A request that is refused costs nothing."""
    if per_minute is None:
        return
    cost = _MINUTE / per_minute
    # It is not worth waiting for the disk.
    session.execute(text("SET LOCAL synchronous_commit = off"))
    paid_off = func.greatest(Tenant.rate_clock, func.now(), type_=Tenant.rate_clock.type) + cost
    spend = update(Tenant).where(Tenant.name == tenant, paid_off <= func.now() + _MINUTE)
    allowed = session.scalar(
        spend.values(rate_clock=paid_off).returning(Tenant.name),
        execution_options={"synchronize_session": False},
    )
    if allowed is None:
        wait = ceil(cost.total_seconds())
        message = f"This tenant may send {per_minute} requests a minute. Try again in {wait} s."
        raise LimitError("rate_limited", message, wait)


def check_queue(session: Session, tenant: str, most: int | None, besides: str = "") -> None:
    """Refuse unless one more job fits. Nobody else is told so until this transaction ends."""
    if most is None:
        return
    session.execute(select(func.pg_advisory_xact_lock(_QUEUE_LOCKS, func.hashtext(tenant))))
    others = select(Job.id).where(Job.tenant == tenant, Job.status.in_(ACTIVE), Job.id != besides)
    if session.scalar(others.offset(most - 1).limit(1)) is not None:
        message = (
            f"This tenant may have {most} jobs queued or running. Try again when one has ended, "
            "or have the operator raise the limit: stenofarm tenants limit"
        )
        raise LimitError("queue_full", message, QUEUE_RETRY_SECONDS)
