"""Deepgram's SDK streams to a real farm. The SDK validates nothing, so each message is checked."""

import asyncio
import hashlib
import json
from contextlib import contextmanager, suppress

import deepgram
import numpy as np
import pytest
from deepgram.core.api_error import ApiError
from deepgram.listen.v1 import types
from deepgram.types import GrantV1Response
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from stenofarm.models import tenants
from stenofarm.speech.sample import SAMPLE_TEXT
from tests.support import media
from tests.support.farm import PATIENCE_SECONDS
from tests.support.live_client import frames
from tests.support.operator import add_key
from tests.support.sdks import deepgram_client, deepgram_environment, strictly

WORDS = media.stems(SAMPLE_TEXT)
# Three seconds that end in the middle of a sentence.
OPENING = media.speech()[:48_000]
RAW = {"encoding": "linear16", "sample_rate": 16_000}


def checked(text):
    return strictly(getattr(types, f"ListenV1{json.loads(text)['type']}"), text)


class Stream:
    """Reads an SDK's socket, and validates the text of each message that the SDK is given."""

    def __init__(self, sdk):
        self.sdk, self.wire, self.messages = sdk, sdk._websocket, []
        receive = self.wire.recv

        def receive_and_check():
            self.messages.append(checked(text := receive(PATIENCE_SECONDS)))
            return text

        self.wire.recv = receive_and_check

    def send(self, samples):
        for frame in frames(samples):
            self.sdk.send_media(frame)

    def until(self, kind, **fields):
        while True:
            message = self.sdk.recv()
            assert type(message) is type(self.messages[-1])
            if message.type == kind and fields.items() <= dict(message).items():
                return message

    def closing(self):
        """Read to the end, and return the close code and reason."""
        with pytest.raises(ConnectionClosed) as closed:
            self.until(None)
        return closed.value.rcvd.code, closed.value.rcvd.reason

    def finish(self):
        self.sdk.send_close_stream()
        assert self.closing() == (1000, "")
        assert self.messages[-1].type == "Metadata"
        return self.messages[-1]


@contextmanager
def listening(farm, key=None, **options):
    client = deepgram_client(farm, key or farm.settings.api_key)
    with client.listen.v1.connect(**{"model": "nova-3", **options}) as sdk:
        yield Stream(sdk)


def results(messages, is_final=True):
    return [each for each in messages if each.type == "Results" and each.is_final == is_final]


def text_of(result):
    return result.channel.alternatives[0].transcript


def said(messages):
    return media.stems(" ".join(map(text_of, results(messages))))


def refusal(farm, key=None, **options):
    """Return the answer to a handshake. With some versions of websockets, the SDK wraps it."""
    with pytest.raises((ApiError, InvalidStatus)) as refused, listening(farm, key, **options):
        pass
    cause = refused.value
    return (cause if isinstance(cause, InvalidStatus) else cause.__context__).response


def test_a_turn_has_its_events_in_order_and_the_stream_ends_with_metadata(farm):
    tenant, speech = farm.tenant(), media.join(media.speech(), media.silence(3))
    events = {"interim_results": True, "vad_events": True, "utterance_end_ms": 2000}
    options = {**RAW, **events, "punctuate": True, "endpointing": 1000, "extra": "call:7"}
    with listening(farm, tenant.key, language="en-US", keyterm=["train"], **options) as stream:
        stream.send(OPENING)
        interim = stream.until("Results", is_final=False)
        stream.sdk.send_keep_alive()
        stream.send(speech[len(OPENING) :])
        end = stream.until("UtteranceEnd")
        metadata = stream.finish()
    assert stream.messages[0].type == "SpeechStarted"
    assert interim.channel.alternatives[0].words[0].word == WORDS[0]
    assert said(stream.messages) == WORDS
    final = stream.messages[-3]
    assert (final.is_final, final.speech_final, final.from_finalize) == (True, True, False)
    words = final.channel.alternatives[0].words
    assert " ".join(word.punctuated_word for word in words) == text_of(final)
    assert final.start <= words[0].start < words[-1].end == end.last_word_end
    assert end.last_word_end <= final.start + final.duration
    assert final.metadata.model_info.name == "whisper-tiny"
    request_id = stream.wire.response.headers["dg-request-id"]
    assert metadata.request_id == final.metadata.request_id == request_id
    assert metadata.sha256 == hashlib.sha256(speech.tobytes()).hexdigest()
    assert (metadata.duration, metadata.extra) == (
        pytest.approx(len(speech) / 16e3, abs=1e-3),
        {"call": "7"},
    )
    assert tenant.client.usage().audio_seconds == pytest.approx(metadata.duration, abs=0.1)


def test_the_async_client_streams_with_a_granted_token(farm):
    environment, messages = deepgram_environment(farm), []
    grant = deepgram_client(farm, farm.settings.api_key).auth.v1.tokens.grant()
    client = deepgram.AsyncDeepgramClient(access_token=grant.access_token, environment=environment)

    async def stream():
        async with client.listen.v1.connect(model="nova-3", **RAW) as sdk:
            receive = sdk._websocket.recv

            async def receive_and_check():
                messages.append(checked(text := await receive()))
                return text

            sdk._websocket.recv = receive_and_check
            for frame in frames(OPENING):
                await sdk.send_media(frame)
            await sdk.send_close_stream()
            return [type(message) async for message in sdk]

    kinds = asyncio.run(asyncio.wait_for(stream(), PATIENCE_SECONDS))
    assert kinds == [*map(type, messages)]
    assert set(kinds) == {types.ListenV1Results, types.ListenV1Metadata}
    assert results(messages, is_final=False) == []
    assert text_of(messages[0]).startswith("the morning train")


def test_finalize_is_always_answered_and_the_stream_goes_on(farm):
    with listening(farm, **RAW, endpointing=False) as stream:
        for audio in (OPENING[:0], OPENING, OPENING[:0], OPENING):
            stream.send(audio)
            stream.sdk.send_finalize()
            stream.until("Results", from_finalize=True)
        # The older way to end a stream.
        stream.sdk.send_media(b"")
        assert stream.closing() == (1000, "")
    answers = [each for each in results(stream.messages) if each.from_finalize]
    assert [each.start + each.duration for each in answers] == pytest.approx([0, 3, 3, 6], abs=0.05)
    assert text_of(answers[0]) == text_of(answers[2]) == ""
    assert said(stream.messages).count("morning") == 2
    assert not any(each.speech_final for each in results(stream.messages))


def encoded(tmp_path, codec, rate, layout):
    path = media.write_audio(tmp_path / "a.wav", OPENING, rate=rate, layout=layout, codec=codec)
    header, _, rest = path.read_bytes().partition(b"data")
    return header, np.frombuffer(rest[4:], np.uint8)


@pytest.mark.parametrize(
    ("encoding", "codec", "rate", "channels"),
    [
        ("linear32", "pcm_f32le", 48_000, 1),
        ("mulaw", "pcm_mulaw", 8000, 2),
        ("alaw", "pcm_alaw", 8000, 1),
    ],
)
def test_each_encoding_is_heard(farm, tmp_path, encoding, codec, rate, channels):
    _, audio = encoded(tmp_path, codec, rate, "stereo" if channels == 2 else "mono")
    with listening(farm, encoding=encoding, sample_rate=rate, channels=channels) as stream:
        stream.send(audio[:1001])
        stream.send(audio[1001:])
        assert stream.finish().duration == pytest.approx(3, abs=0.01)
    assert said(stream.messages)[:3] == WORDS[:3]


def test_a_wav_stream_says_its_own_format_and_controls_are_answered_before_it(farm, tmp_path):
    header, audio = encoded(tmp_path, "pcm_s16le", 22_050, "stereo")
    unknown = b"\xff" * 4
    with listening(farm) as stream:
        stream.sdk.send_keep_alive()
        stream.sdk.send_finalize()
        stream.until("Results", from_finalize=True)
        stream.sdk.send_configure(types.ListenV1Configure(keyterms=["train"]))
        stream.until("ConfigureSuccess")
        for piece in (b"RI", b"FF" + unknown, header[8:], b"data" + unknown + audio.tobytes()):
            stream.sdk.send_media(piece)
        assert stream.finish().duration == pytest.approx(3, abs=0.01)
    assert said(stream.messages)[:3] == WORDS[:3]


def test_another_container_is_refused_at_its_first_frame(farm, tmp_path):
    webm = media.write_audio(tmp_path / "a.webm", OPENING, rate=48_000).read_bytes()
    with listening(farm) as stream:
        stream.sdk.send_media(webm[:100])
        assert stream.closing() == (1008, "DATA-0000")
    (error,) = stream.messages
    assert "WebM" in error.description
    assert "linear16" in error.description


def test_configure_is_answered_and_a_wrong_message_does_not_end_the_stream(farm):
    def configure(**fields):
        stream.sdk.send_configure(types.ListenV1Configure(**fields))
        return stream.sdk.recv()

    with listening(farm, **RAW) as stream:
        assert configure(keyterms=["train"], features={"punctuate": True}).keyterms == ["train"]
        too_many = [f"term{number}" for number in range(5000)]
        failure = configure(keyterms=too_many, features={"punctuate": False})
        assert failure.code == "CONFIGURE_KEYTERM_LIMIT_EXCEEDED"
        assert "redact" in configure(features={"redact": True}).description
        for text in ("hello", '{"type": "Pause"}'):
            stream.wire.send(text)
            assert stream.sdk.recv().variant == "SchemaError"
        stream.send(OPENING)
        stream.finish()
    assert results(stream.messages)[0].channel.alternatives[0].words[0].punctuated_word
    assert said(stream.messages)[:3] == WORDS[:3]


@pytest.mark.parametrize(
    "option",
    [{"redact": "pci"}, {"multichannel": True}, {"language": "ü\r\nx: y"}, {"sample_rate": 1}],
    ids=lambda option: next(iter(option)),
)
def test_a_lacking_or_wrong_option_refuses_the_handshake(farm, option):
    answer = refusal(farm, **RAW | option)
    assert answer.status_code == 400
    assert next(iter(option)) in json.loads(answer.body)["err_msg"]
    assert next(iter(option)) in answer.headers["dg-error"]


def test_only_a_key_that_may_submit_or_its_token_opens_a_stream(farm):
    tenant = farm.tenant()
    assert refusal(farm, "wrong").status_code == 401
    assert refusal(farm, add_key(farm, tenant, "read").key).status_code == 403
    granted = tenant.http.post("/v1/auth/grant", json={"ttl_seconds": 600})
    grant = strictly(GrantV1Response, granted.content)
    left = "SELECT extract(epoch FROM expires_at - now()) FROM tickets WHERE key_id = :key"
    with farm.inside.database.transaction() as session:
        key = tenants.find_by_key(session, tenant.key).key.id
    assert 30 < farm.sql(left, key=key)[0][0] <= grant.expires_in == 600
    with listening(farm, grant.access_token) as stream:
        assert stream.finish().duration == 0
    for path in ("/v1/auth/grant", "/v1/listen"):
        assert farm.http_as(grant.access_token).post(path).status_code == 401
    assert tenant.http.post("/v1/auth/grant", json={"ttl_seconds": 3601}).status_code == 400
    farm.sql("UPDATE tickets SET expires_at = now() WHERE key_id = :key", key=key)
    assert refusal(farm, grant.access_token).status_code == 401


@pytest.mark.parametrize("scheme", ["token", "bearer"])
def test_a_browser_signs_in_with_subprotocols_and_can_read_a_refusal(farm, scheme):
    token = farm.http.post("/v1/auth/grant").json()["access_token"]
    subprotocols = [scheme, farm.settings.api_key if scheme == "token" else token]
    url = f"{deepgram_environment(farm).production}/v1/listen"
    for query, kind, code in (("", "Metadata", 1000), ("redact=pci", "Error", 1008)):
        with connect(f"{url}?{query}", subprotocols=subprotocols, proxy=None) as socket:
            with suppress(ConnectionClosed):
                socket.send('{"type": "CloseStream"}')
            assert checked(socket.recv(PATIENCE_SECONDS)).type == kind
            with pytest.raises(ConnectionClosed) as closed:
                socket.recv(PATIENCE_SECONDS)
        assert (socket.subprotocol, closed.value.rcvd.code) == (scheme, code)


def test_streams_that_fall_silent_or_find_no_slot_are_closed_with_the_reason(farm):
    with listening(farm) as headless, listening(farm, **RAW) as silent:
        with listening(farm, model="whisper-medium", **RAW) as unserved:
            assert unserved.closing() == (1013, "no_capacity")
        assert headless.closing() == silent.closing() == (1011, "NET-0001")
    assert [each.type for each in silent.messages] == ["Error", "Metadata"]
