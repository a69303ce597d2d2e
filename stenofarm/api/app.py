"""The application, and the server that runs it."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI

from stenofarm.api import audio, health, intake, jobs, problems, results
from stenofarm.api.endings import Endings
from stenofarm.farm import Farm

GRACE_SECONDS = 3
# Longer than clients and load balancers keep an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75


def create_app(farm: Farm) -> FastAPI:
    endings = Endings(farm.database)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        listener = asyncio.create_task(endings.listen())
        yield
        listener.cancel()

    # FastAPI's pages of documentation load scripts from other hosts.
    app = FastAPI(title="stenofarm", version="1", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.farm, app.state.endings = farm, endings
    problems.install(app)
    for routes in (intake, jobs, results, audio, health):
        app.include_router(routes.router)
    return app


def serve(farm: Farm, host: str, port: int, fd: int | None) -> None:
    config = uvicorn.Config(
        create_app(farm),
        host,
        port,
        log_config=None,
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    # Uvicorn's own `fd` option takes the socket for a Unix one, and leaves Nagle's delay on.
    uvicorn.Server(config).run(None if fd is None else [socket.socket(fileno=fd)])
