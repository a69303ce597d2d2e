"""Assembles the FastAPI application: shared state, middleware, native routes and dialects."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Depends, FastAPI
from starlette.routing import WebSocketRoute

from stenofarm.api import dashboard, errors
from stenofarm.api.fair_queue import FairQueueMiddleware
from stenofarm.api.jobs.receive import UploadLimiter
from stenofarm.api.jobs.wait import JobEndNotifier
from stenofarm.api.live import route as live
from stenofarm.api.process_pool import ProcessPool
from stenofarm.api.request_limits import BodyLimitMiddleware, reject_unknown_query_parameters
from stenofarm.api.routes import (
    account,
    batches,
    controls,
    jobs,
    monitoring,
    revisions,
    search,
    transcripts,
    uploads,
    voices,
    webhooks,
)
from stenofarm.farm import Farm
from stenofarm.models.dialects import all_dialects


def create_app(farm: Farm) -> FastAPI:
    notifier, pool = JobEndNotifier(farm), ProcessPool(farm)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        listener = asyncio.create_task(notifier.run())
        yield
        listener.cancel()
        pool.close()

    # FastAPI's pages of documentation load scripts from other hosts.
    app = FastAPI(title="stenofarm", version="1", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.farm, app.state.notifier = farm, notifier
    app.state.pool, app.state.uploads = pool, UploadLimiter()
    app.add_middleware(FairQueueMiddleware)
    # The last added is outermost, so that waiting for a permit is not taken for a stall.
    app.add_middleware(BodyLimitMiddleware, farm.settings.request_idle_seconds)
    native = (
        jobs,
        transcripts,
        revisions,
        search,
        batches,
        uploads,
        voices,
        account,
        controls,
        webhooks,
        live,
    )
    routers = [module.router for module in native]
    routers += [router for dialect in all_dialects() for router in dialect.routers()]
    for router in routers:
        app.include_router(router, dependencies=[Depends(reject_unknown_query_parameters)])
    routes = (route for router in routers for route in router.routes)
    errors.install(app, sorted(each.path for each in routes if isinstance(each, WebSocketRoute)))
    # Probes, scrapers, mail programs and sign-in proxies add query parameters of their own.
    app.include_router(monitoring.router)
    app.include_router(dashboard.router)
    return app
