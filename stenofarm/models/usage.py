"""The audio that each tenant has had transcribed."""

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from stenofarm.models.tables import DailyUsage, Job


def count(session: Session, job: Job) -> None:
    """The locked job has ended. All of it counts if it completed, and else what was transcribed."""
    completed = job.status == "completed"
    # Separate channels make more samples than the length, and a review takes some back.
    so_far = min(job.samples_transcribed, job.length or job.samples_transcribed)
    total = (job.length or 0) if completed else max(so_far, job.samples_counted)
    samples, job.samples_counted = total - job.samples_counted, total
    add(session, job.tenant, samples, jobs=int(completed))


def add(session: Session, tenant: str, samples: int, jobs: int) -> None:
    fresh = insert(DailyUsage).values(
        tenant=tenant, day=func.current_date(), samples=samples, jobs=jobs
    )
    sums = {
        "samples": DailyUsage.samples + fresh.excluded.samples,
        "jobs": DailyUsage.jobs + fresh.excluded.jobs,
    }
    session.execute(fresh.on_conflict_do_update(index_elements=["tenant", "day"], set_=sums))


def days(session: Session, tenant: str) -> list[DailyUsage]:
    query = select(DailyUsage).where(DailyUsage.tenant == tenant).order_by(DailyUsage.day)
    return list(session.scalars(query))


def total_samples(session: Session) -> int:
    return int(session.scalar(select(func.sum(DailyUsage.samples))) or 0)
