"""What a tenant sees besides its jobs: its key, usage and tickets, and its models' workers."""

from collections import Counter
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, BeforeValidator, Field

from stenofarm.api.auth import (
    LIVE_TICKET_SUBJECT,
    Caller,
    FarmDep,
    MayUseModel,
    TenantName,
    require_job,
    requires_scope,
)
from stenofarm.api.routes.controls import ALSO_CSV, csv_headers, require_in_order
from stenofarm.models import fleet, metrics, quotas, tables, task_queue, tenants
from stenofarm.models.views import worker_view
from stenofarm.schemas import responses
from stenofarm.schemas.controls import Key, parse_day
from stenofarm.text.spreadsheets import csv_text
from stenofarm.timebase import to_seconds

router = APIRouter(prefix="/v1")

TICKET_SECONDS = 15 * 60
_DAY = "A day in UTC, which is included."
_Day = Annotated[date, BeforeValidator(parse_day)]


@router.get("/key")
def get_key(farm: FarmDep, caller: Caller) -> Key:
    """The key that this request was sent with."""
    with farm.database.transaction() as session:
        key = session.get_one(tables.ApiKey, caller.key_id)
    return Key.model_validate(key, from_attributes=True)


@router.get("/usage", response_model=responses.Usage, responses=ALSO_CSV)
def get_usage(
    farm: FarmDep,
    caller: Caller,
    first: Annotated[_Day | None, Query(alias="from", description=_DAY)] = None,
    last: Annotated[_Day | None, Query(alias="to", description=_DAY)] = None,
    format: Literal["json", "csv"] = "json",
) -> responses.Usage | Response:
    require_in_order(first, last)
    with farm.database.transaction() as session:
        rows = quotas.daily_usage(session, caller.tenant, first, last)
    days = [
        responses.UsageDay(day=row.day, audio_seconds=to_seconds(row.samples), jobs=row.jobs)
        for row in rows
    ]
    if format == "csv":
        table = [responses.UsageDay.model_fields, *(day.model_dump().values() for day in days)]
        return Response(csv_text(table), headers=csv_headers("usage"))
    return responses.Usage(
        tenant=caller.tenant,
        audio_seconds=to_seconds(sum(row.samples for row in rows)),
        jobs=sum(row.jobs for row in rows),
        days=days,
        limits=caller.limits,
    )


class TicketRequest(BaseModel, extra="forbid", json_schema_extra={"examples": [{}]}):
    job_id: str | None = Field(
        None, description="Whose recording it opens. Else it opens /v1/live."
    )


@router.post("/tickets", status_code=201)
@requires_scope("read")
def issue_ticket(farm: FarmDep, caller: Caller, wanted: TicketRequest) -> responses.Ticket:
    if wanted.job_id is None:
        caller.require_scope("submit")
    with farm.database.transaction() as session:
        subject = (
            LIVE_TICKET_SUBJECT
            if wanted.job_id is None
            else require_job(session, caller.tenant, wanted.job_id).id
        )
        ticket, expiry = tenants.issue_ticket(session, caller.key_id, subject, TICKET_SECONDS)
    return responses.Ticket(ticket=ticket, expires_at=expiry)


@router.get("/workers")
def list_workers(farm: FarmDep, tenant: TenantName, may_use: MayUseModel) -> responses.Fleet:
    with farm.database.transaction() as session:
        return responses.Fleet(
            default_model=fleet.default_model(session),
            workers=[
                worker_view(w, tenant, may_use)
                for w in fleet.model_workers(session)
                if may_use(w.model)
            ],
        )


@router.get("/load")
def get_load(farm: FarmDep, may_use: MayUseModel) -> responses.Load:
    with farm.database.transaction() as session:
        workers = [worker for worker in fleet.model_workers(session) if may_use(worker.model)]
        backlog = metrics.backlog_seconds(metrics.open_tasks(session), workers)
        running = Counter(task.worker for task in task_queue.in_flight(session))
    return responses.Load(
        backlog=[
            responses.Backlog(model=model, accelerator=accelerator, audio_seconds=seconds)
            for (model, accelerator), seconds in sorted(backlog.items())
            if may_use(model)
        ],
        running={worker.id: running[worker.id] for worker in workers},
        throughput=round(sum((worker.speed or 0) * running[worker.id] for worker in workers), 3),
    )
