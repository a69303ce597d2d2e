"""A model worker's side of live streams.

`LiveSlots` takes streams from the broker, on threads that batch work never uses. For each stream,
a `StreamConnection` carries audio in and reports out, `speech.live` decodes, and a `MessageWriter`
turns its events into the client's messages.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any, Literal, cast

import redis

from stenofarm.catalog.models import refuse_unsupported_options
from stenofarm.errors import EngineLostError, FarmError
from stenofarm.models.views import log_if_withheld
from stenofarm.options import JobOptions
from stenofarm.schemas.request import LiveOptions
from stenofarm.services import live_protocol
from stenofarm.services.live_protocol import (
    AttemptLostError,
    AudioMessage,
    Configure,
    Finalize,
    Message,
    Progress,
    ResultMessage,
    StreamOffer,
)
from stenofarm.settings import Settings
from stenofarm.speech.family import Family
from stenofarm.speech.live import Final, LiveDecoder, TurnState
from stenofarm.speech.partials import StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import Span, to_samples
from stenofarm.workers.live_messages import LanguageHistory, MessageWriter
from stenofarm.workers.process.leases import LeaseKeeper

logger = logging.getLogger(__name__)

_OFFER_WAIT_SECONDS = 2
_FRAMES_AT_ONCE = 100_000
# With slower steps than this, closing an utterance makes the next one late.
_SLOW_STEP_CHUNKS = 0.5


class LiveSlots:
    """Threads that each serve one live stream at a time."""

    def __init__(
        self, settings: Settings, model: str, families: Mapping[str, Family], keeper: LeaseKeeper
    ) -> None:
        """`families` has the worker's `model`, and any fallback model, by name."""
        self._settings, self._model, self._keeper = settings, model, keeper
        self._families = families
        self._broker = redis.Redis.from_url(
            settings.require("broker_url"), **live_protocol.REDIS_OPTIONS
        )

    def open(self, count: int) -> None:
        for _ in range(count):
            threading.Thread(target=self._take_offers, name="live", daemon=True).start()

    def _take_offers(self) -> None:
        while not self._keeper.registration.is_deregistered:
            try:
                if offer := _blocking_pop(
                    self._broker, live_protocol.offers_key(self._model), _OFFER_WAIT_SECONDS
                ):
                    self._serve(live_protocol.decode_offer(offer))
            except AttemptLostError:
                logger.info("A live stream is no longer ours")
            except redis.RedisError:
                time.sleep(live_protocol.HEARTBEAT_SECONDS)
            except EngineLostError as error:
                self._keeper.fail_and_exit(str(error))
            except Exception:
                logger.exception("A live stream crashed")

    def _serve(self, offer: StreamOffer) -> None:
        connection = StreamConnection(self._broker, offer)
        registration, timeout = self._keeper.registration, self._settings.engine_timeout_seconds
        with connection.heartbeat(timeout, lambda: registration.last_download):
            logger.info("A live stream has begun")
            try:
                self._transcribe(offer, connection)
            except FarmError as error:
                log_if_withheld(error)
                connection.report(
                    [live_protocol.error_message(error.code, error.message)], state="ended"
                )

    def _transcribe(self, offer: StreamOffer, connection: "StreamConnection") -> None:
        # Most workers never need FFmpeg.
        from stenofarm.audio.resampling import LiveResampler

        model = offer.options["model"] or self._model
        if (family := self._families.get(model)) is None:
            message = f"The worker that took the stream does not serve {model}. Try again."
            raise FarmError("no_capacity", message)
        options, history = _read_options(offer.options, model, family), LanguageHistory(family)
        resampler = LiveResampler(options.encoding, options.sample_rate, options.channels)
        start, turn = offer.progress.closed, TurnState(**offer.progress.turn)
        decoder = LiveDecoder(
            history, _recognition_options(options), _stream_config(options), start, turn
        )
        writer = MessageWriter(options, history)
        for piece in connection.pieces():
            if self._keeper.registration.is_deregistered:
                return
            is_last, is_finalize = piece.state == "last", isinstance(piece.control, Finalize)
            answer = None
            for event in decoder.feed(
                resampler.decode(piece.audio, is_last), is_last or is_finalize
            ):
                if is_finalize and isinstance(event, Final) and event.reason == "flush":
                    answer = event
                else:
                    closed = event.span.end if isinstance(event, Final) else 0
                    connection.report(writer.write(event), closed, turn)
                connection.check()
            if is_finalize:
                # In one report, so that the loss of this worker neither repeats nor drops it.
                closed, turn.was_cut = connection.progress.closed, False
                answer = answer or Final(Span(closed, closed))
                connection.report(writer.finalized(answer), answer.span.end, turn, controls=1)
            elif isinstance(piece.control, Configure):
                options = _read_options(piece.control.options, model, family)
                decoder.configure(_recognition_options(options), _stream_config(options))
                writer = MessageWriter(options, history)
                connection.report(controls=1)
        connection.report(state="ended")


def _read_options(fields: Mapping[str, Any], model: str, family: Family) -> LiveOptions:
    options = LiveOptions.model_construct(**fields)
    as_job = JobOptions.model_construct(**fields, prompt=options.context)
    refuse_unsupported_options(model, family.capabilities, as_job)
    return options


def _recognition_options(options: LiveOptions) -> RecognitionOptions:
    return RecognitionOptions(
        options.language,
        options.context,
        tuple(options.hotwords),
        languages=tuple(options.languages),
        verbatim=options.verbatim,
        allow_fallback=options.allow_fallback,
    )


def _stream_config(options: LiveOptions) -> StreamConfig:
    return StreamConfig(
        to_samples(options.chunk_seconds),
        options.unfixed_chunks,
        options.unfixed_tokens,
        options.max_new_tokens,
        options.chunk_seconds * _SLOW_STEP_CHUNKS,
        to_samples(options.pause_seconds),
        options.speech_events,
        None if options.silence_seconds is None else to_samples(options.silence_seconds),
    )


class StreamConnection:
    """A worker's end of one attempt at a live stream, through the broker."""

    def __init__(self, broker: redis.Redis, offer: StreamOffer) -> None:
        self._broker = broker
        self._frames = live_protocol.frames_key(offer.attempt)
        self._reports = live_protocol.reports_key(offer.attempt)
        self.progress = offer.progress
        self._sent = self._received = 0
        self._sending = threading.Lock()
        self._last_poll = time.monotonic()

    def pieces(self) -> Iterator[AudioMessage]:
        """Yield all the audio that has come, each time, in one piece up to each control."""
        while True:
            frames, audio = self._receive(), bytearray()
            for frame in frames:
                audio += frame.audio
                if frame.control is not None or frame is frames[-1]:
                    yield AudioMessage(frame.number, bytes(audio), frame.state, frame.control)
                    audio.clear()
            if frames[-1].state == "last":
                return

    def _receive(self) -> list[AudioMessage]:
        first = _blocking_pop(self._broker, self._frames, live_protocol.TIMEOUT_SECONDS)
        if first is None:
            raise AttemptLostError
        others = cast(list[bytes] | None, self._broker.lpop(self._frames, _FRAMES_AT_ONCE))
        frames = [live_protocol.decode_frame(each) for each in (first, *(others or ()))]
        for frame in frames:
            if frame.state == "gone" or frame.number != self._received:
                raise AttemptLostError
            self._received += 1
        self._last_poll = time.monotonic()
        return frames

    def check(self) -> None:
        """Raise `AttemptLostError` if the client has left, so that its backlog is not decoded."""
        self._last_poll = time.monotonic()
        newest = cast(bytes | None, self._broker.lindex(self._frames, -1))
        if newest and live_protocol.decode_frame(newest).state == "gone":
            raise AttemptLostError

    def report(
        self,
        messages: Sequence[Message] = (),
        closed: int = 0,
        turn: TurnState | None = None,
        state: Literal["open", "ended", "gone"] = "open",
        controls: int = 0,
    ) -> None:
        """`controls` is the number that have just been done."""
        with self._sending:
            old = self.progress
            self.progress = Progress(
                max(old.closed, closed),
                old.controls_done + controls,
                asdict(turn) if turn else old.turn,
            )
            report = live_protocol.encode(
                ResultMessage(self._sent, self.progress, [*messages], state)
            )
            self._sent += 1
            pipeline = self._broker.pipeline()
            pipeline.rpush(self._reports, report)
            pipeline.expire(self._reports, live_protocol.EXPIRY_SECONDS)
            pipeline.execute()

    @contextmanager
    def heartbeat(self, hung_seconds: float, last_download: Callable[[], float]) -> Iterator[None]:
        """Send heartbeats, since a step may outlast the API's timeout. A hung one stops them.

        A step that waits for the fallback model's download is not hung while that advances.
        """
        has_ended = threading.Event()

        def send_heartbeats() -> None:
            with suppress(redis.RedisError):
                while time.monotonic() - max(self._last_poll, last_download()) < hung_seconds:
                    self.report()
                    if has_ended.wait(live_protocol.HEARTBEAT_SECONDS):
                        return

        threading.Thread(target=send_heartbeats, name="live-beat", daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
            with suppress(redis.RedisError):
                self.report(state="gone")
                self._broker.delete(self._frames)


def _blocking_pop(broker: redis.Redis, key: str, seconds: int) -> bytes | None:
    popped = cast(tuple[bytes, bytes] | None, broker.blpop([key], seconds))
    return popped[1] if popped else None
