"""A stream's claim to a slot: it waits its turn, and lasts while its key is valid."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from stenofarm.api.auth import Account, key_revoked
from stenofarm.api.live.relay import RESUME_SECONDS, Attempt, HeldAudio, Relay, no_capacity
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import streams as live
from stenofarm.models import tenants
from stenofarm.models.tables import StreamState, new_id
from stenofarm.services import live_protocol
from stenofarm.services.outages import unavailable_service

P = ParamSpec("P")
T = TypeVar("T")

_WAITING = {
    "type": "warning",
    "start": 0,
    "end": 0,
    "code": "waiting_for_slot",
    "message": "Every live slot is taken. The audio is kept, and transcribed when one is free.",
}
_PREEMPTED = (
    "Another tenant was waiting, and this stream had to give its live slot up. Connect again to "
    "wait for a turn, or have the operator raise STENOFARM_LIVE_SLOTS."
)


class Claim:
    def __init__(self, farm: Farm, caller: Account, model: str, held: HeldAudio) -> None:
        self._farm, self._caller, self._model, self._held = farm, caller, model, held
        self._id = new_id("stream")
        self._state: StreamState = "new"
        self._has_news = asyncio.Event()
        # A renewal must not write back a state that is changing.
        self._changing = asyncio.Lock()

    async def take_slot(self, relay: Relay) -> Attempt:
        """Give the attempt that a worker has taken. Raise if the tenant has its share already."""
        is_open = await self._ask(live.register, self._id, self._caller.tenant, self._model)
        attempt = await relay.first_offer() if is_open else None
        if attempt is None:
            async with self._changing:
                if not await self._ask(live.join_queue, self._id):
                    raise no_capacity(self._model)
                self._state = "waiting"
            await relay.send(_WAITING)
            attempt = await self._wait_for_slot(relay.offer)
        self._state = "running"
        self._has_news.set()
        return attempt

    async def _wait_for_slot(self, offer: Callable[[], Awaitable[Attempt | None]]) -> Attempt:
        # A stream that has gone idle must not cost another its slot.
        while not self._held.fault and not await self._ask(live.is_first_in_queue, self._id):
            await asyncio.sleep(live_protocol.HEARTBEAT_SECONDS)
        deadline, has_preempted = time.monotonic() + live.TIME_SLICE_SECONDS + RESUME_SECONDS, False
        was_hopeless = False
        while not self._held.fault and time.monotonic() < deadline:
            if attempt := await offer():
                return attempt
            if not has_preempted:
                prospect = await self._ask(live.preempt, self._id)
                # A stream that has only just ended leaves a free slot for the next offer.
                if prospect == "none" and was_hopeless:
                    break
                has_preempted, was_hopeless = prospect == "preempted", prospect == "none"
        raise no_capacity(self._model)

    async def keep(self) -> None:
        """Renew the claim until its key is revoked, and then raise. It outlasts an outage."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(live_protocol.HEARTBEAT_SECONDS):
                    await self._has_news.wait()
            self._has_news.clear()
            try:
                async with self._changing:
                    if await self._ask(self._renew):
                        self._held.end(FarmError("preempted", _PREEMPTED))
            except Exception as error:
                if not unavailable_service(error):
                    raise

    def _renew(self, session: Session) -> bool:
        if tenants.revoked_among(session, [self._caller.key_id]):
            raise key_revoked()
        return live.renew(session, self._id, self._state)

    def release(self, session: Session) -> None:
        live.deregister(session, self._id)

    async def _ask(
        self, query: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def run() -> T:
            with self._farm.database.transaction() as session:
                return query(session, *args, **kwargs)

        return await run_in_threadpool(run)
