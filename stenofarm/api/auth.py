"""What a route is given: the farm, and the tenant whose key the request carries."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import Session

from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import fleet, jobs, quotas, tables, tenants
from stenofarm.schemas.responses import Limits


async def _farm(request: Request) -> Farm:
    farm: Farm = request.app.state.farm
    return farm


TheFarm = Annotated[Farm, Depends(_farm)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


@dataclass(frozen=True)
class Account:
    tenant: str
    limits: Limits
    key_id: str


def admit(farm: Farm, key: str) -> Account:
    refusal = "This key is unknown or revoked. The operator makes one: stenofarm keys create"
    return _admit(farm, lambda session: tenants.authenticate_key(session, key), refusal)


def admit_by_ticket(farm: Farm, ticket: str, subject: str) -> Account:
    refusal = "This ticket has expired, or is for something else. POST /v1/tickets gives one."
    return _admit(
        farm, lambda session: tenants.authenticate_ticket(session, ticket, subject), refusal
    )


def _admit(
    farm: Farm, find: Callable[[Session], tenants.Principal | None], refusal: str
) -> Account:
    with farm.database.transaction() as session:
        if (holder := find(session)) is None:
            raise FarmError("unauthorized", refusal)
        tenant = holder.tenant
        # It is written only when it has changed.
        tenant.shared_models = farm.settings.allowed_models
        account = Account(
            tenant.name, quotas.effective_limits(tenant, farm.settings), holder.key_id
        )
        quotas.check_rate_limit(session, tenant.name, account.limits.requests_per_minute)
    return account


def key_of(bearer: Bearer) -> str:
    if bearer is None:
        raise FarmError("unauthorized", "Send a key in the header Authorization: Bearer KEY.")
    return bearer.credentials


def key_revoked() -> FarmError:
    return FarmError("unauthorized", "This key was revoked. Ask the operator for another.")


def _account(request: Request, farm: TheFarm, bearer: Bearer) -> Account:
    account = admit(farm, key_of(bearer))
    # For as long as the request waits, it is checked again.
    request.state.key_id = account.key_id
    return account


Caller = Annotated[Account, Depends(_account)]


async def _tenant(caller: Caller) -> str:
    return caller.tenant


Tenant = Annotated[str, Depends(_tenant)]


def may_name_for(session: Session, farm: Farm, tenant: str) -> Callable[[str], bool]:
    default = fleet.default_model(session)
    return lambda model: tenants.may_use_model(tenant, model, default, farm.settings.allowed_models)


def _may_name(farm: TheFarm, tenant: Tenant) -> Callable[[str], bool]:
    with farm.database.transaction() as session:
        return may_name_for(session, farm, tenant)


# Says if the caller may name a model, and so may know of it.
MayName = Annotated[Callable[[str], bool], Depends(_may_name)]


def own_job(session: Session, tenant: str, job_id: str, lock: bool = False) -> tables.Job:
    """Another tenant's job looks the same as one that does not exist."""
    job = (
        jobs.find(session, job_id, tenant, lock)
        if re.fullmatch(tables.ID_PATTERN, job_id)
        else None
    )
    if job is None:
        raise FarmError("not_found", f"There is no job {job_id!r}. GET /v1/jobs lists yours.")
    return job
