"""A stream's claim to a live slot: it queues, may preempt, and lasts while its key is valid."""

import asyncio
import time
from functools import partial

from sqlalchemy.orm import Session

from stenofarm.api.aio import run_query, wait_for_event
from stenofarm.api.auth import Account, inactive_key_error
from stenofarm.api.live.buffer import ReplayBuffer
from stenofarm.api.live.relay import RESUME_SECONDS, Relay, WorkerSession, no_capacity
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import live_streams, tenants
from stenofarm.models.tables import StreamState, new_id
from stenofarm.services import live_protocol
from stenofarm.services.outages import unavailable_service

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


class LiveSlotClaim:
    def __init__(
        self, farm: Farm, caller: Account, host: str, model: str, buffer: ReplayBuffer
    ) -> None:
        """`host` is the model whose workers have the slots. `model` may be their fallback."""
        self._host = host
        self._farm, self._caller, self._model, self._buffer = farm, caller, model, buffer
        self._id = new_id("stream")
        self._state: StreamState = "new"
        self._state_changed = asyncio.Event()
        # A renewal must not write back a state that is changing.
        self._changing = asyncio.Lock()

    async def take_slot(self, relay: Relay) -> WorkerSession:
        """Return a session with a worker. Raise if none is free and the tenant has its share."""
        is_open = await run_query(self._farm, self._register)
        worker = await relay.first_offer() if is_open else None
        if worker is None:
            async with self._changing:
                if not await run_query(self._farm, live_streams.join_queue, self._id):
                    raise no_capacity(self._model)
                self._state = "waiting"
            await relay.send(_WAITING)
            worker = await self._wait_for_slot(relay)
        self._state = "running"
        self._state_changed.set()
        return worker

    def _register(self, session: Session) -> bool:
        self._caller.audit(session, "stream.opened", target_id=self._id)
        return live_streams.register(session, self._id, self._caller.tenant, self._host)

    async def _wait_for_slot(self, relay: Relay) -> WorkerSession:
        # A stream that has gone idle must not cost another its slot.
        is_first = partial(run_query, self._farm, live_streams.is_first_in_queue, self._id)
        while not self._buffer.error and not await is_first():
            await asyncio.sleep(live_protocol.HEARTBEAT_SECONDS)
        deadline, has_preempted = (
            time.monotonic() + live_streams.TIME_SLICE_SECONDS + RESUME_SECONDS,
            False,
        )
        had_no_victim = False
        while not self._buffer.error and time.monotonic() < deadline:
            if worker := await relay.offer():
                return worker
            if not has_preempted:
                prospect = await run_query(self._farm, live_streams.preempt, self._id)
                # A stream that has only just ended leaves a free slot for the next offer.
                if prospect == "none" and had_no_victim:
                    break
                has_preempted, had_no_victim = prospect == "preempted", prospect == "none"
        raise no_capacity(self._model)

    async def keep_renewed(self) -> None:
        """Renew the claim until its key is inactive, and then raise. It outlasts an outage."""
        while True:
            await wait_for_event(self._state_changed, live_protocol.HEARTBEAT_SECONDS)
            self._state_changed.clear()
            try:
                async with self._changing:
                    if await run_query(self._farm, self._renew):
                        self._buffer.end(FarmError("preempted", _PREEMPTED))
            except Exception as error:
                if not unavailable_service(error):
                    raise

    def _renew(self, session: Session) -> bool:
        key_id = self._caller.key_id
        if state := tenants.inactive_among(session, [key_id]).get(key_id):
            raise inactive_key_error(state)
        return live_streams.renew(session, self._id, self._state)

    def release(self, session: Session) -> None:
        live_streams.deregister(session, self._id)
