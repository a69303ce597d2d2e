"""What a route is given: the farm, and the tenant whose key the request carries."""

import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import Session

from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import ids, jobs, limits, tenants
from stenofarm.models.tables import Job
from stenofarm.schemas import Limits


async def _farm(request: Request) -> Farm:
    farm: Farm = request.app.state.farm
    return farm


TheFarm = Annotated[Farm, Depends(_farm)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


@dataclass(frozen=True)
class Account:
    tenant: str
    limits: Limits


def _account(farm: TheFarm, bearer: _Bearer) -> Account:
    if bearer is None:
        raise PermanentError("unauthorized", "Send a key in the header Authorization: Bearer KEY.")
    with farm.database.transaction() as session:
        tenant = tenants.tenant_of(session, bearer.credentials)
        if tenant is None:
            message = (
                "This key is unknown or revoked. The operator makes one: stenofarm keys create"
            )
            raise PermanentError("unauthorized", message)
        account = Account(tenant.name, limits.of(tenant, farm.settings))
        limits.spend_request(session, tenant.name, account.limits.requests_per_minute)
    return account


Caller = Annotated[Account, Depends(_account)]


async def _tenant(caller: Caller) -> str:
    return caller.tenant


Tenant = Annotated[str, Depends(_tenant)]


def own_job(session: Session, tenant: str, job_id: str, lock: bool = False) -> Job:
    """Another tenant's job looks the same as one that does not exist."""
    job = jobs.find(session, job_id, tenant, lock) if re.fullmatch(ids.PATTERN, job_id) else None
    if job is None:
        raise PermanentError("not_found", f"There is no job {job_id!r}. GET /v1/jobs lists yours.")
    return job
