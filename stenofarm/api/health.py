"""The probes for load balancers."""

from fastapi import APIRouter

from stenofarm.api.access import TheFarm

router = APIRouter()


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
