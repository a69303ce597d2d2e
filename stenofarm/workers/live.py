"""A model worker's live slots. Each is a thread that batch work never takes."""

import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, cast

import redis

from stenofarm.errors import EngineLostError, FarmError
from stenofarm.models.views import log_if_withheld
from stenofarm.schemas.request import LiveOptions
from stenofarm.services import live_protocol
from stenofarm.services.live_protocol import AttemptLostError, Offer, Report
from stenofarm.settings import Settings
from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Family, Hypothesis
from stenofarm.speech.live import Closed, Pace, Partial, Stream
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.text.unicode import HAN, KANA
from stenofarm.timebase import to_samples, to_seconds
from stenofarm.transcript.chunks import ChunkResult, place
from stenofarm.transcript.clauses import with_clause_marks
from stenofarm.transcript.segments import segment_fields
from stenofarm.transcript.vote import doubtful_language, is_doubtful
from stenofarm.transcript.wording import Wording, reworded
from stenofarm.workers.process.leases import LeaseKeeper

# MERGED FROM live_link:
# A worker's end of one attempt at a live stream.

_FRAMES_AT_ONCE = 100_000


class Link:
    def __init__(self, broker: redis.Redis, offer: Offer) -> None:
        self._broker = broker
        self._frames = live_protocol.frames_key(offer.attempt)
        self._reports = live_protocol.reports_key(offer.attempt)
        self._closed = offer.start
        self._sent = self._received = 0
        self._sending = threading.Lock()
        self._last_look = time.monotonic()

    def receive(self) -> tuple[bytes, bool]:
        """Give all the audio that has come, and whether it is the last."""
        first = pop(self._broker, self._frames, live_protocol.LOST_SECONDS)
        if first is None:
            raise AttemptLostError
        others = cast(list[bytes] | None, self._broker.lpop(self._frames, _FRAMES_AT_ONCE))
        frames = [live_protocol.read_frame(each) for each in (first, *(others or ()))]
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
        if newest and live_protocol.read_frame(newest).state == "gone":
            raise AttemptLostError

    def report(
        self,
        messages: Sequence[dict[str, Any]] = (),
        closed: int = 0,
        state: Literal["open", "ended", "gone"] = "open",
    ) -> None:
        with self._sending:
            self._closed = max(self._closed, closed)
            report = live_protocol.encode(Report(self._sent, self._closed, [*messages], state))
            self._sent += 1
            pipeline = self._broker.pipeline()
            pipeline.rpush(self._reports, report)
            pipeline.expire(self._reports, live_protocol.EXPIRY_SECONDS)
            pipeline.execute()

    @contextmanager
    def kept_alive(self, hung_seconds: float) -> Iterator[None]:
        """A step may take longer than the API's patience. One that hangs loses the stream."""
        has_ended = threading.Event()

        def beat() -> None:
            with suppress(redis.RedisError):
                while time.monotonic() - self._last_look < hung_seconds:
                    self.report()
                    if has_ended.wait(live_protocol.BEAT_SECONDS):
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


# MERGED FROM live_messages:
# Writes a live stream's messages, and keeps its short utterances in the stream's languages.

Message = dict[str, Any]

# Longer audio is evidence enough to outweigh what was spoken before.
_SHORT_UTTERANCE = to_samples(5)
# A character's traditional form may depend on the next few.
_OPEN_PHRASE = re.compile(f"[{HAN}]{{1,3}}$")
_HAN, _KANA = re.compile(f"[{HAN}]"), re.compile(f"[{KANA}]")


class LanguageHistory:
    """A `Family` that uses a stream's earlier languages as a prior for detection.

    A word or two say little about their language. If a short utterance is doubtfully in a new one,
    it is decoded again with only the earlier ones as candidates.
    """

    def __init__(self, family: Family) -> None:
        self._family = family
        self._spoken: set[str] = set()
        # Each language that was detected in the open utterance, at its highest probability. Once
        # words have settled, the model is given their language and reports no doubt of it.
        self._detected: dict[str, float] = {}

    def decode(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Hypothesis]:
        attempts = self._family.decode(requests)
        for index, (samples, options) in enumerate(requests):
            if options.language:
                continue
            result = attempts[index].result
            probability = result.language_probabilities.get(result.language, 0)
            is_stray = is_doubtful(probability) and result.language not in self._spoken
            if is_stray and self._spoken and len(samples) <= _SHORT_UTTERANCE:
                among_spoken = replace(options, languages=tuple(sorted(self._spoken)))
                (attempts[index],) = self._family.decode([(samples, among_spoken)])
            else:
                best = self._detected.get(result.language, 0)
                self._detected[result.language] = max(best, probability)
        return attempts

    def close(self, result: ChunkResult | None) -> float | None:
        """End an utterance. Give the probability of its language, if that is new and doubtful."""
        detected, self._detected = self._detected, {}
        if not result or not result.words or result.language in self._spoken:
            return None
        if is_doubtful(probability := detected.get(result.language, 1)):
            return probability
        self._spoken.add(result.language)
        return None


class Messages:
    def __init__(self, asked: LiveOptions, history: LanguageHistory) -> None:
        self._language, self._history = asked.language, history
        self._wording = Wording(chinese_locale=asked.chinese_locale, hotwords=tuple(asked.hotwords))

    def partial(self, partial: Partial) -> Message:
        texts = [partial.settled, partial.tentative]
        language = self._language or _language_by_script("".join(texts))
        settled, tentative = self._wording.respelled(texts, language)
        if self._wording.chinese_locale and (phrase := _OPEN_PHRASE.search(settled)):
            settled, tentative = settled[: phrase.start()], phrase[0] + tentative
        return {"type": "partial", "settled": settled, "tentative": tentative}

    def closing(self, closed: Closed) -> Iterator[Message]:
        result, offset = closed.result, closed.span.start
        doubt = self._history.close(result)
        if result is None:
            return
        if words := list(with_clause_marks(place(result, offset))):
            words = reworded(words, self._wording)
            final = segment_fields(words, "".join(word.text for word in words), True)
            if doubt is not None:
                notice = doubtful_language(result.language, doubt).model_dump()
                yield {"type": "warning", "start": final["start"], "end": final["end"], **notice}
            yield {"type": "final", **final}
        else:
            # What was shown of it was not speech after all.
            yield self.partial(Partial())
        for span in result.unreliable:
            times = {"start": to_seconds(offset + span.start), "end": to_seconds(offset + span.end)}
            yield {"type": "gap", **times, "reason": "unreliable"}


def _language_by_script(text: str) -> str:
    """A partial does not name its language, and only these two are respelled."""
    return "ja" if _KANA.search(text) else "zh" if _HAN.search(text) else ""


# MERGED FROM live:

logger = logging.getLogger(__name__)

_WAIT_SECONDS = 2
# With slower steps than this, closing an utterance makes the next one late.
_PATIENCE_CHUNKS = 0.5


class LiveSlots:
    def __init__(self, settings: Settings, model: str, family: Family, keeper: LeaseKeeper) -> None:
        self._settings, self._model, self._family, self._keeper = settings, model, family, keeper
        self._broker = redis.Redis.from_url(
            settings.require("broker_url"), **live_protocol.CONNECTION
        )

    def open(self, count: int) -> None:
        for _ in range(count):
            threading.Thread(target=self._take_offers, name="live", daemon=True).start()

    def _take_offers(self) -> None:
        while not self._keeper.owner.has_left:
            try:
                if offer := pop(self._broker, live_protocol.offers_key(self._model), _WAIT_SECONDS):
                    self._serve(live_protocol.read_offer(offer))
            except AttemptLostError:
                logger.info("A live stream is no longer ours")
            except redis.RedisError:
                time.sleep(live_protocol.BEAT_SECONDS)
            except EngineLostError as error:
                self._keeper.fail_and_exit(str(error))
            except Exception:
                logger.exception("A live stream crashed")

    def _serve(self, offer: Offer) -> None:
        link = Link(self._broker, offer)
        with link.kept_alive(self._settings.engine_timeout_seconds):
            logger.info("A live stream has begun")
            try:
                self._transcribe(offer, link)
            except FarmError as error:
                log_if_withheld(error)
                link.report([live_protocol.error_message(error.code, error.message)], state="ended")

    def _transcribe(self, offer: Offer, link: Link) -> None:
        # Most workers never need FFmpeg.
        from stenofarm.audio.resampling import FrameDecoder

        asked = LiveOptions.model_construct(**offer.options)
        decoder = FrameDecoder(asked.encoding, asked.sample_rate)
        history = LanguageHistory(self._family)
        stream = Stream(history, _recognition(asked), _pace(asked), offer.start)
        messages = Messages(asked, history)
        is_last = False
        while not is_last:
            if self._keeper.owner.has_left:
                return
            audio, is_last = link.receive()
            for event in stream.hear(decoder.decode(audio, is_last), is_last):
                if isinstance(event, Partial):
                    link.report([messages.partial(event)])
                else:
                    link.report(list(messages.closing(event)), event.span.end)
                link.check()
        link.report(state="ended")


def _recognition(asked: LiveOptions) -> RecognitionOptions:
    return RecognitionOptions(
        asked.language,
        asked.context,
        tuple(asked.hotwords),
        languages=tuple(asked.languages),
        verbatim=asked.verbatim,
    )


def _pace(asked: LiveOptions) -> Pace:
    chunk, patience = to_samples(asked.chunk_seconds), asked.chunk_seconds * _PATIENCE_CHUNKS
    return Pace(chunk, asked.unfixed_chunks, asked.unfixed_tokens, asked.max_new_tokens, patience)
