"""Runs the costly part of a request, such as an export, in a child process of low priority.

That work is Python, so in a thread it would hold the interpreter's lock against every other
request. Children start on demand and end when idle. A tenant's work all goes to one of them, so
the kernel shares the cores between tenants. Each item is made only when it is asked for, so a
reader that stalls keeps nobody waiting.
"""

import asyncio
import pickle
import socket
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import TypeVar
from weakref import WeakValueDictionary

from anyio import to_thread
from starlette.requests import HTTPConnection

from stenofarm.errors import FarmError
from stenofarm.farm import Farm

T = TypeVar("T")
# It is pickled, so it is a module's function, or a `partial` of one.
Work = Callable[[Farm], Iterator[T]]

MAX_CHILDREN = 4
IDLE_SECONDS = 60
# Of one tenant. With one, an item that takes long would hold up all of that tenant's others.
ITEMS_AT_ONCE = 2
# Of one tenant. Each holds a thread and a megabyte or two in the child until it has been read.
OPEN_AT_ONCE = 256
LENGTH_BYTES = 4
SEND_BYTES = 256 * 2**10


class _Share:
    """What one tenant may have of the pool."""

    def __init__(self) -> None:
        self.open = asyncio.Semaphore(OPEN_AT_ONCE)
        self.items = asyncio.Semaphore(ITEMS_AT_ONCE)


class _Child:
    """It gets a socket for each piece of work over its stdin, and ends when that closes."""

    def __init__(self, farm: Farm) -> None:
        self.tenants: Counter[str] = Counter()
        self.idle: asyncio.TimerHandle | None = None
        self._settings = farm.settings
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        with theirs:
            command = [sys.executable, "-P", "-m", "stenofarm.api.process_pool_child"]
            self._process = subprocess.Popen(command, stdin=theirs.fileno())
        threading.Thread(target=self._process.wait, daemon=True).start()

    @property
    def is_usable(self) -> bool:
        return self._process.returncode is None and self._control.fileno() != -1

    def close(self) -> None:
        self._control.close()

    async def run(self, work: Work[T], limiter: asyncio.Semaphore) -> AsyncGenerator[T, None]:
        async with limiter:
            ours, theirs = socket.socketpair()
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            try:
                with theirs:
                    socket.send_fds(self._control, [b"w"], [theirs.fileno()])
                await _send(writer, (self._settings, work))
                reply = await _reply(reader)
            except BaseException:
                writer.close()
                raise
        with closing(writer):
            while reply:
                yield pickle.loads(reply)
                async with limiter:
                    writer.write(b"n")
                    reply = await _reply(reader)


async def _send(writer: asyncio.StreamWriter, value: object) -> None:
    """Pickle it in blocks. To copy a body of megabytes at once would hold up the event loop."""
    pieces: list[bytes] = []
    # With protocol 5, a large bytearray is written as it is.
    pickle.dump(value, SimpleNamespace(write=pieces.append), protocol=5)
    for piece in pieces:
        for start in range(0, len(piece), SEND_BYTES):
            writer.write(piece[start : start + SEND_BYTES])
            await writer.drain()


async def _reply(reader: asyncio.StreamReader) -> bytes:
    """Give a pickled item, or nothing at the end. A negative length announces an error."""
    length = int.from_bytes(await reader.readexactly(LENGTH_BYTES), signed=True)
    data = await reader.readexactly(abs(length))
    if length < 0:
        raise FarmError(*pickle.loads(data))
    return data


class Pool:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._children: list[_Child] = []
        self._is_thread_busy = False
        self._shares: WeakValueDictionary[str, _Share] = WeakValueDictionary()

    async def stream(self, tenant: str, work: Work[T], is_small: bool) -> AsyncGenerator[T, None]:
        """Small work does not wait for a child to start, unless there is much of it at once."""
        if is_small and not self._is_thread_busy and not self._has_room_for(tenant):
            self._is_thread_busy = True
            try:
                made = await to_thread.run_sync(lambda: list(work(self._farm)))
            finally:
                self._is_thread_busy = False
            for item in made:
                yield item
            return
        share = self._shares.setdefault(tenant, _Share())
        try:
            async with share.open:
                with self._child_for(tenant) as child:
                    async with aclosing(child.run(work, share.items)) as items:
                        async for item in items:
                            yield item
        except (OSError, asyncio.IncompleteReadError) as error:
            message = "The process that was working on this has ended. Try again shortly."
            raise FarmError("unavailable", message) from error

    async def call(self, tenant: str, function: Callable[[], T]) -> T:
        (result,) = [each async for each in self.stream(tenant, partial(_once, function), False)]
        return result

    def close(self) -> None:
        for child in self._children:
            child.close()

    @contextmanager
    def _child_for(self, tenant: str) -> Iterator[_Child]:
        child = self._choose(tenant)
        child.tenants[tenant] += 1
        if child.idle:
            child.idle.cancel()
        try:
            yield child
        finally:
            child.tenants -= Counter([tenant])
            if not child.tenants:
                child.idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, child.close)

    def _choose(self, tenant: str) -> _Child:
        """Give the tenant's own child, else a free one, else a new one, else the least shared."""
        if not self._has_room_for(tenant) and len(self._children) < MAX_CHILDREN:
            self._children.append(_Child(self._farm))
        return min(self._children, key=lambda each: (tenant not in each.tenants, len(each.tenants)))

    def _has_room_for(self, tenant: str) -> bool:
        self._children = [each for each in self._children if each.is_usable]
        return any(tenant in each.tenants or not each.tenants for each in self._children)


def _once(function: Callable[[], T], _: Farm) -> Iterator[T]:
    yield function()


def pool_of(request: HTTPConnection) -> Pool:
    pool: Pool = request.app.state.pool
    return pool
