"""A job's delivery log, redelivery, and the secret that signs."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from stenofarm.api.auth import Caller, FarmDep, TenantName, require_job, requires_scope
from stenofarm.errors import FarmError
from stenofarm.models import tenants, webhooks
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
        key = require_job(session, caller.tenant, job_id).webhook_credentials_key
    if key and farm.storage.size(key) is None:
        raise credentials.erased_error("webhook_url")
    with farm.database.transaction() as session:
        job = require_job(session, caller.tenant, job_id, lock=True)
        if event := webhooks.redeliver(session, job, event_id):
            caller.audit(session, "webhook.redelivered", job.id, event.id)
            return event
    message = f"The job has no event {event_id!r}. GET /v1/jobs/{job.id}/webhooks lists them."
    raise FarmError("not_found", message)


@router.post("/webhook-secret/rotate")
def rotate_secret(
    farm: FarmDep, caller: Caller, rotation: Annotated[Rotation | None, Body()] = None
) -> responses.WebhookSecret:
    overlap = (rotation or Rotation()).overlap_seconds
    with farm.database.transaction() as session:
        secret, until = tenants.rotate_secret(session, caller.tenant, overlap)
        caller.audit(session, "secret.rotated")
    return responses.WebhookSecret(secret=secret, previous_expires_at=until)
