"""The application, and the server that runs it."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import FrameType

import uvicorn
from fastapi import Depends, FastAPI

from stenofarm.api import (
    audio,
    dashboard,
    fleet,
    health,
    intake,
    jobs,
    metrics,
    problems,
    results,
    tickets,
    uploads,
    usage,
    webhooks,
)
from stenofarm.api.assemblyai import intake as assemblyai_intake
from stenofarm.api.assemblyai import listing, transcripts
from stenofarm.api.bodies import SmallBodies
from stenofarm.api.endings import Endings
from stenofarm.api.live import route as live
from stenofarm.api.openai import audio as openai_audio
from stenofarm.api.openai import models
from stenofarm.api.queries import refuse_ignored_parameters
from stenofarm.farm import Farm

# For the requests in hand. Kubernetes waits 30 s by default.
DRAIN_SECONDS = 25
INTERRUPT_SECONDS = 3
# Longer than clients and load balancers keep an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75
_ROUTES = (
    *(intake, uploads, jobs, results, audio, tickets, webhooks, usage, live),
    *(assemblyai_intake, listing, transcripts, openai_audio, models, fleet),
)
# Probes, scrapers, mail programs and sign-in proxies add query parameters of their own.
_TAKING_ANY_QUERY = (health, metrics, dashboard)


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
    app.add_middleware(SmallBodies)
    for routes in _ROUTES:
        app.include_router(routes.router, dependencies=[Depends(refuse_ignored_parameters)])
    for routes in _TAKING_ANY_QUERY:
        app.include_router(routes.router)
    return app


def serve(farm: Farm, host: str, port: int, fd: int | None) -> None:
    app = create_app(farm)

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            app.state.endings.is_closing = True
            patience = DRAIN_SECONDS if sig == signal.SIGTERM else INTERRUPT_SECONDS
            config.timeout_graceful_shutdown = patience
            super().handle_exit(sig, frame)

    config = uvicorn.Config(
        app,
        host,
        port,
        log_config=None,
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        # A stream that is made to wait cannot answer a ping, and a silent one is ended anyway.
        ws_ping_interval=None,
        ws_per_message_deflate=False,
    )
    # Uvicorn's own `fd` option takes the socket for a Unix one, and leaves Nagle's delay on.
    Server(config).run(None if fd is None else [socket.socket(fileno=fd)])
