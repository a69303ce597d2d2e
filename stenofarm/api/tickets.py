"""POST /v1/tickets, for what a browser asks for without headers."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stenofarm import schemas
from stenofarm.api.access import Caller, TheFarm, own_job
from stenofarm.models import tickets

router = APIRouter()

TICKET_SECONDS = 15 * 60
LIVE = "live"


class TicketRequest(BaseModel, extra="forbid"):
    job_id: str | None = Field(
        None, description="Whose recording it opens. Else it opens /v1/live."
    )


@router.post("/v1/tickets", status_code=201)
def issue_ticket(farm: TheFarm, caller: Caller, wanted: TicketRequest) -> schemas.Ticket:
    with farm.database.transaction() as session:
        subject = (
            LIVE if wanted.job_id is None else own_job(session, caller.tenant, wanted.job_id).id
        )
        ticket, expiry = tickets.issue(session, caller.key_id, subject, TICKET_SECONDS)
    return schemas.Ticket(ticket=ticket, expires_at=expiry)
