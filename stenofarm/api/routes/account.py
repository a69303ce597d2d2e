"""What a tenant has used, and may use."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stenofarm.api.auth import Caller, TheFarm, own_job
from stenofarm.models import quotas, tenants
from stenofarm.schemas import responses
from stenofarm.timebase import to_seconds

router = APIRouter()


@router.get("/v1/usage")
def get_usage(farm: TheFarm, caller: Caller) -> responses.Usage:
    with farm.database.transaction() as session:
        days = quotas.daily_usage(session, caller.tenant)
    return responses.Usage(
        tenant=caller.tenant,
        audio_seconds=to_seconds(sum(day.samples for day in days)),
        jobs=sum(day.jobs for day in days),
        days=[
            responses.UsageDay(day=day.day, audio_seconds=to_seconds(day.samples), jobs=day.jobs)
            for day in days
        ],
        limits=caller.limits,
    )


# MERGED FROM tickets:
# POST /v1/tickets, for what a browser asks for without headers.

TICKET_SECONDS = 15 * 60
LIVE = "live"


class TicketRequest(BaseModel, extra="forbid"):
    job_id: str | None = Field(
        None, description="Whose recording it opens. Else it opens /v1/live."
    )


@router.post("/v1/tickets", status_code=201)
def issue_ticket(farm: TheFarm, caller: Caller, wanted: TicketRequest) -> responses.Ticket:
    with farm.database.transaction() as session:
        subject = (
            LIVE if wanted.job_id is None else own_job(session, caller.tenant, wanted.job_id).id
        )
        ticket, expiry = tenants.issue_ticket(session, caller.key_id, subject, TICKET_SECONDS)
    return responses.Ticket(ticket=ticket, expires_at=expiry)
