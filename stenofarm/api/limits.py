"""Limits on a request's body: how long it may stall, and its size where it is read whole."""

import asyncio
import time
from contextlib import suppress
from weakref import WeakValueDictionary

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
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


# MERGED FROM turns:
# Fair queueing by key: each key has only so many requests being worked on, and the rest wait.
# All requests share one interpreter and one pool of threads, first come, first served. A burst fro
# one client would otherwise stand in front of everybody else's next request. Such a burst,
# and each block of a long upload or download, also gives way to requests that came on their own.

AT_ONCE = 2
# A request that takes longer is waiting for the store or the database, and lets the next one in.
TURN_SECONDS = 0.5
# So that bursts and transfers go on even if other requests never let up.
GIVE_WAY_SECONDS = 0.01


class _Priority:
    """Counts the requests that are being worked on without having had to queue."""

    def __init__(self) -> None:
        self._count = 0
        self._none_left = asyncio.Event()

    def enter(self) -> None:
        self._count += 1
        self._none_left.clear()

    def leave(self) -> None:
        self._count -= 1
        if not self._count:
            self._none_left.set()

    async def give_way(self) -> None:
        if self._count:
            with suppress(TimeoutError):
                async with asyncio.timeout(GIVE_WAY_SECONDS):
                    await self._none_left.wait()


class Turn:
    """One request's place in its key's queue."""

    def __init__(self, queue: asyncio.Semaphore, priority: _Priority) -> None:
        self._queue, self._priority = queue, priority
        self._expiry: asyncio.TimerHandle | None = None
        self._has_priority = False

    async def take(self, may_have_priority: bool = False) -> None:
        self.end()
        has_priority = may_have_priority and not self._queue.locked()
        await self._queue.acquire()
        # Another task of the same request may have taken one meanwhile.
        self.end()
        self._expiry = asyncio.get_running_loop().call_later(TURN_SECONDS, self.end)
        self._has_priority = has_priority
        if has_priority:
            self._priority.enter()
        else:
            await self._priority.give_way()

    def end(self) -> None:
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None
            self._queue.release()
            if self._has_priority:
                self._priority.leave()


def turn_of(request: HTTPConnection) -> Turn:
    """A request that has waited for something takes another turn before it goes on."""
    turn: Turn = request.scope["turn"]
    return turn


class Turns:
    """A turn ends when the request waits for its body or begins to answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._priority = app, _Priority()
        self._queues: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        # The key has not been checked yet: that is part of the work.
        key = Headers(scope=scope).get("authorization")
        party = f"key {key}" if key else f"path {scope['path']}"
        queue = self._queues.setdefault(party, asyncio.Semaphore(AT_ONCE))
        turn = scope["turn"] = Turn(queue, self._priority)

        async def receiving() -> Message:
            turn.end()
            message = await receive()
            if message.get("more_body"):
                await self._priority.give_way()
            elif message["type"] == "http.request":
                await turn.take()
            return message

        async def sending(message: Message) -> None:
            turn.end()
            await send(message)
            if message.get("more_body"):
                await self._priority.give_way()

        try:
            await turn.take(may_have_priority=True)
            await self._app(scope, receiving if has_body(scope) else receive, sending)
        finally:
            turn.end()
