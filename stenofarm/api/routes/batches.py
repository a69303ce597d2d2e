"""/v1/batches: transcribe a bucket's prefix, and follow, cancel, retry or delete that."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from stenofarm.api.auth import Caller, FarmDep, MayUseModel, TenantName, requires_scope
from stenofarm.api.jobs.batches import (
    check_active_batches,
    check_permissions,
    create_batch,
    parse_batch,
    require_batch,
    resolve_output,
)
from stenofarm.api.jobs.receive import openapi_body, read_json, request_media_type
from stenofarm.api.jobs.submit import model_refused
from stenofarm.api.jobs.wait import load_when_ended
from stenofarm.api.routes.jobs import MAX_PAGE, MAX_WAIT_SECONDS
from stenofarm.api.routes.webhooks import redeliver_event
from stenofarm.errors import FarmError
from stenofarm.models import batches, fleet, tables, webhooks
from stenofarm.models.database import Session
from stenofarm.models.views import batch_view
from stenofarm.schemas import batches as bodies
from stenofarm.schemas.responses import ACTIVE, JobStatus, WebhookEvent, WebhookLog

router = APIRouter(prefix="/v1/batches")

# Each comes with its options, which may be large.
MAX_BATCHES_PER_PAGE = 100
_HOW_TO_SEND = 'Send JSON with "source" and "output", and Content-Type: application/json.'


def _documented_body() -> dict[str, Any]:
    schema = bodies.BatchRequest.model_json_schema()
    schema["properties"]["cues"] = schema.pop("$defs")["CueLimits"]
    return openapi_body({"application/json": {"schema": schema, "example": schema["examples"][0]}})


@router.post("", status_code=202, openapi_extra=_documented_body())
@requires_scope("submit")
async def submit_batch(
    request: Request,
    response: Response,
    farm: FarmDep,
    caller: Caller,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> bodies.Batch:
    if request_media_type(request) != b"application/json":
        raise FarmError("unsupported_media_type", _HOW_TO_SEND)
    parsed = await read_json(request, caller, parse_batch, _HOW_TO_SEND)
    batch = await run_in_threadpool(create_batch, farm, caller, parsed, idempotency_key or None)
    response.headers["Location"] = f"/v1/batches/{batch.id}"
    return batch


@router.get("")
def list_batches(
    farm: FarmDep,
    tenant: TenantName,
    status: JobStatus | None = None,
    cursor: Annotated[str | None, Query(pattern=tables.ID_PATTERN)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
) -> bodies.BatchPage:
    most = min(limit, MAX_BATCHES_PER_PAGE)
    with farm.database.transaction() as session:
        found = batches.list_page(session, tenant, status, cursor, most + 1)
        workers = fleet.model_workers(session)
    shown = [batch_view(job, batch, workers) for job, batch in found[:most]]
    return bodies.BatchPage(batches=shown, next_cursor=shown[-1].id if found[most:] else None)


@router.get("/{batch_id}")
async def get_batch(
    request: Request,
    caller: Caller,
    batch_id: str,
    wait: Annotated[float, Query(ge=0, description="Seconds to wait for the batch to end.")] = 0,
) -> bodies.Batch:
    def load(session: Session) -> bodies.Batch:
        job, batch = require_batch(session, caller.tenant, batch_id)
        return batch_view(job, batch, fleet.model_workers(session))

    return await load_when_ended(request, batch_id, min(wait, MAX_WAIT_SECONDS), load)


@router.get("/{batch_id}/items")
def list_items(
    farm: FarmDep,
    tenant: TenantName,
    batch_id: str,
    status: bodies.ItemStatus | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
) -> bodies.BatchItemPage:
    with farm.database.transaction() as session:
        _, batch = require_batch(session, tenant, batch_id)
        found = batches.item_page(session, batch, status, int(cursor or 0), limit + 1)
    next_cursor = str(list(found)[limit - 1]) if len(found) > limit else None
    return bodies.BatchItemPage(items=list(found.values())[:limit], next_cursor=next_cursor)


@router.post("/{batch_id}/cancel")
@requires_scope("submit")
def cancel_batch(farm: FarmDep, caller: Caller, batch_id: str) -> bodies.Batch:
    with farm.database.transaction() as session:
        job, batch = require_batch(session, caller.tenant, batch_id, lock=True)
        if job.status in ACTIVE:
            batches.cancel(session, job)
            caller.audit(session, "batch.cancelled", target_id=batch.id)
    if job.status != "cancelled":
        message = f"The batch has already {job.status}. DELETE /v1/batches/{batch.id} removes it."
        raise FarmError("batch_ended", message)
    return batch_view(job, batch)


@router.post("/{batch_id}/retry", status_code=202)
@requires_scope("submit")
def retry_batch(farm: FarmDep, caller: Caller, may_use: MayUseModel, batch_id: str) -> bodies.Batch:
    """Take up an ended batch's items that failed, lack their speakers or were not finished."""
    with farm.database.transaction() as session:
        job, batch = require_batch(session, caller.tenant, batch_id)
    check_permissions(farm, caller, batch.source, batch.output)
    if not may_use(job.model):
        raise model_refused(job.model)
    resolve_output(farm, batch.output)
    with farm.database.transaction() as session:
        job, batch = require_batch(session, caller.tenant, batch_id, lock=True)
        if job.status not in ACTIVE:
            if not batch.has_work_left(job):
                message = "No item failed. To do what is new or changed, submit the batch again."
                raise FarmError("batch_ended", message)
            check_active_batches(session, caller)
            batches.retry(session, job, batch)
            batch.key_id = caller.key_id
            caller.audit(session, "batch.retried", target_id=batch.id)
        return batch_view(job, batch, fleet.model_workers(session))


@router.delete("/{batch_id}", status_code=204)
def delete_batch(farm: FarmDep, caller: Caller, batch_id: str) -> None:
    """Stop a batch, and erase it and its items. Its jobs and what it wrote stay."""
    with farm.database.transaction() as session:
        job, _ = require_batch(session, caller.tenant, batch_id, lock=True)
        batches.mark_deleted(session, job)
        caller.audit(session, "batch.deleted", target_id=batch_id)


@router.get("/{batch_id}/webhooks")
def get_batch_webhook_log(farm: FarmDep, tenant: TenantName, batch_id: str) -> WebhookLog:
    with farm.database.transaction() as session:
        job, _ = require_batch(session, tenant, batch_id, lock=True)
        return webhooks.log_view(session, job)


@router.post("/{batch_id}/webhooks/{event_id}/redeliver", status_code=202)
@requires_scope("submit")
def redeliver_batch_event(
    farm: FarmDep, caller: Caller, batch_id: str, event_id: str
) -> WebhookEvent:
    with farm.database.transaction() as session:
        job, _ = require_batch(session, caller.tenant, batch_id)
    return redeliver_event(farm, caller, job, event_id)
