"""The messages of a live stream between the API and a worker, through lists in the broker.

A worker's idle live slots wait on its model's list of offers, which also gets the streams for its
fallback model. One that takes an offer has that attempt's two lists to itself. Both sides number
their messages, and send a heartbeat every second. A missing sequence number or a timeout ends the
attempt, and the API then makes another offer.
"""

from typing import Any, Literal

import msgspec
import redis

HEARTBEAT_SECONDS = 1
TIMEOUT_SECONDS = 4
# The TTL of whatever a dead API or worker leaves in the broker.
EXPIRY_SECONDS = 60
# For each redis-py client, synchronous or not.
REDIS_OPTIONS: dict[str, Any] = {
    "socket_timeout": 5,
    "socket_connect_timeout": 5,
    # This reconnects. Otherwise a client would stay with a demoted server for ever.
    "retry_on_error": [redis.ReadOnlyError],
}


class AttemptLostError(Exception):
    """The other side has gone, or the broker has lost a message."""


class Finalize(msgspec.Struct, tag=True):
    """Close the open utterance here. Each is answered by one `utterance_end`, speech or not."""


class Configure(msgspec.Struct, tag=True):
    """From here on, use these fields of a `LiveOptions`."""

    options: dict[str, Any]


Control = Finalize | Configure
# To the client, in the protocol of /v1/live.
Message = dict[str, Any]
EMPTY_PARTIAL: Message = {"type": "partial", "settled": "", "tentative": "", "words": []}


class Progress(msgspec.Struct, frozen=True):
    """How far workers have got with a stream, and so where the next would resume."""

    # No audio before this is needed again. It is in samples at 16 kHz.
    closed: int = 0
    controls_done: int = 0
    # The fields of the decoder's `TurnState`.
    turn: dict[str, Any] = {}


class StreamOffer(msgspec.Struct):
    attempt: str
    progress: Progress
    # The fields of a `LiveOptions`.
    options: dict[str, Any]


class AudioMessage(msgspec.Struct):
    """To the worker. `last` asks it to finish, and `gone` to stop at once."""

    number: int
    audio: bytes
    state: Literal["open", "last", "gone"]
    # It follows the audio.
    control: Control | None = None


class ResultMessage(msgspec.Struct):
    """To the API. Its `progress` holds once its `messages` are passed on."""

    number: int
    progress: Progress
    messages: list[Message]
    state: Literal["open", "ended", "gone"]


encode = msgspec.msgpack.encode
decode_offer = msgspec.msgpack.Decoder(StreamOffer).decode
decode_frame = msgspec.msgpack.Decoder(AudioMessage).decode
decode_report = msgspec.msgpack.Decoder(ResultMessage).decode


def offers_key(model: str) -> str:
    return f"live.offers.{model}"


def frames_key(attempt: str) -> str:
    return f"live.frames.{attempt}"


def reports_key(attempt: str) -> str:
    return f"live.reports.{attempt}"


def error_message(code: str, message: str) -> Message:
    return {"type": "error", "code": code, "message": message}
