"""The application, and the server that runs it."""

import asyncio
import ctypes
import gc
import resource
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from types import FrameType

import uvicorn
from fastapi import Depends, FastAPI

from stenofarm.api import dashboard, errors
from stenofarm.api.assemblyai import intake as assemblyai_intake
from stenofarm.api.assemblyai import listing, transcripts
from stenofarm.api.errors import refuse_ignored_parameters
from stenofarm.api.jobs.receive import Uploads
from stenofarm.api.jobs.wait import Endings
from stenofarm.api.limits import BodyLimits, Turns
from stenofarm.api.live import route as live
from stenofarm.api.openai import audio as openai_audio
from stenofarm.api.openai import models
from stenofarm.api.process_pool import Pool
from stenofarm.api.routes import account, fleet, jobs, monitoring, uploads, webhooks
from stenofarm.api.server import Connection
from stenofarm.farm import Farm

# For the requests in hand. Kubernetes waits 30 s by default.
DRAIN_SECONDS = 25
INTERRUPT_SECONDS = 3
# Longer than clients and load balancers keep an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75
# A request needs the interpreter's lock again after each query, and by default a busy thread
# makes it wait 5 ms each time.
SWITCH_SECONDS = 0.0002
MMAP_THRESHOLD_BYTES = 512 * 2**10
_M_MMAP_THRESHOLD = -3
_ROUTES = (
    *(jobs, uploads, account, webhooks, live),
    *(assemblyai_intake, listing, transcripts, openai_audio, models, fleet),
)
# Probes, scrapers, mail programs and sign-in proxies add query parameters of their own.
_TAKING_ANY_QUERY = (monitoring, dashboard)


def create_app(farm: Farm) -> FastAPI:
    endings, pool = Endings(farm.database), Pool(farm)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        listener = asyncio.create_task(endings.run())
        yield
        listener.cancel()
        pool.close()

    # FastAPI's pages of documentation load scripts from other hosts.
    app = FastAPI(title="stenofarm", version="1", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.farm, app.state.endings = farm, endings
    app.state.pool, app.state.uploads = pool, Uploads()
    errors.install(app)
    app.add_middleware(Turns)
    # The last is nearest to the client, so that waiting for a turn is not taken for a stall.
    app.add_middleware(BodyLimits, farm.settings.request_idle_seconds)
    for routes in _ROUTES:
        app.include_router(routes.router, dependencies=[Depends(refuse_ignored_parameters)])
    for routes in _TAKING_ANY_QUERY:
        app.include_router(routes.router)
    return app


def server_for(farm: Farm, host: str, port: int) -> uvicorn.Server:
    app = create_app(farm)

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            asyncio.get_running_loop().call_soon_threadsafe(app.state.endings.close)
            patience = DRAIN_SECONDS if sig == signal.SIGTERM else INTERRUPT_SECONDS
            config.timeout_graceful_shutdown = patience
            super().handle_exit(sig, frame)

    protocol = partial(Connection, idle_seconds=farm.settings.request_idle_seconds)
    config = uvicorn.Config(
        app,
        host,
        port,
        http=protocol,  # type: ignore[arg-type]
        log_config=None,
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        # A client's address is never used, and its scheme only in the URLs of its own answer.
        forwarded_allow_ips="*",
        # A stream that is made to wait cannot answer a ping, and a silent one is ended anyway.
        ws_ping_interval=None,
        ws_per_message_deflate=False,
    )
    return Server(config)


def serve(farm: Farm, host: str, port: int, fd: int | None) -> None:
    _tune_process()
    # Uvicorn's own `fd` option takes the socket for a Unix one, and leaves Nagle's delay on.
    server_for(farm, host, port).run(None if fd is None else [socket.socket(fileno=fd)])


def _tune_process() -> None:
    sys.setswitchinterval(SWITCH_SECONDS)
    # A full collection stops every request while it walks the objects of all the long polls.
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 10 * old)
    # Each long poll holds a socket, and the soft limit is often 1024. macOS refuses "unlimited".
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # glibc raises this threshold as it goes, and then keeps the memory of freed upload buffers.
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
