"""The client's audio since the last closed utterance, from which any worker can resume."""

import asyncio
import json
import math
from array import array

from fastapi import WebSocket, WebSocketDisconnect

from stenofarm.catalog import LIVE_SAMPLE_BYTES
from stenofarm.errors import PermanentError
from stenofarm.schemas import LiveOptions
from stenofarm.timebase import SAMPLE_RATE

# With more than this in hand, the client is made to wait.
MAX_HELD_SECONDS = 90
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

    def since(self, byte: int) -> bytes:
        return bytes(self._data[byte - self.first_byte :])

    def close_up_to(self, sample: int) -> None:
        byte = sample * self._rate // SAMPLE_RATE * self._width
        del self._data[: byte - self.first_byte]
        self.closed, self.first_byte = sample, byte
        self._has_shrunk.set()

    async def fill(self, socket: WebSocket, idle_seconds: float) -> None:
        """Return when the client has gone. What came before a fault is still transcribed."""
        try:
            while (frame := await self._next_frame(socket, idle_seconds)) is not None:
                self._data += frame
                self.has_grown.set()
                while len(self._data) > MAX_HELD_SECONDS * self._rate * self._width:
                    self._has_shrunk.clear()
                    await self._has_shrunk.wait()
        except PermanentError as error:
            self.fault = error
        except WebSocketDisconnect:
            return
        self.has_ended = True
        self.has_grown.set()
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass

    async def _next_frame(self, socket: WebSocket, idle_seconds: float) -> bytes | None:
        try:
            async with asyncio.timeout(idle_seconds):
                while (message := await socket.receive()).get("bytes") == b"":
                    pass
        except TimeoutError:
            cause = (
                f"No audio came for {idle_seconds:g} s. Send silence, or stop and connect again."
            )
            raise PermanentError("idle", cause) from None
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
