"""A tenant's controls over its data: the audit log and retention."""

from collections.abc import AsyncGenerator
from datetime import date, datetime, time
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BeforeValidator, WithJsonSchema
from starlette.concurrency import iterate_in_threadpool

from stenofarm.api.aio import run_query
from stenofarm.api.auth import Caller, FarmDep, TenantName
from stenofarm.api.fair_queue import get_permit
from stenofarm.api.jobs.read import streaming_response
from stenofarm.errors import FarmError
from stenofarm.models import audit, retention, tables
from stenofarm.schemas.controls import (
    AuditAction,
    AuditPage,
    Retention,
    RetentionChange,
    parse_time,
)

router = APIRouter(prefix="/v1")

MAX_PAGE = 1000
# For the OpenAPI document.
ALSO_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}

_Id = Annotated[str | None, Query(pattern=tables.ID_PATTERN)]
_DATE_OR_TIME = "A date in UTC, which is included, or an ISO 8601 time."
_AS_TEXT = WithJsonSchema({"type": "string"})
_Start = Annotated[datetime, BeforeValidator(parse_time), _AS_TEXT]
_End = Annotated[datetime, BeforeValidator(partial(parse_time, time_of_day=time.max)), _AS_TEXT]


def csv_headers(name: str) -> dict[str, str]:
    return {
        "Content-Type": "text/csv; charset=utf-8",
        "Content-Disposition": f'attachment; filename="{name}.csv"',
    }


def require_in_order(start: date | None, end: date | None) -> None:
    if start and end and start > end:
        raise FarmError("invalid_parameter", "from: it is after `to`. Swap them.")


@router.get("/audit", response_model=AuditPage, responses=ALSO_CSV)
async def get_audit_log(
    request: Request,
    farm: FarmDep,
    tenant: TenantName,
    job_id: _Id = None,
    key_id: _Id = None,
    action: AuditAction | None = None,
    start: Annotated[_Start | None, Query(alias="from", description=_DATE_OR_TIME)] = None,
    end: Annotated[_End | None, Query(alias="to", description=_DATE_OR_TIME)] = None,
    cursor: Annotated[str | None, Query(pattern=r"^audit_[0-9a-f]{30}$")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
    format: Literal["json", "csv"] = "json",
) -> AuditPage | Response:
    """A page of events, newest first. As CSV, every event that matches, oldest first."""
    require_in_order(start, end)
    wanted = audit.AuditFilter(tenant, job_id, key_id, action, start, end)
    if format == "json":
        found = await run_query(farm, audit.list_page, wanted, limit + 1, cursor)
        next_cursor = found[limit - 1].id if len(found) > limit else None
        return AuditPage(events=found[:limit], next_cursor=next_cursor)
    if paging := {"cursor", "limit"} & request.query_params.keys():
        message = f"{min(paging)}: the CSV has no pages. Narrow it with `from` and `to`."
        raise FarmError("invalid_parameter", message)

    async def blocks() -> AsyncGenerator[bytes, None]:
        async for block in iterate_in_threadpool(audit.export(farm.database, wanted, "csv")):
            yield block.encode()
            # So that a long export queues fairly.
            await get_permit(request).acquire()

    return await streaming_response(blocks(), headers=csv_headers("audit"))


@router.get("/retention")
def get_retention(farm: FarmDep, tenant: TenantName) -> Retention:
    with farm.database.transaction() as session:
        return retention.effective(session, tenant, farm.settings)


@router.put("/retention")
def set_retention(farm: FarmDep, caller: Caller, change: RetentionChange) -> Retention:
    """Choose how long data is kept. It applies to existing jobs too, within seconds."""
    with farm.database.transaction() as session:
        if days := change.model_dump(exclude_unset=True):
            retention.set_own(session, caller.tenant, farm.settings, days)
            caller.audit(session, "retention.changed", detail=retention.describe_change(days))
        return retention.effective(session, caller.tenant, farm.settings)
