"""A job's delivery log, redelivery, and the secret that signs."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from stenofarm.api.auth import Account, Caller, FarmDep, TenantName, require_job, requires_scope
from stenofarm.api.jobs.batches import require_batch
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import tenants, webhooks
from stenofarm.models.tables import Job
from stenofarm.schemas import responses
from stenofarm.services import credentials
from stenofarm.timebase import DAY_SECONDS

router = APIRouter(prefix="/v1")


class Rotation(BaseModel, extra="forbid"):
    overlap_seconds: float = Field(
        DAY_SECONDS, ge=0, le=30 * DAY_SECONDS, description="How long the old secret also signs."
    )


@router.get("/jobs/{job_id}/webhooks")
def get_webhook_log(farm: FarmDep, tenant: TenantName, job_id: str) -> responses.WebhookLog:
    with farm.database.transaction() as session:
        # Locked, or an attempt could be recorded between the readings of an event and of its log.
        return webhooks.log_view(session, require_job(session, tenant, job_id, lock=True))


@router.post("/jobs/{job_id}/webhooks/{event_id}/redeliver", status_code=202)
@requires_scope("submit")
def redeliver(farm: FarmDep, caller: Caller, job_id: str, event_id: str) -> responses.WebhookEvent:
    with farm.database.transaction() as session:
        job = require_job(session, caller.tenant, job_id)
    return redeliver_event(farm, caller, job, event_id)


def redeliver_event(farm: Farm, caller: Account, job: Job, event_id: str) -> responses.WebhookEvent:
    """Send an event of a job, or of a batch's internal job, again."""
    noun, plural = ("batch", "batches") if job.is_batch else ("job", "jobs")
    # The store is asked before the row is locked, so that a slow store holds no lock.
    if (key := job.webhook_credentials_key) and farm.storage.size(key) is None:
        raise credentials.erased_error("webhook_url", noun)
    with farm.database.transaction() as session:
        if job.is_batch:
            job, _ = require_batch(session, caller.tenant, job.id, lock=True)
        else:
            job = require_job(session, caller.tenant, job.id, lock=True)
        if event := webhooks.redeliver(session, job, event_id):
            caller.audit(session, "webhook.redelivered", None if job.is_batch else job.id, event.id)
            return event
    log = f"/v1/{plural}/{job.id}/webhooks"
    raise FarmError("not_found", f"The {noun} has no event {event_id!r}. GET {log} lists them.")


@router.post("/webhook-secret/rotate")
def rotate_secret(
    farm: FarmDep, caller: Caller, rotation: Annotated[Rotation | None, Body()] = None
) -> responses.WebhookSecret:
    overlap = (rotation or Rotation()).overlap_seconds
    with farm.database.transaction() as session:
        secret, until = tenants.rotate_secret(session, caller.tenant, overlap)
        caller.audit(session, "secret.rotated")
    return responses.WebhookSecret(secret=secret, previous_expires_at=until)
