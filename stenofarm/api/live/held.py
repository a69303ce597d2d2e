"""The client's audio since the last closed utterance, from which any worker can resume."""

import asyncio
import json
import math
import time
from array import array

from fastapi import WebSocket, WebSocketDisconnect

from stenofarm.catalog import LIVE_SAMPLE_BYTES
from stenofarm.errors import PermanentError
from stenofarm.schemas import LiveOptions
from stenofarm.timebase import SAMPLE_RATE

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
        self.fault: PermanentError | None = None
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

    def end(self, fault: PermanentError | None = None) -> None:
        """Take no more audio. What has come is still transcribed."""
        if not self.has_ended:
            self.has_ended, self.fault = True, fault
            self.has_grown.set()

    async def fill(self, socket: WebSocket, idle_seconds: float) -> None:
        """Return when the client has gone."""
        try:
            await self._take_frames(socket, idle_seconds)
        except PermanentError as error:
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
        raise PermanentError(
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
        raise PermanentError("malformed_frame", f"{cause} Check the encoding in the URL.")


def _require_stop(text: str) -> None:
    try:
        if json.loads(text)["type"] == "stop":
            return
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise PermanentError("malformed_frame", f"A text frame is not understood. {_HOW_TO_SEND}")
