"""Runs the application under Uvicorn: CORS, timeouts, shutdown and limits on request heads."""

import asyncio
import ctypes
import gc
import resource
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stenofarm.api.app import create_app
from stenofarm.api.request_limits import PROGRESS_BYTES
from stenofarm.farm import Farm

# For in-flight requests. Kubernetes waits 30 s by default.
DRAIN_SECONDS = 25
INTERRUPT_SECONDS = 3
# Longer than clients and load balancers keep an idle connection, so that they close it first.
KEEP_ALIVE_SECONDS = 75
# A request needs the GIL again after each query, and by default a busy thread
# makes it wait 5 ms each time.
SWITCH_SECONDS = 0.0002
MMAP_THRESHOLD_BYTES = 512 * 2**10
_M_MMAP_THRESHOLD = -3
# Room for a live stream's context and hotwords, percent-encoded.
MAX_HEAD_BYTES = 64 * 2**10
MAX_QUERY_PARAMETERS = 1000
MAX_PIPELINED = 100
_TOO_LONG = f"The URL and the headers are over {MAX_HEAD_BYTES} bytes."


def serve(farm: Farm, host: str, port: int, fd: int | None) -> None:
    _tune_process()
    # Uvicorn's own `fd` option takes the socket for a Unix one, and leaves Nagle's delay on.
    create_server(farm, host, port).run(None if fd is None else [socket.socket(fileno=fd)])


def create_server(farm: Farm, host: str, port: int) -> uvicorn.Server:
    app = create_app(farm)

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            asyncio.get_running_loop().call_soon_threadsafe(app.state.notifier.close)
            seconds = DRAIN_SECONDS if sig == signal.SIGTERM else INTERRUPT_SECONDS
            config.timeout_graceful_shutdown = seconds
            super().handle_exit(sig, frame)

    protocol = partial(LimitedHttpProtocol, idle_seconds=farm.settings.request_idle_seconds)
    config = uvicorn.Config(
        _with_cors(app, farm.settings.cors_origins),
        host,
        port,
        http=protocol,  # type: ignore[arg-type]
        log_config=None,
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        # A client's address is never used, and its scheme only in the URLs of its own response.
        forwarded_allow_ips="*",
        # A stream that is made to wait cannot answer a ping, and a silent one is ended anyway.
        ws_ping_interval=None,
        ws_per_message_deflate=False,
    )
    return Server(config)


def _with_cors(app: ASGIApp, origins: list[str]) -> ASGIApp:
    """Let pages on these origins call the API. Keys are sent in headers, so cookies stay off.

    It wraps the whole application, as Starlette sends a 500 from outside any added middleware.
    """
    if not origins:
        return app
    return CORSMiddleware(
        app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
    )


def _tune_process() -> None:
    sys.setswitchinterval(SWITCH_SECONDS)
    # A full collection stops every request while it walks the objects of all the long polls.
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 10 * old)
    # Each long poll holds a socket, and the soft limit is often 1024. macOS refuses "unlimited".
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # glibc raises this threshold as it goes, and then keeps the memory of freed upload buffers.
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)


class LimitedHttpProtocol(HttpToolsProtocol):
    """Uvicorn's HTTP protocol, with limits on the size of a request's head and its duration.

    Uvicorn has neither, and the application sees a request only once its head is complete.
    `BodyLimitMiddleware` times the body.
    """

    def __init__(self, *arguments: Any, idle_seconds: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._idle_seconds = idle_seconds
        self._deadline: asyncio.TimerHandle | None = None
        self._fault: str | None = None
        # Since the parser last gave a head or some of a body, and since the deadline was set.
        self._unparsed_bytes = self._dropped_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._deadline is None and self.cycle and self.cycle.response_complete:
            self._set_deadline()
        self._unparsed_bytes += len(data)
        super().data_received(data)
        if self._unparsed_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(_TOO_LONG)

    def on_headers_complete(self) -> None:
        self._clear_deadline()
        self._unparsed_bytes = 0
        size = len(self.url) + sum(len(b"%b: %b\r\n" % header) for header in self.headers)
        if size > MAX_HEAD_BYTES:
            self._fault = _TOO_LONG
        elif self.url.count(b"&") >= MAX_QUERY_PARAMETERS:
            self._fault = f"The URL has over {MAX_QUERY_PARAMETERS} query parameters."
        elif len(self.pipeline) >= MAX_PIPELINED:
            self._fault = f"Over {MAX_PIPELINED} requests are pipelined."
        if self._fault:
            # It stops the parser, and Uvicorn then answers 400.
            raise ValueError(self._fault)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Keep draining after an error response, which most clients read only after sending."""
        self._unparsed_bytes = 0
        if self._deadline:
            self._dropped_bytes += len(body)
            if self._dropped_bytes >= PROGRESS_BYTES:
                self._set_deadline()
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and self.cycle.more_body:
            self._set_deadline()

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(self._fault or msg)

    def _set_deadline(self) -> None:
        self._clear_deadline()
        self._dropped_bytes = 0
        self._deadline = self.loop.call_later(self._idle_seconds, self.transport.close)

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None
