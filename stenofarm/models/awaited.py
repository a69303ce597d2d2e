"""The queries behind requests that wait for jobs, most of them for many jobs at once."""

from collections.abc import Sequence

from sqlalchemy import ARRAY, ColumnElement, Text, any_, func, literal, select
from sqlalchemy.orm import Session

from stenofarm.models.tables import Job
from stenofarm.schemas import ACTIVE


def progress_of(session: Session, job_ids: Sequence[str]) -> dict[str, int]:
    """Give the samples transcribed so far, of those jobs that are still under way."""
    query = select(Job.id, Job.samples_transcribed).where(_among(job_ids), Job.status.in_(ACTIVE))
    return dict(session.execute(query).all())


def find_all(session: Session, job_ids: Sequence[str]) -> list[Job]:
    return list(session.scalars(select(Job).where(_among(job_ids))))


def script_bytes(session: Session, job_id: str) -> int:
    """Postgres knows this without reading the script."""
    return session.scalar(select(func.octet_length(Job.script)).where(Job.id == job_id)) or 0


def _among(job_ids: Sequence[str]) -> ColumnElement[bool]:
    """One parameter holds them all: a statement may have only 65,535."""
    return (Job.id == any_(literal(list(job_ids), ARRAY(Text)))) & Job.deleted_at.is_(None)
