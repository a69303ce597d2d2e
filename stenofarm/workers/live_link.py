"""A worker's end of one attempt at a live stream."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, cast

import redis

from stenofarm import streams
from stenofarm.streams import AttemptLostError, Offer, Report

_FRAMES_AT_ONCE = 100_000


class Link:
    def __init__(self, broker: redis.Redis, offer: Offer) -> None:
        self._broker = broker
        self._frames = streams.frames_key(offer.attempt)
        self._reports = streams.reports_key(offer.attempt)
        self._closed = offer.start
        self._sent = self._received = 0
        self._sending = threading.Lock()
        self._last_look = time.monotonic()

    def receive(self) -> tuple[bytes, bool]:
        """Give all the audio that has come, and whether it is the last."""
        first = pop(self._broker, self._frames, streams.LOST_SECONDS)
        if first is None:
            raise AttemptLostError
        others = cast(list[bytes] | None, self._broker.lpop(self._frames, _FRAMES_AT_ONCE))
        frames = [streams.read_frame(each) for each in (first, *(others or ()))]
        for frame in frames:
            if frame.state == "gone" or frame.number != self._received:
                raise AttemptLostError
            self._received += 1
        self._last_look = time.monotonic()
        return b"".join(frame.audio for frame in frames), frames[-1].state == "last"

    def check(self) -> None:
        """Between steps, so that a backlog is not worked off for a client that has left."""
        self._last_look = time.monotonic()
        newest = cast(bytes | None, self._broker.lindex(self._frames, -1))
        if newest and streams.read_frame(newest).state == "gone":
            raise AttemptLostError

    def report(
        self,
        messages: Sequence[dict[str, Any]] = (),
        closed: int = 0,
        state: Literal["open", "ended", "gone"] = "open",
    ) -> None:
        with self._sending:
            self._closed = max(self._closed, closed)
            report = streams.encode(Report(self._sent, self._closed, [*messages], state))
            self._sent += 1
            pipeline = self._broker.pipeline()
            pipeline.rpush(self._reports, report)
            pipeline.expire(self._reports, streams.EXPIRY_SECONDS)
            pipeline.execute()

    @contextmanager
    def kept_alive(self, hung_seconds: float) -> Iterator[None]:
        """A step may take longer than the API's patience. One that hangs loses the stream."""
        has_ended = threading.Event()

        def beat() -> None:
            with suppress(redis.RedisError):
                while time.monotonic() - self._last_look < hung_seconds:
                    self.report()
                    if has_ended.wait(streams.BEAT_SECONDS):
                        return

        threading.Thread(target=beat, name="live-beat", daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
            with suppress(redis.RedisError):
                self.report(state="gone")
                self._broker.delete(self._frames)


def pop(broker: redis.Redis, key: str, seconds: int) -> bytes | None:
    popped = cast(tuple[bytes, bytes] | None, broker.blpop([key], seconds))
    return popped[1] if popped else None
