"""What a route is given: the farm, and the tenant whose key the request carries."""

import re
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import Session

from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import ids, jobs, tenants
from stenofarm.models.tables import Job


async def _farm(request: Request) -> Farm:
    farm: Farm = request.app.state.farm
    return farm


TheFarm = Annotated[Farm, Depends(_farm)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _tenant(farm: TheFarm, bearer: _Bearer) -> str:
    if bearer is None:
        raise PermanentError("unauthorized", "Send a key in the header Authorization: Bearer KEY.")
    with farm.database.transaction() as session:
        tenant = tenants.tenant_of(session, bearer.credentials)
    if tenant is None:
        message = "This key is unknown or revoked. The operator makes one: stenofarm keys create"
        raise PermanentError("unauthorized", message)
    return tenant


Tenant = Annotated[str, Depends(_tenant)]


def own_job(session: Session, tenant: str, job_id: str, lock: bool = False) -> Job:
    """Another tenant's job looks the same as one that does not exist."""
    job = jobs.find(session, job_id, tenant, lock) if re.fullmatch(ids.PATTERN, job_id) else None
    if job is None:
        raise PermanentError("not_found", f"There is no job {job_id!r}. GET /v1/jobs lists yours.")
    return job
