"""A model worker's live slots. Each is a thread that batch work never takes."""

import logging
import threading
import time

import redis

from stenofarm import streams
from stenofarm.errors import EngineLostError, PermanentError
from stenofarm.models.disclosure import log_if_withheld
from stenofarm.schemas import LiveOptions
from stenofarm.settings import Settings
from stenofarm.speech.family import Family
from stenofarm.speech.live.drafting import Pace, Partial
from stenofarm.speech.live.stream import Stream
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.streams import AttemptLostError, Offer
from stenofarm.timebase import to_samples
from stenofarm.workers.leases import LeaseKeeper
from stenofarm.workers.live_link import Link, pop
from stenofarm.workers.live_messages import LanguageHistory, Messages

logger = logging.getLogger(__name__)

_WAIT_SECONDS = 2
# With slower steps than this, closing an utterance makes the next one late.
_PATIENCE_CHUNKS = 0.5


class LiveSlots:
    def __init__(self, settings: Settings, model: str, family: Family, keeper: LeaseKeeper) -> None:
        self._settings, self._model, self._family, self._keeper = settings, model, family, keeper
        self._broker = redis.Redis.from_url(settings.require("broker_url"), **streams.CONNECTION)

    def open(self, count: int) -> None:
        for _ in range(count):
            threading.Thread(target=self._take_offers, name="live", daemon=True).start()

    def _take_offers(self) -> None:
        while not self._keeper.owner.has_left:
            try:
                if offer := pop(self._broker, streams.offers_key(self._model), _WAIT_SECONDS):
                    self._serve(streams.read_offer(offer))
            except AttemptLostError:
                logger.info("A live stream is no longer ours")
            except redis.RedisError:
                time.sleep(streams.BEAT_SECONDS)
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
            except PermanentError as error:
                log_if_withheld(error)
                link.report([streams.error_message(error.code, error.message)], state="ended")

    def _transcribe(self, offer: Offer, link: Link) -> None:
        # Most workers never need FFmpeg.
        from stenofarm.audio.frames import FrameDecoder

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
