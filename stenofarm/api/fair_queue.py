"""Fair queueing by API key: a per-key concurrency limit on the requests that are being worked on.

All requests share one interpreter and one thread pool, first come, first served, so one client's
burst would otherwise delay everybody else's next request. Requests that had to queue, and each
block of a long upload or download, also yield to requests that did not.
"""

import asyncio
from weakref import WeakValueDictionary

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stenofarm.api.aio import wait_for_event
from stenofarm.api.request_limits import has_body

MAX_CONCURRENT_PER_KEY = 2
# A request that takes longer is waiting for the store or the database, and lets the next one in.
PERMIT_SECONDS = 0.5
# So that bursts and transfers go on even if other requests never stop.
MAX_YIELD_SECONDS = 0.01


class _PriorityRequests:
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

    async def yield_to_priority(self) -> None:
        if self._count:
            await wait_for_event(self._none_left, MAX_YIELD_SECONDS)


class RequestPermit:
    """One request's hold on its key's concurrency limit. It expires after `PERMIT_SECONDS`."""

    def __init__(self, queue: asyncio.Semaphore, priority: _PriorityRequests) -> None:
        self._queue, self._priority = queue, priority
        self._expiry: asyncio.TimerHandle | None = None
        self._has_priority = False

    async def acquire(self, may_have_priority: bool = False) -> None:
        self.release()
        has_priority = may_have_priority and not self._queue.locked()
        await self._queue.acquire()
        # Another task of the same request may have taken one meanwhile.
        self.release()
        self._expiry = asyncio.get_running_loop().call_later(PERMIT_SECONDS, self.release)
        self._has_priority = has_priority
        if has_priority:
            self._priority.enter()
        else:
            await self._priority.yield_to_priority()

    def release(self) -> None:
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None
            self._queue.release()
            if self._has_priority:
                self._priority.leave()


def get_permit(request: HTTPConnection) -> RequestPermit:
    """Return a request's permit, to release before a long wait and to acquire after it."""
    permit: RequestPermit = request.scope["permit"]
    return permit


class FairQueueMiddleware:
    """Acquires a permit for each request, and releases it while the request does network I/O."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._priority = app, _PriorityRequests()
        self._queues: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        # The key has not been checked yet: that is part of the work.
        key = Headers(scope=scope).get("authorization")
        queue_key = f"key {key}" if key else f"path {scope['path']}"
        queue = self._queues.setdefault(queue_key, asyncio.Semaphore(MAX_CONCURRENT_PER_KEY))
        permit = scope["permit"] = RequestPermit(queue, self._priority)

        async def receiving() -> Message:
            permit.release()
            message = await receive()
            if message.get("more_body"):
                await self._priority.yield_to_priority()
            elif message["type"] == "http.request":
                await permit.acquire()
            return message

        async def sending(message: Message) -> None:
            permit.release()
            await send(message)
            if message.get("more_body"):
                await self._priority.yield_to_priority()

        try:
            await permit.acquire(may_have_priority=True)
            await self._app(scope, receiving if has_body(scope) else receive, sending)
        finally:
            permit.release()
