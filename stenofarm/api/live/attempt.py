"""The API's end of one attempt to have a worker transcribe a stream."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from itertools import count
from typing import Any
from uuid import uuid4

from redis import RedisError
from redis.asyncio import Redis

from stenofarm import streams
from stenofarm.api.live.held import HeldAudio
from stenofarm.schemas import LiveOptions
from stenofarm.streams import AttemptLostError, Frame, Offer, Report

# An idle slot takes an offer at once. This is for one that is just finishing.
OFFER_SECONDS = 1


class Attempt:
    def __init__(self, broker: Redis, options: LiveOptions, held: HeldAudio) -> None:
        # Its types do not tell the asynchronous client from the other.
        self._broker: Any = broker
        self._held, name = held, uuid4().hex
        self._offers = streams.offers_key(options.model or "")
        self._offer = streams.encode(Offer(name, held.closed, options.model_dump()))
        self._frames, self._reports = streams.frames_key(name), streams.reports_key(name)

    async def offer(self) -> bool:
        """Say whether a worker has taken it."""
        # A broker that fails as the offer is taken back must not hide a cancellation.
        return bool(await _cancellable(self._offer_for_a_while()))

    async def _offer_for_a_while(self) -> bool:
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
        held, sent = self._held, self._held.first_byte
        with suppress(RedisError):
            for number in count():
                held.has_grown.clear()
                audio = held.since(sent)
                sent += len(audio)
                frame = Frame(number, audio, "last" if held.has_ended else "open")
                await self._push(self._frames, streams.encode(frame))
                if frame.state == "last":
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(streams.BEAT_SECONDS):
                        await held.has_grown.wait()

    async def reports(self) -> AsyncIterator[Report]:
        """End when the worker has finished."""
        for number in count():
            popped = await _cancellable(self._broker.blpop([self._reports], streams.LOST_SECONDS))
            report = streams.read_report(popped[1]) if popped else None
            if report is None or report.number != number or report.state == "gone":
                raise AttemptLostError
            yield report
            if report.state == "ended":
                return

    async def withdraw(self) -> None:
        with suppress(RedisError):
            await _cancellable(self._broker.delete(self._frames, self._reports))
            await self._push(self._frames, streams.encode(Frame(0, b"", "gone")))

    async def _push(self, key: str, message: bytes) -> None:
        pipeline = self._broker.pipeline().rpush(key, message).expire(key, streams.EXPIRY_SECONDS)
        await _cancellable(pipeline.execute())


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
