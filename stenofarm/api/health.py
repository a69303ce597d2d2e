"""The fleet, and the probes for load balancers."""

from fastapi import APIRouter

from stenofarm import schemas
from stenofarm.api.access import Tenant, TheFarm
from stenofarm.models import fleet
from stenofarm.models.views import worker_view

router = APIRouter()


@router.get("/v1/workers")
def list_workers(farm: TheFarm, _: Tenant) -> schemas.Fleet:
    with farm.database.transaction() as session:
        return schemas.Fleet(
            default_model=fleet.default_model(session),
            workers=[worker_view(worker) for worker in fleet.alive(session)],
        )


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz")
def ready(farm: TheFarm) -> dict[str, str]:
    """Intake needs the database and the store. It can do without the broker and the workers."""
    farm.database.check()
    farm.storage.check()
    return {"status": "ok"}
