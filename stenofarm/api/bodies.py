"""Limits on a request's body: how long it may stall, and its size where it is read whole."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BYTES = 64 * 2**10
# A body that brings less than this in the idle time has stalled. By default that is 1 kbit/s.
PROGRESS_BYTES = 4 * 2**10
# They stream their bodies, under limits of their own.
_INTAKE = ("/v1/jobs", "/v1/audio/transcriptions", "/v1/audio/translations", "/v2/upload")


class BodyError(HTTPException):
    """FastAPI takes any other exception here for a body that it cannot parse."""

    def __init__(self, status: int, code: str, message: str, **headers: str) -> None:
        super().__init__(status, message, headers)
        self.code = code


def has_body(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    return "transfer-encoding" in headers or headers.get("content-length", "0") != "0"


class BodyLimits:
    """FastAPI reads a JSON body before it looks at the key."""

    def __init__(self, app: ASGIApp, idle_seconds: float) -> None:
        self._app, self._idle_seconds = app, idle_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and has_body(scope):
            receive = _Body(receive, self._idle_seconds, scope["path"] in _INTAKE).receive
        await self._app(scope, receive, send)


class _Body:
    """Only the time spent waiting for the client counts, and not that spent on what it sent."""

    def __init__(self, receive: Receive, idle_seconds: float, may_be_large: bool) -> None:
        self._receive, self._idle_seconds, self._may_be_large = receive, idle_seconds, may_be_large
        self._seconds_left = idle_seconds
        self._size = self._size_at_progress = 0
        self._is_whole = False

    async def receive(self) -> Message:
        if self._is_whole:
            return await self._receive()
        start = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left):
                message = await self._receive()
        except TimeoutError:
            detail = (
                f"The body stalled for {self._idle_seconds:g} s (STENOFARM_REQUEST_IDLE_SECONDS), "
                "and nothing of it was kept. Send it again."
            )
            raise BodyError(408, "request_timeout", detail, Connection="close") from None
        self._seconds_left -= time.monotonic() - start
        self._size += len(message.get("body", b""))
        self._is_whole = not message.get("more_body")
        if self._size >= self._size_at_progress + PROGRESS_BYTES:
            self._seconds_left, self._size_at_progress = self._idle_seconds, self._size
        if self._size > MAX_BYTES and not self._may_be_large:
            detail = f"The body is over {MAX_BYTES} bytes. This route takes only a little JSON."
            raise BodyError(413, "too_large", detail)
        return message
