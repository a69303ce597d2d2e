"""What a stream's client can ask for, and the buffer that keeps it until a worker has done it."""

import asyncio
import math
import time
from array import array
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from stenofarm.errors import FarmError
from stenofarm.options import LIVE_SAMPLE_BYTES
from stenofarm.schemas.request import LiveOptions
from stenofarm.services.live_protocol import Configure, Control, Finalize, Progress
from stenofarm.timebase import SAMPLE_RATE

# Backpressure: with more than either of these buffered, the client's socket is not read.
MAX_BUFFER_SECONDS, MAX_CONTROLS = 90, 100
# A client that keeps sending less than this share of real time is idle.
MIN_REAL_TIME_SHARE = 0.1


@dataclass(frozen=True)
class KeepAlive:
    """The client is still there, though it sends no audio."""


@dataclass(frozen=True)
class Stop:
    """No more audio will come."""


# Bytes are audio, of any length.
Command = bytes | Finalize | Configure | KeepAlive | Stop


class ReplayBuffer:
    """The client's audio since the last final, and its controls, from which any worker can resume.

    A control has its place in the audio, so it does the same however late a worker gets to it.
    """

    def __init__(self, options: LiveOptions) -> None:
        # As they are after the controls that are done.
        self.options = options.model_dump()
        self._rate, self._encoding = options.sample_rate, options.encoding
        self._width = LIVE_SAMPLE_BYTES[options.encoding] * options.channels
        self._data = bytearray()
        # The start of a sample that a frame has split.
        self._remainder = b""
        # Each with the number of bytes that came before it.
        self._controls: list[tuple[int, Control]] = []
        self.progress = Progress()
        # The end of the last final, in the client's bytes.
        self._first_byte = 0
        self.has_ended = False
        # Why it ended, unless the client stopped it.
        self.error: FarmError | None = None
        self.has_grown, self._has_shrunk = asyncio.Event(), asyncio.Event()

    @property
    def closed(self) -> int:
        return self.progress.closed

    @property
    def is_full(self) -> bool:
        has_much_audio = len(self._data) > MAX_BUFFER_SECONDS * self._rate * self._width
        return has_much_audio or len(self._controls) > MAX_CONTROLS

    def replay(self) -> Iterator[tuple[bytes, Control | None]]:
        """Yield audio and the control that follows it, from the last final on, without end.

        An item without a control has all the audio that has come so far, which may be none.
        """
        byte, number = self._first_byte, self.progress.controls_done
        while True:
            waiting = self._controls[number - self.progress.controls_done :]
            end, control = waiting[0] if waiting else (self._first_byte + len(self._data), None)
            start, stop = (max(each - self._first_byte, 0) for each in (byte, end))
            byte, number = end, number + (control is not None)
            yield bytes(self._data[start:stop]), control

    def advance(self, progress: Progress) -> None:
        """Drop the audio that is closed, and the controls that are done."""
        byte = progress.closed * self._rate // SAMPLE_RATE * self._width
        # The resampler may round the stream's length up.
        byte = min(byte, self._first_byte + len(self._data))
        del self._data[: byte - self._first_byte]
        done = progress.controls_done - self.progress.controls_done
        self.progress, self._first_byte = progress, byte
        for _ in range(done):
            _, control = self._controls.pop(0)
            if isinstance(control, Configure):
                self.options = control.options
        self._has_shrunk.set()

    def end(self, error: FarmError | None = None) -> None:
        """Take no more audio. What has come is still transcribed."""
        if not self.has_ended:
            self.has_ended, self.error = True, error
            self.has_grown.set()

    async def fill(self, receive: Callable[[], Awaitable[Command]], idle_seconds: float) -> None:
        """Buffer the client's commands until the stream has ended."""
        try:
            await self._take_commands(receive, idle_seconds)
        except FarmError as error:
            self.end(error)
        self.end()

    async def _take_commands(
        self, receive: Callable[[], Awaitable[Command]], idle_seconds: float
    ) -> None:
        """Idleness is a token bucket: waiting for the client drains it, and audio fills it.

        Any other command fills it to the top.
        """
        per_second, budget = self._rate * self._width, idle_seconds
        while budget > 0:
            start = time.monotonic()
            try:
                async with asyncio.timeout(budget):
                    command = await receive()
            except TimeoutError:
                break
            if isinstance(command, Stop) or self.has_ended:
                return
            if isinstance(command, bytes):
                earned = len(command) / per_second / MIN_REAL_TIME_SHARE
                budget = min(budget - (time.monotonic() - start) + earned, idle_seconds)
                self._add_audio(command)
            else:
                budget = idle_seconds
                if not isinstance(command, KeepAlive):
                    self._controls.append((self._first_byte + len(self._data), command))
                    self.has_grown.set()
            while self.is_full:
                self._has_shrunk.clear()
                await self._has_shrunk.wait()
        raise FarmError(
            "idle",
            f"Next to no audio came for {idle_seconds:g} s. Send silence at its own pace or "
            "keep-alives, or stop and connect again.",
        )

    def _add_audio(self, frame: bytes) -> None:
        frame = self._remainder + frame
        whole = len(frame) - len(frame) % self._width
        audio, self._remainder = frame[:whole], frame[whole:]
        if self._encoding == "pcm_f32le" and not math.isfinite(sum(array("f", audio))):
            message = "A frame holds values that are not finite. Check the stream's encoding."
            raise FarmError("malformed_frame", message)
        if audio:
            self._data += audio
            self.has_grown.set()
