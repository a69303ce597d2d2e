"""Holds a request until its job ends."""

import asyncio
import time
from contextlib import suppress

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from stenofarm import schemas
from stenofarm.api.access import own_job
from stenofarm.api.endings import Endings
from stenofarm.farm import Farm
from stenofarm.models import fleet
from stenofarm.models.views import job_view

# A notification is lost if it is sent while the API reconnects.
LOOK_AGAIN_SECONDS = 2


async def wait_for_end(request: Request, tenant: str, job_id: str, seconds: float) -> schemas.Job:
    """Give the job when it ends, when the time is up, or when there is no more use in waiting."""
    farm: Farm = request.app.state.farm
    endings: Endings = request.app.state.endings

    def look() -> schemas.Job:
        with farm.database.transaction() as session:
            return job_view(own_job(session, tenant, job_id), fleet.alive(session))

    deadline = time.monotonic() + seconds
    with endings.watch(job_id) as ended:
        while True:
            ended.clear()
            job = await run_in_threadpool(look)
            left = deadline - time.monotonic()
            if job.ended or left <= 0 or await is_over(request):
                return job
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), min(left, LOOK_AGAIN_SECONDS))


async def is_over(request: Request) -> bool:
    """The server is stopping, or the client has gone."""
    endings: Endings = request.app.state.endings
    return endings.is_closing or await request.is_disconnected()
