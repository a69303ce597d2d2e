"""Asyncio helpers: a database query off the event loop, and a wait with a timeout."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

from starlette.concurrency import run_in_threadpool

from stenofarm.farm import Farm
from stenofarm.models.database import Session

T = TypeVar("T")
Args = TypeVarTuple("Args")


async def run_query(farm: Farm, query: Callable[[Session, *Args], T], *args: *Args) -> T:
    """Run `query(session, *args)` in a thread, in a transaction of its own."""

    def run() -> T:
        with farm.database.transaction() as session:
            return query(session, *args)

    return await run_in_threadpool(run)


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Wait until the event is set or the time is up. `asyncio.wait_for` can lose a cancellation."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
