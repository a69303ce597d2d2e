"""Following, listing, cancelling, retrying and deleting jobs."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request

from stenofarm import credentials, objects, schemas
from stenofarm.api.access import Caller, MayName, Tenant, TheFarm, own_job
from stenofarm.api.admission import model_refused
from stenofarm.api.waiting import wait_for_end
from stenofarm.errors import PermanentError
from stenofarm.models import erasure, fleet, ids, jobs, limits, retries
from stenofarm.models.views import job_view

router = APIRouter(prefix="/v1/jobs")

MAX_WAIT_SECONDS = 3600
MAX_PAGE = 1000
# A page ends early once its jobs' options come to this.
PAGE_OPTIONS_BYTES = 2 * 2**20


@router.get("")
def list_jobs(
    farm: TheFarm,
    tenant: Tenant,
    status: schemas.JobStatus | None = None,
    cursor: Annotated[str | None, Query(pattern=ids.PATTERN)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
    idempotency_key: Annotated[str | None, Query(max_length=255, pattern=r"^[^\x00]*$")] = None,
) -> schemas.JobPage:
    condition = jobs.has_status(status) if status else None
    wanted = jobs.Selection(tenant, condition, idempotency_key=_as_header(idempotency_key))
    with farm.database.transaction() as session:
        found = jobs.page(session, wanted, limit + 1, before=cursor)
        shown = jobs.with_options(session, found[:limit], PAGE_OPTIONS_BYTES)
        workers = fleet.alive(session)
    return schemas.JobPage(
        jobs=[job_view(job, workers) for job in shown],
        next_cursor=shown[-1].id if len(found) > len(shown) else None,
    )


def _as_header(text: str | None) -> str | None:
    """A key is kept as its header was read: each byte is a character."""
    return text and text.encode().decode("latin-1")


@router.get("/{job_id}")
async def get_job(
    request: Request,
    tenant: Tenant,
    job_id: str,
    wait: Annotated[float, Query(ge=0, description="Seconds to wait for the job to end.")] = 0,
) -> schemas.Job:
    return await wait_for_end(request, tenant, job_id, min(wait, MAX_WAIT_SECONDS))


@router.post("/{job_id}/cancel")
def cancel_job(farm: TheFarm, tenant: Tenant, job_id: str) -> schemas.Job:
    with farm.database.transaction() as session:
        job = own_job(session, tenant, job_id, lock=True)
        jobs.cancel(session, job)
    if job.status != "cancelled":
        message = f"The job has already {job.status}. To erase it, send DELETE /v1/jobs/{job.id}."
        raise PermanentError("job_ended", message)
    return job_view(job)


@router.post("/{job_id}/retry", status_code=202)
def retry_job(farm: TheFarm, caller: Caller, may_name: MayName, job_id: str) -> schemas.Job:
    """Take up a job that failed, was cancelled, or lacks its speakers or its transcript."""
    with farm.database.transaction() as session:
        before = own_job(session, caller.tenant, job_id)
    stored = set(farm.storage.keys_under(objects.job_prefix(job_id)))
    with farm.database.transaction() as session:
        job = own_job(session, caller.tenant, job_id, lock=True)
        # The listing is out of date for a job that has run meanwhile.
        if job.status not in schemas.ACTIVE and job.ended_at == before.ended_at:
            if not retries.has_work_left(job, stored):
                message = "The job has completed, so nothing is left to redo."
                raise PermanentError("job_ended", message)
            if job.status != "completed" and not may_name(job.model):
                raise model_refused(job.model)
            if job.audio_key is None and job.source_credentials_key not in (None, *stored):
                raise credentials.erased("audio_url")
            limits.check_queue(session, caller.tenant, caller.limits.queued_jobs)
            retries.retry(session, job, stored)
        return job_view(job, fleet.alive(session))


@router.delete("/{job_id}", status_code=204)
def delete_job(farm: TheFarm, tenant: Tenant, job_id: str) -> None:
    with farm.database.transaction() as session:
        erasure.mark_deleted(session, own_job(session, tenant, job_id, lock=True))
    # A cleanup task repeats this, so the job is erased even if the store is away now.
    with suppress(Exception):
        farm.storage.erase_under(objects.job_prefix(job_id))
