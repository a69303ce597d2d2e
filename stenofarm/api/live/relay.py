"""Finds a worker for a stream, and another whenever that one is lost."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect
from redis import RedisError
from redis.asyncio import Redis

from stenofarm import streams
from stenofarm.api.live.attempt import Attempt
from stenofarm.api.live.held import HeldAudio
from stenofarm.errors import PermanentError
from stenofarm.schemas import LiveOptions
from stenofarm.streams import AttemptLostError

logger = logging.getLogger(__name__)

# Time for the only worker to start again.
RESUME_SECONDS = 60
# Audio that crashes workers must not go round all of them for ever.
MAX_LOSSES_AT_ONE_PLACE = 5
_EMPTY_PARTIAL = {"type": "partial", "settled": "", "tentative": ""}


def no_capacity(model: str) -> PermanentError:
    return PermanentError(
        "no_capacity",
        f"No worker has a free live slot for {model}. Try again later, or have the operator start "
        "one or raise STENOFARM_LIVE_SLOTS.",
    )


class Relay:
    def __init__(
        self,
        socket: WebSocket,
        broker: Redis,
        options: LiveOptions,
        held: HeldAudio,
        idle_seconds: float,
    ) -> None:
        self._socket, self._broker, self._options, self._held = socket, broker, options, held
        self._idle_seconds = idle_seconds

    async def run(self, attempt: Attempt) -> None:
        """Return when all of the audio has been transcribed."""
        losses = place = 0
        while True:
            with suppress(AttemptLostError, RedisError):
                return await self._follow(attempt)
            logger.warning("A live stream has lost its worker")
            losses, place = losses + 1 if self._held.closed == place else 1, self._held.closed
            if losses == MAX_LOSSES_AT_ONE_PLACE:
                raise _lost("Workers keep failing at one place in the stream.")
            # The open utterance starts afresh, and may come out otherwise.
            await self.send(_EMPTY_PARTIAL)
            attempt = await self._resume()

    async def first_offer(self) -> Attempt | None:
        """A client that has only just come is told at once if the broker is away."""
        try:
            return await self._offer()
        except RedisError:
            message = "The farm cannot reach the broker. Try again shortly."
            raise PermanentError("unavailable", message) from None

    async def offer(self) -> Attempt | None:
        # Its socket is not being read, so only a write finds out that the client has gone.
        if self._held.is_full:
            await self.send(_EMPTY_PARTIAL)
        try:
            return await self._offer()
        except RedisError:
            await asyncio.sleep(streams.BEAT_SECONDS)
            return None

    async def _offer(self) -> Attempt | None:
        attempt = Attempt(self._broker, self._options, self._held)
        return attempt if await attempt.offer() else None

    async def _resume(self) -> Attempt:
        deadline = time.monotonic() + RESUME_SECONDS
        while time.monotonic() < deadline:
            if attempt := await self.offer():
                return attempt
        raise _lost(f"The stream lost its worker, and no other took it within {RESUME_SECONDS} s.")

    async def _follow(self, attempt: Attempt) -> None:
        feeding = asyncio.create_task(attempt.feed())
        try:
            async for report in attempt.reports():
                for message in report.messages:
                    if message["type"] == "error":
                        raise PermanentError(message["code"], message["message"])
                    await self.send(message)
                self._held.close_up_to(report.closed)
        finally:
            feeding.cancel()
            await asyncio.wait([feeding])
            await attempt.withdraw()

    async def send(self, message: dict[str, Any]) -> None:
        """A client that reads nothing, until its buffers are full, must not keep the slot."""
        try:
            async with asyncio.timeout(self._idle_seconds):
                await self._socket.send_json(message)
        except TimeoutError:
            raise WebSocketDisconnect from None


def _lost(cause: str) -> PermanentError:
    return PermanentError("worker_lost", f"{cause} Send it again from the end of the last final.")
