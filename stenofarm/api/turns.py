"""Fair queueing by key: each key has only so many requests being worked on, and the rest wait.

All requests share one interpreter and one pool of threads, first come, first served. A burst from
one client would otherwise stand in front of everybody else's next request.
"""

import asyncio
from weakref import WeakValueDictionary

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stenofarm.api.bodies import has_body

AT_ONCE = 2
# A request that takes longer is waiting for the store or the database, and lets the next one in.
TURN_SECONDS = 0.05


class Turn:
    """One request's place in its key's queue."""

    def __init__(self, queue: asyncio.Semaphore) -> None:
        self._queue = queue
        self._expiry: asyncio.TimerHandle | None = None

    async def take(self) -> None:
        self.end()
        await self._queue.acquire()
        # Another task of the same request may have taken one meanwhile.
        self.end()
        self._expiry = asyncio.get_running_loop().call_later(TURN_SECONDS, self.end)

    def end(self) -> None:
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None
            self._queue.release()


def turn_of(request: HTTPConnection) -> Turn:
    """A request that has waited for something takes another turn before it goes on."""
    turn: Turn = request.scope["turn"]
    return turn


class Turns:
    """A turn ends when the request waits for its body or begins to answer."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._queues: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        # The key has not been checked yet: that is part of the work.
        party = Headers(scope=scope).get("authorization") or scope["path"]
        queue = self._queues.setdefault(party, asyncio.Semaphore(AT_ONCE))
        turn = scope["turn"] = Turn(queue)

        async def receiving() -> Message:
            turn.end()
            message = await receive()
            if message["type"] == "http.request" and not message.get("more_body"):
                await turn.take()
            return message

        async def sending(message: Message) -> None:
            turn.end()
            await send(message)

        await turn.take()
        try:
            await self._app(scope, receiving if has_body(scope) else receive, sending)
        finally:
            turn.end()
