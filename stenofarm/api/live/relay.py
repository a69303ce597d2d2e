"""Relays a live stream between its client and a worker, and fails over when the worker is lost.

`WorkerSession` talks to one worker through the broker, and `Relay` opens sessions until all that
the stream's `ReplayBuffer` takes is transcribed.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any
from uuid import uuid4

from redis import RedisError
from redis.asyncio import Redis

from stenofarm.api.aio import wait_for_event
from stenofarm.api.live.buffer import ReplayBuffer
from stenofarm.errors import FarmError
from stenofarm.services import live_protocol
from stenofarm.services.live_protocol import (
    EMPTY_PARTIAL,
    AttemptLostError,
    AudioMessage,
    Message,
    ResultMessage,
    StreamOffer,
)

logger = logging.getLogger(__name__)

# An idle slot takes an offer at once. This is for one that is just finishing.
OFFER_SECONDS = 1
# Time for the only worker to start again.
RESUME_SECONDS = 60
# Audio that crashes workers must not crash one after another for ever.
MAX_FAILOVERS_WITHOUT_PROGRESS = 5


class WorkerSession:
    """The API's end of one worker's run at a stream, over lists in the broker."""

    def __init__(self, broker: Redis, host: str, buffer: ReplayBuffer) -> None:
        # Its types do not tell the asynchronous client from the other.
        self._broker: Any = broker
        self._buffer, name = buffer, uuid4().hex
        self._offers = live_protocol.offers_key(host)
        self._offer = live_protocol.encode(StreamOffer(name, buffer.progress, buffer.options))
        self._frames = live_protocol.frames_key(name)
        self._reports = live_protocol.reports_key(name)

    async def offer(self) -> bool:
        """Offer the stream to the workers, and return whether one took it."""
        # A broker that fails as the offer is taken back must not hide a cancellation.
        return bool(await _cancellable(self._offer_until_timeout()))

    async def _offer_until_timeout(self) -> bool:
        try:
            await self._push(self._offers, self._offer)
            # Its first report is left in its place.
            key = self._reports
            await self._broker.blmove(key, key, OFFER_SECONDS, "LEFT", "LEFT")
        finally:
            is_untaken = await self._broker.lrem(self._offers, 1, self._offer)
        return not is_untaken

    async def feed(self) -> None:
        """Send the audio from the last closed utterance on. If that fails, the worker gives up."""
        buffer = self._buffer
        with suppress(RedisError):
            for number, (audio, control) in enumerate(buffer.replay()):
                buffer.has_grown.clear()
                is_last = buffer.has_ended and control is None
                frame = AudioMessage(number, audio, "last" if is_last else "open", control)
                await self._push(self._frames, live_protocol.encode(frame))
                if is_last:
                    return
                if control is None:
                    await wait_for_event(buffer.has_grown, live_protocol.HEARTBEAT_SECONDS)

    async def reports(self) -> AsyncIterator[ResultMessage]:
        """Yield the worker's reports in order until it has finished. Raise if one is lost."""
        for number in count():
            popped = await _cancellable(
                self._broker.blpop([self._reports], live_protocol.TIMEOUT_SECONDS)
            )
            report = live_protocol.decode_report(popped[1]) if popped else None
            if report is None or report.number != number or report.state == "gone":
                raise AttemptLostError
            yield report
            if report.state == "ended":
                return

    async def withdraw(self) -> None:
        with suppress(RedisError):
            await _cancellable(self._broker.delete(self._frames, self._reports))
            await self._push(self._frames, live_protocol.encode(AudioMessage(0, b"", "gone")))

    async def _push(self, key: str, message: bytes) -> None:
        pipeline = self._broker.pipeline().rpush(key, message)
        await _cancellable(pipeline.expire(key, live_protocol.EXPIRY_SECONDS).execute())


async def _cancellable(command: Awaitable[Any]) -> Any:
    """redis-py sends through `asyncio.wait_for`, which loses cancellations before Python 3.12."""
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        return await command
    finally:
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError


def no_capacity(model: str) -> FarmError:
    return FarmError(
        "no_capacity",
        f"No worker has a free live slot for {model}. Try again later, or have the operator start "
        "one or raise STENOFARM_LIVE_SLOTS.",
    )


class Relay:
    def __init__(
        self,
        send: Callable[[Message], Awaitable[None]],
        broker: Redis,
        host: str,
        buffer: ReplayBuffer,
    ) -> None:
        self._send, self._broker, self._host, self._buffer = send, broker, host, buffer
        self._has_speech_started = False

    async def run(self, worker: WorkerSession) -> None:
        """Return when all of the audio has been transcribed."""
        failovers = position = 0
        while True:
            with suppress(AttemptLostError, RedisError):
                return await self._follow(worker)
            logger.warning("A live stream has lost its worker")
            failovers, position = (
                failovers + 1 if self._buffer.closed == position else 1,
                self._buffer.closed,
            )
            if failovers == MAX_FAILOVERS_WITHOUT_PROGRESS:
                raise _lost("Workers keep failing at one place in the stream.")
            # The open utterance starts afresh, and may come out otherwise.
            await self.send(EMPTY_PARTIAL)
            worker = await self._resume()

    async def first_offer(self) -> WorkerSession | None:
        """Offer a new stream, and fail at once if the broker is down."""
        try:
            return await self._offer()
        except RedisError:
            message = "The farm cannot reach the broker. Try again shortly."
            raise FarmError("unavailable", message) from None

    async def offer(self) -> WorkerSession | None:
        # Its socket is not being read, so only a write finds out that the client has gone.
        if self._buffer.is_full:
            await self.send(EMPTY_PARTIAL)
        try:
            return await self._offer()
        except RedisError:
            await asyncio.sleep(live_protocol.HEARTBEAT_SECONDS)
            return None

    async def _offer(self) -> WorkerSession | None:
        worker = WorkerSession(self._broker, self._host, self._buffer)
        return worker if await worker.offer() else None

    async def _resume(self) -> WorkerSession:
        deadline = time.monotonic() + RESUME_SECONDS
        while time.monotonic() < deadline:
            if worker := await self.offer():
                return worker
        raise _lost(f"The stream lost its worker, and no other took it within {RESUME_SECONDS} s.")

    async def _follow(self, worker: WorkerSession) -> None:
        feeding = asyncio.create_task(worker.feed())
        try:
            async for report in worker.reports():
                for message in report.messages:
                    if message["type"] == "error":
                        raise FarmError(message["code"], message["message"])
                    await self.send(message)
                self._buffer.advance(report.progress)
        finally:
            feeding.cancel()
            await asyncio.wait([feeding])
            await worker.withdraw()

    async def send(self, message: Message) -> None:
        """Pass a message on. A worker that resumes an utterance announces it again, in vain."""
        if message["type"] == "speech_started":
            if self._has_speech_started:
                return
            self._has_speech_started = True
        elif message["type"] == "utterance_end":
            self._has_speech_started = False
        await self._send(message)


def _lost(cause: str) -> FarmError:
    return FarmError("worker_lost", f"{cause} Send it again from the end of the last final.")
