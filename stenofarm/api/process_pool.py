"""Runs the costly part of a request, such as an export, in a child process of low priority.

That work is Python, so in a thread it would hold the GIL against every other request. Children
start on demand and end when idle. A tenant's work all goes to one of them, so the kernel shares the
cores between tenants. Each item is made only on request, so a stalled reader blocks nobody.
"""

from __future__ import annotations

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from anyio import to_thread

from stenofarm import logs
from stenofarm.errors import FarmError

# A child runs this module, and must lower its priority and ignore signals before any slow import.
if TYPE_CHECKING:
    from starlette.requests import HTTPConnection

    from stenofarm.farm import Farm

T = TypeVar("T")
# It is pickled, so it is a module's function, or a `partial` of one.
Work = Callable[["Farm"], Iterator[T]]

MAX_CHILDREN = 4
IDLE_SECONDS = 60
# Per tenant. With one, an item that takes long would hold up all of that tenant's others.
MAX_CONCURRENT_ITEMS = 2
# Per tenant. Each holds a thread and a megabyte or two in the child until it has been read.
MAX_OPEN_STREAMS = 256
LENGTH_BYTES = 4
SEND_BYTES = 256 * 2**10
# About a quarter of a contested core. With much less, busy model workers would starve exports.
NICENESS = 5


class ProcessPool:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._children: list[_PoolProcess] = []
        self._is_thread_busy = False
        self._tenant_limits: WeakValueDictionary[str, _TenantLimits] = WeakValueDictionary()

    async def stream(self, tenant: str, work: Work[T], is_small: bool) -> AsyncGenerator[T, None]:
        """Yield the items of `work`. One small piece at a time may run in a thread instead.

        That saves waiting for a child to start.
        """
        if is_small and not self._is_thread_busy and not self._has_child_for(tenant):
            self._is_thread_busy = True
            try:
                results = await to_thread.run_sync(lambda: list(work(self._farm)))
            finally:
                self._is_thread_busy = False
            for item in results:
                yield item
            return
        limits = self._tenant_limits.setdefault(tenant, _TenantLimits())
        try:
            async with limits.open:
                with self._child_for(tenant) as child:
                    async with aclosing(child.run(work, limits.items)) as items:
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
    def _child_for(self, tenant: str) -> Iterator[_PoolProcess]:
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

    def _choose(self, tenant: str) -> _PoolProcess:
        """Return the tenant's child, else a free one, else a new one, else the least shared."""
        if not self._has_child_for(tenant) and len(self._children) < MAX_CHILDREN:
            self._children.append(_PoolProcess(self._farm))
        return min(self._children, key=lambda each: (tenant not in each.tenants, len(each.tenants)))

    def _has_child_for(self, tenant: str) -> bool:
        self._children = [each for each in self._children if each.is_usable]
        return any(tenant in each.tenants or not each.tenants for each in self._children)


def get_pool(request: HTTPConnection) -> ProcessPool:
    pool: ProcessPool = request.app.state.pool
    return pool


def _once(function: Callable[[], T], _: Farm) -> Iterator[T]:
    yield function()


class _TenantLimits:
    """One tenant's concurrency limits."""

    def __init__(self) -> None:
        self.open = asyncio.Semaphore(MAX_OPEN_STREAMS)
        self.items = asyncio.Semaphore(MAX_CONCURRENT_ITEMS)


class _PoolProcess:
    """A child process. It gets a socket for each piece of work over stdin, and exits at EOF."""

    def __init__(self, farm: Farm) -> None:
        self.tenants: Counter[str] = Counter()
        self.idle: asyncio.TimerHandle | None = None
        self._settings = farm.settings
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        with theirs:
            command = [sys.executable, "-P", "-m", "stenofarm.api.process_pool"]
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
    """Return a pickled item, or no bytes at the end. A negative length announces an error."""
    length = int.from_bytes(await reader.readexactly(LENGTH_BYTES), signed=True)
    data = await reader.readexactly(abs(length))
    if length < 0:
        raise FarmError(*pickle.loads(data))
    return data


# The rest runs in the child. Each piece of work has a socket and a thread.
_farm: Farm | None = None
_import_lock = threading.Lock()


def main() -> None:
    os.nice(NICENESS)
    # The API finishes its in-flight requests when it is asked to stop, and needs us for that.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    logs.configure(structured=True)
    control = socket.socket(fileno=sys.stdin.fileno())
    with suppress(OSError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            threading.Thread(target=_serve, args=descriptors, daemon=True).start()
    os._exit(0)


def _serve(descriptor: int) -> None:
    hung_up = (OSError, EOFError, pickle.UnpicklingError)
    with socket.socket(fileno=descriptor) as channel, suppress(*hung_up):
        _work(channel)


def _work(channel: socket.socket) -> None:
    global _farm
    # One thread at a time, as unpickling imports modules.
    with _import_lock:
        from stenofarm.api.errors import to_farm_error
        from stenofarm.farm import Farm

        with channel.makefile("rb") as file:
            settings, work = pickle.load(file)
        _farm = _farm or Farm(settings)

    def reply(data: bytes, sign: int = 1) -> None:
        channel.sendall((sign * len(data)).to_bytes(LENGTH_BYTES, signed=True) + data)

    try:
        for item in work(_farm):
            try:
                reply(pickle.dumps(item))
                if not channel.recv(1):
                    return
            except OSError:
                return
    except Exception as error:
        failure = to_farm_error(error)
        reply(pickle.dumps((failure.code, failure.message)), sign=-1)
    else:
        reply(b"")


if __name__ == "__main__":
    main()
