"""The probes for load balancers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from stenofarm.api.access import TheFarm
from stenofarm.api.dialects import problem
from stenofarm.outages import explain

router = APIRouter()

# Within the 5 s that probes commonly get.
READY_SECONDS = 4
# Checks of a service that hangs must not use up the threads that serve requests.
_CHECKS = ThreadPoolExecutor(8, "readyz")


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", response_model=dict[str, str])
async def ready(request: Request, farm: TheFarm) -> Response:
    """Intake needs a database that takes writes, and the store. Jobs can wait for the rest."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + READY_SECONDS
    checks = {"the database": farm.database.check, "the object store": farm.storage.check}
    for service, check in checks.items():
        try:
            async with asyncio.timeout_at(deadline):
                await loop.run_in_executor(_CHECKS, check)
        except Exception as error:
            if not (isinstance(error, TimeoutError) or explain(error)):
                raise
            detail = f"The farm cannot reach {service}. `stenofarm doctor` says why."
            return problem(request, 503, "unavailable", detail, {"Retry-After": str(READY_SECONDS)})
    return JSONResponse({"status": "ok"})
