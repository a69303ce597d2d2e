"""Each tenant's limits and usage. The counts are in Postgres, so all APIs share them."""

from datetime import date, timedelta
from math import ceil, inf

from sqlalchemy import Select, func, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from stenofarm.errors import FarmError, LimitError
from stenofarm.models import uploads
from stenofarm.models.tables import DailyUsage, Job, Tenant
from stenofarm.schemas.responses import ACTIVE, Limits
from stenofarm.settings import DEFAULT_TENANT, Settings

DEFAULTS = Limits(
    requests_per_minute=6000, queued_jobs=10_000, stored_bytes=100 * 2**30, uploads=32
)
UNLIMITED = Limits(requests_per_minute=None, queued_jobs=None, stored_bytes=None, uploads=None)
QUEUE_RETRY_SECONDS = 10
_MINUTE = timedelta(minutes=1)
_TENANT_LOCKS = 0x5155


def effective_limits(tenant: Tenant, settings: Settings) -> Limits:
    """Return each limit from the tenant's row, else the farm's settings, else the default."""
    default = UNLIMITED if tenant.name == DEFAULT_TENANT else DEFAULTS

    def first(*choices: int | None) -> int | None:
        return next((each for each in choices if each is not None), None) or None

    return Limits(
        requests_per_minute=first(
            tenant.requests_per_minute,
            settings.tenant_requests_per_minute,
            default.requests_per_minute,
        ),
        queued_jobs=first(tenant.queued_jobs, settings.tenant_queued_jobs, default.queued_jobs),
        stored_bytes=first(tenant.stored_bytes, settings.tenant_stored_bytes, default.stored_bytes),
        uploads=first(settings.tenant_uploads, default.uploads),
    )


def tenant_limits(session: Session, tenant: str, settings: Settings) -> Limits:
    return effective_limits(session.get_one(Tenant, tenant), settings)


def storage_limit(session: Session, tenant: str, settings: Settings) -> int | None:
    return tenant_limits(session, tenant, settings).stored_bytes


def check_rate_limit(session: Session, tenant: str, per_minute: int | None) -> None:
    """Count a request against the rate limit, or raise `LimitError`.

    This is the generic cell rate algorithm (GCRA, ITU-T Recommendation I.371), with a burst of one
    minute's requests. A request that is refused is not counted.
    """
    if per_minute is None:
        return
    interval = _MINUTE / per_minute
    # Losing this write in a crash does no harm, so do not wait for the disk.
    session.execute(text("SET LOCAL synchronous_commit = off"))
    next_arrival = (
        func.greatest(Tenant.rate_clock, func.now(), type_=Tenant.rate_clock.type) + interval
    )
    spend = update(Tenant).where(Tenant.name == tenant, next_arrival <= func.now() + _MINUTE)
    allowed = session.scalar(
        spend.values(rate_clock=next_arrival).returning(Tenant.name),
        execution_options={"synchronize_session": False},
    )
    if allowed is None:
        wait = ceil(interval.total_seconds())
        message = f"This tenant may send {per_minute} requests a minute. Try again in {wait} s."
        raise LimitError("rate_limited", message, wait)


def check_queued_jobs(session: Session, tenant: str, limit: int | None, besides: str = "") -> None:
    """Raise unless the tenant may have one more active job, `besides` the one with that id.

    An advisory lock holds off the tenant's other checks until this transaction ends, so that two
    requests cannot both take the last place.
    """
    if limit is None:
        return
    lock_tenant(session, tenant)
    others = _active_jobs(tenant).where(Job.id != besides)
    if session.scalar(others.offset(limit - 1).limit(1)) is not None:
        message = (
            f"This tenant may have {limit} jobs queued or running. Try again when one has ended, "
            "or have the operator raise the limit: stenofarm tenants limit"
        )
        raise LimitError("queue_full", message, QUEUE_RETRY_SECONDS)


def count_active_jobs(session: Session, tenant: str, most: int) -> int:
    """Count a tenant's jobs that are queued or processing, up to `most`."""
    active = _active_jobs(tenant).limit(most).subquery()
    return session.scalar(select(func.count()).select_from(active)) or 0


def _active_jobs(tenant: str) -> Select[str]:
    """Select the jobs that count towards a tenant's limit."""
    return select(Job.id).where(Job.tenant == tenant, Job.status.in_(ACTIVE), ~Job.is_internal)


def check_storage(session: Session, tenant: str, limit: int | None, adding: int = 0) -> float:
    """Raise unless `adding` more bytes of recordings fit. Return the bytes that are free now."""
    if adding > (room := free_bytes(session, tenant, limit)):
        raise storage_limit_error(limit)
    return room


def free_bytes(session: Session, tenant: str, limit: int | None) -> float:
    if limit is None:
        return inf
    lock_tenant(session, tenant)
    stored = select(func.sum(Job.audio_bytes)).where(Job.tenant == tenant, Job.deleted_at.is_(None))
    return limit - int(session.scalar(stored) or 0) - uploads.unfinished_bytes(session, tenant)


def storage_limit_error(limit: int | None) -> FarmError:
    return FarmError(
        "storage_limit",
        f"This tenant may store {limit} bytes of recordings. Delete jobs or unfinished uploads, or "
        "have the operator raise the limit: stenofarm tenants limit",
    )


def lock_tenant(session: Session, tenant: str) -> None:
    """Serialise the checks of a tenant's limits, until this transaction ends."""
    session.execute(select(func.pg_advisory_xact_lock(_TENANT_LOCKS, func.hashtext(tenant))))


# Usage: the audio that each tenant has had transcribed


def count_usage(session: Session, job: Job) -> None:
    """Add an ended job to its tenant's usage: all of it if completed, else what was transcribed."""
    completed = job.status == "completed"
    length = job.options.part_of(job.length or 0).length
    # Separate channels make more samples than the length, and requeued chunks are subtracted.
    so_far = min(job.samples_transcribed, length or job.samples_transcribed)
    total = length if completed else max(so_far, job.samples_counted)
    samples, job.samples_counted = total - job.samples_counted, total
    add_usage(session, job.tenant, samples, jobs=int(completed))


_today = insert(DailyUsage).values(day=func.current_date()).inline()
_ADD_USAGE = _today.on_conflict_do_update(
    index_elements=["tenant", "day"],
    set_={
        "samples": DailyUsage.samples + _today.excluded.samples,
        "jobs": DailyUsage.jobs + _today.excluded.jobs,
    },
)


def add_usage(session: Session, tenant: str, samples: int, jobs: int) -> None:
    session.connection().execute(_ADD_USAGE, {"tenant": tenant, "samples": samples, "jobs": jobs})


def daily_usage(
    session: Session, tenant: str, first: date | None = None, last: date | None = None
) -> list[DailyUsage]:
    in_range = DailyUsage.day.between(first or date.min, last or date.max)
    query = select(DailyUsage).where(DailyUsage.tenant == tenant, in_range)
    return list(session.scalars(query.order_by(DailyUsage.day)))


def total_samples(session: Session) -> int:
    return int(session.scalar(select(func.sum(DailyUsage.samples))) or 0)
