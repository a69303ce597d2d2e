"""Holds a request until its job ends. While it waits, it has no thread and makes no query."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from stenofarm import schemas
from stenofarm.api.access import key_revoked, own_job
from stenofarm.api.bodies import BodyError
from stenofarm.api.endings import Endings, Watch
from stenofarm.api.turns import turn_of
from stenofarm.farm import Farm
from stenofarm.models import fleet
from stenofarm.models.views import job_view


async def wait_for_end(request: Request, tenant: str, job_id: str, seconds: float) -> schemas.Job:
    """Give the job when it ends, when the time is up, or when there is no more use in waiting."""
    farm: Farm = request.app.state.farm

    def look() -> schemas.Job:
        with farm.database.transaction() as session:
            return job_view(own_job(session, tenant, job_id), fleet.alive(session))

    with endings_of(request).watch(job_id, request.state.key_id) as watch:
        job = await run_in_threadpool(look)
        if job.ended or seconds <= 0:
            return job
        with abandoned_on_disconnect(request, watch):
            await wait_for_news(request, watch, seconds)
    if watch.is_revoked:
        raise key_revoked()
    if watch.ended:
        return watch.ended
    has_left = watch.is_abandoned and not endings_of(request).is_closing
    return job if has_left else await run_in_threadpool(look)


async def wait_for_news(request: Request, watch: Watch, seconds: float) -> None:
    """Requests that wake together go on in turn."""
    turn = turn_of(request)
    turn.end()
    await watch.wait(seconds)
    await turn.take()


@contextmanager
def abandoned_on_disconnect(request: Request, watch: Watch) -> Iterator[None]:
    async def listen() -> None:
        with suppress(BodyError):
            while (await request.receive())["type"] != "http.disconnect":
                pass
        watch.abandon()

    listener = asyncio.create_task(listen())
    try:
        yield
    finally:
        listener.cancel()


async def is_over(request: Request) -> bool:
    """The server is stopping, or the client has gone."""
    return endings_of(request).is_closing or await request.is_disconnected()


def endings_of(request: Request) -> Endings:
    endings: Endings = request.app.state.endings
    return endings
