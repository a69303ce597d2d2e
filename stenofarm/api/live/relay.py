"""Finds a worker for a stream, and another whenever that one is lost."""

import asyncio
import json
import logging
import math
import time
from array import array
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from itertools import count
from typing import Any
from uuid import uuid4

from fastapi import WebSocket, WebSocketDisconnect
from redis import RedisError
from redis.asyncio import Redis

from stenofarm.errors import FarmError
from stenofarm.options import LIVE_SAMPLE_BYTES
from stenofarm.schemas.request import LiveOptions
from stenofarm.services import live_protocol
from stenofarm.services.live_protocol import AttemptLostError, Frame, Offer, Report
from stenofarm.timebase import SAMPLE_RATE

# MERGED FROM held:
# The client's audio since the last closed utterance, from which any worker can resume.

# With more than this in hand, the client is made to wait.
MAX_HELD_SECONDS = 90
# A client that keeps sending less than this share of real time is idle.
MIN_PACE = 0.1
_HOW_TO_SEND = 'Send audio in binary frames, and then the text {"type": "stop"}.'


class HeldAudio:
    def __init__(self, options: LiveOptions) -> None:
        self._rate, self._encoding = options.sample_rate, options.encoding
        self._width = LIVE_SAMPLE_BYTES[options.encoding]
        self._data = bytearray()
        # In samples at 16 kHz, and in the client's bytes.
        self.closed = self.first_byte = 0
        self.has_ended = False
        # Why it ended, unless the client said so.
        self.fault: FarmError | None = None
        self.has_grown, self._has_shrunk = asyncio.Event(), asyncio.Event()

    @property
    def is_full(self) -> bool:
        return len(self._data) > MAX_HELD_SECONDS * self._rate * self._width

    def since(self, byte: int) -> bytes:
        return bytes(self._data[byte - self.first_byte :])

    def close_up_to(self, sample: int) -> None:
        byte = sample * self._rate // SAMPLE_RATE * self._width
        del self._data[: byte - self.first_byte]
        self.closed, self.first_byte = sample, byte
        self._has_shrunk.set()

    def end(self, fault: FarmError | None = None) -> None:
        """Take no more audio. What has come is still transcribed."""
        if not self.has_ended:
            self.has_ended, self.fault = True, fault
            self.has_grown.set()

    async def fill(self, socket: WebSocket, idle_seconds: float) -> None:
        """Return when the client has gone."""
        try:
            await self._take_frames(socket, idle_seconds)
        except FarmError as error:
            self.end(error)
        except WebSocketDisconnect:
            return
        self.end()
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass

    async def _take_frames(self, socket: WebSocket, idle_seconds: float) -> None:
        """Idleness is a token bucket: waiting for the client drains it, and audio fills it."""
        per_second, patience = self._rate * self._width, idle_seconds
        while patience > 0:
            start = time.monotonic()
            try:
                async with asyncio.timeout(patience):
                    frame = await self._next_frame(socket)
            except TimeoutError:
                break
            if frame is None or self.has_ended:
                return
            earned = len(frame) / per_second / MIN_PACE
            patience = min(patience - (time.monotonic() - start) + earned, idle_seconds)
            if frame:
                self._data += frame
                self.has_grown.set()
            while self.is_full:
                self._has_shrunk.clear()
                await self._has_shrunk.wait()
        raise FarmError(
            "idle",
            f"Next to no audio came for {idle_seconds:g} s. Send silence at its own pace, or stop "
            "and connect again.",
        )

    async def _next_frame(self, socket: WebSocket) -> bytes | None:
        message = await socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if (frame := message.get("bytes")) is None:
            _require_stop(message["text"])
            return None
        self._check(frame)
        return bytes(frame)

    def _check(self, frame: bytes) -> None:
        if len(frame) % self._width:
            cause = f"A frame of {len(frame)} bytes is not whole samples of {self._encoding}."
        elif self._encoding == "pcm_f32le" and not math.isfinite(sum(array("f", frame))):
            cause = "A frame holds values that are not finite."
        else:
            return
        raise FarmError("malformed_frame", f"{cause} Check the encoding in the URL.")


def _require_stop(text: str) -> None:
    try:
        if json.loads(text)["type"] == "stop":
            return
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise FarmError("malformed_frame", f"A text frame is not understood. {_HOW_TO_SEND}")


# MERGED FROM attempt:
# The API's end of one attempt to have a worker transcribe a stream.

# An idle slot takes an offer at once. This is for one that is just finishing.
OFFER_SECONDS = 1


class Attempt:
    def __init__(self, broker: Redis, options: LiveOptions, held: HeldAudio) -> None:
        # Its types do not tell the asynchronous client from the other.
        self._broker: Any = broker
        self._held, name = held, uuid4().hex
        self._offers = live_protocol.offers_key(options.model or "")
        self._offer = live_protocol.encode(Offer(name, held.closed, options.model_dump()))
        self._frames, self._reports = (
            live_protocol.frames_key(name),
            live_protocol.reports_key(name),
        )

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
                await self._push(self._frames, live_protocol.encode(frame))
                if frame.state == "last":
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(live_protocol.HEARTBEAT_SECONDS):
                        await held.has_grown.wait()

    async def reports(self) -> AsyncIterator[Report]:
        """End when the worker has finished."""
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
            await self._push(self._frames, live_protocol.encode(Frame(0, b"", "gone")))

    async def _push(self, key: str, message: bytes) -> None:
        pipeline = (
            self._broker.pipeline().rpush(key, message).expire(key, live_protocol.EXPIRY_SECONDS)
        )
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


# MERGED FROM relay:

logger = logging.getLogger(__name__)

# Time for the only worker to start again.
RESUME_SECONDS = 60
# Audio that crashes workers must not go round all of them for ever.
MAX_LOSSES_AT_ONE_PLACE = 5
_EMPTY_PARTIAL = {"type": "partial", "settled": "", "tentative": ""}


def no_capacity(model: str) -> FarmError:
    return FarmError(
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
            raise FarmError("unavailable", message) from None

    async def offer(self) -> Attempt | None:
        # Its socket is not being read, so only a write finds out that the client has gone.
        if self._held.is_full:
            await self.send(_EMPTY_PARTIAL)
        try:
            return await self._offer()
        except RedisError:
            await asyncio.sleep(live_protocol.HEARTBEAT_SECONDS)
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
                        raise FarmError(message["code"], message["message"])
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


def _lost(cause: str) -> FarmError:
    return FarmError("worker_lost", f"{cause} Send it again from the end of the last final.")
