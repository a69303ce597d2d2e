"""Realtime transcription sessions of the official OpenAI SDK, unmodified, on real weights."""

import base64
import json
from contextlib import contextmanager

import openai
import pytest
from openai.types import realtime
from openai.types.beta import realtime as beta
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from stenofarm.api.dialects.openai.realtime import RealtimeSocket
from stenofarm.audio.pcm import to_floats
from tests.e2e.conftest import api_in_this_process
from tests.support import media
from tests.support.audio_files import encoded
from tests.support.farm import PATIENCE_SECONDS, wait_for
from tests.support.sdks import openai_client, strictly

SERVER_EVENT = TypeAdapter(realtime.RealtimeServerEvent)
(FIRST, FIRST_WORDS), _, (LAST, LAST_WORDS) = media.sentences()
TRANSCRIPTION = {"intent": "transcription"}
MANUAL = {"turn_detection": None, "transcription": {"language": "en"}}


@pytest.fixture
def tenant(farm):
    tenant = farm.tenant()
    yield tenant
    # The farm has one live slot, and a session has no orderly end to wait for.
    wait_for(lambda: not farm.sql("SELECT 1 FROM streams WHERE tenant = :t", t=tenant.name))


@pytest.fixture
def sdk(farm, tenant):
    with openai_client(farm, tenant.key) as client:
        yield client


def kind(event):
    return event["type"].rpartition(".")[2]


def read_until(connection, *kinds):
    """Return the events up to one of those kinds. Each must be of one of the SDK's types."""
    events = []
    while not events or kind(events[-1]) not in (*kinds, "error"):
        text = connection._connection.recv(PATIENCE_SECONDS)
        SERVER_EVENT.validate_json(text, strict=True)
        events.append(json.loads(text))
    return events


def update(connection, **audio_input):
    connection.session.update(session={"type": "transcription", "audio": {"input": audio_input}})
    return read_until(connection, "updated")[-1]


@contextmanager
def session(sdk, **audio_input):
    with sdk.realtime.connect(extra_query=TRANSCRIPTION) as connection:
        assert [*map(kind, read_until(connection, "created"))] == ["created"]
        assert kind(update(connection, **audio_input)) == "updated"
        yield connection


def append(connection, *parts, codec="pcm_s16le", rate=24_000):
    audio = encoded(to_floats(media.join(*parts)), codec.removeprefix("pcm_"), codec, rate)
    # An odd size, which splits samples.
    for at in range(0, len(audio), 9601):
        connection.input_audio_buffer.append(audio=base64.b64encode(audio[at : at + 9601]).decode())


def commit(connection):
    connection.input_audio_buffer.commit()
    return read_until(connection, "completed")


def said(events):
    """Return a turn's words, which its deltas must spell too."""
    words = media.stems(events[-1]["transcript"])
    assert media.stems("".join(e["delta"] for e in events if kind(e) == "delta")) == words
    assert len({event["item_id"] for event in events}) == 1
    return words


def test_the_vad_ends_each_turn_at_a_pause(sdk):
    vad = {"type": "server_vad", "silence_duration_ms": 350, "prefix_padding_ms": 600}
    transcription = {"model": "gpt-4o-mini-transcribe", "language": "en"}
    with session(sdk, turn_detection=vad, transcription=transcription) as connection:
        append(connection, media.silence(1), FIRST, media.silence(2))
        first = read_until(connection, "completed")
        append(connection, LAST, media.silence(2))
        second = read_until(connection, "completed")
        empty = commit(connection)
    assert (said(first), said(second), said(empty)) == (FIRST_WORDS, LAST_WORDS, [])
    started, stopped, committed, completed = (e for e in second if kind(e) != "delta")
    assert (kind(started), kind(stopped)) == ("speech_started", "speech_stopped")
    assert started["audio_start_ms"] == pytest.approx(6000, abs=400)
    assert stopped["audio_end_ms"] == pytest.approx(8500, abs=500)
    assert committed["previous_item_id"] == first[0]["item_id"]
    assert completed["languages"] == [{"code": "en"}]
    assert completed["usage"]["seconds"] == pytest.approx(2.5, abs=0.6)
    assert [*map(kind, empty)] == ["committed", "completed"]


def test_without_the_vad_only_a_commit_ends_a_turn_and_a_clear_drops_it(sdk):
    with session(sdk, **MANUAL) as connection:
        connection.input_audio_buffer.commit(event_id="mine")
        (refused,) = read_until(connection)
        append(connection, FIRST, media.silence(2), LAST)
        # Text comes before the commit.
        both = read_until(connection, "delta") + commit(connection)
        append(connection, FIRST)
        connection.input_audio_buffer.clear()
        cleared = read_until(connection, "cleared")
        assert kind(update(connection, transcription={"keywords": ["mother"]})) == "updated"
        append(connection, LAST)
        last = commit(connection)
    error = refused["error"]
    assert (error["code"], error["event_id"]) == ("input_audio_buffer_commit_empty", "mine")
    assert said(both) == FIRST_WORDS + LAST_WORDS
    assert {*map(kind, both)} == {"delta", "committed", "completed"}
    assert {*map(kind, cleared)} <= {"delta", "cleared"}
    assert said(last) == LAST_WORDS
    assert last[-1]["usage"]["seconds"] == pytest.approx(len(LAST) / 16e3, abs=0.05)


def test_switching_the_vad_on_ends_the_turn_in_the_buffer_if_it_has_speech(sdk):
    with session(sdk, **MANUAL) as connection:
        append(connection, media.silence(1))
        update(connection, turn_detection={"type": "server_vad"})
        update(connection, turn_detection=None)
        append(connection, FIRST, media.silence(2))
        before = update(connection, turn_detection={"type": "server_vad"})
        completed = read_until(connection, "completed")[-1]
    assert (kind(before), media.stems(completed["transcript"])) == ("updated", FIRST_WORDS)


def test_a_client_secret_opens_a_browsers_session_with_its_settings(farm, sdk):
    settings = {"format": {"type": "audio/pcmu"}, **MANUAL}
    answer = sdk.realtime.client_secrets.with_raw_response.create(
        expires_after={"anchor": "created_at", "seconds": 60},
        session={"type": "transcription", "audio": {"input": settings}},
    )
    secret = strictly(realtime.ClientSecretCreateResponse, answer.text).value
    assert farm.http_as(secret).get("/v1/jobs").status_code == 401
    assert farm.http_as(secret).post("/v1/realtime/client_secrets").status_code == 401

    url = f"{farm.settings.url.replace('http', 'ws', 1)}/v1/realtime"
    offered = ["realtime", f"openai-insecure-api-key.{secret}"]
    with connect(url, subprotocols=offered, proxy=None) as socket:
        assert socket.subprotocol == "realtime"
        shown = json.loads(socket.recv(PATIENCE_SECONDS))["session"]["audio"]
    assert shown == json.loads(answer.text)["session"]["audio"]

    with openai_client(farm, secret) as limited, limited.realtime.connect() as connection:
        read_until(connection, "created")
        append(connection, LAST, codec="pcm_mulaw", rate=8000)
        assert said(commit(connection)) == LAST_WORDS


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"type": "realtime"}, "speech-to-speech"),
        ({"type": "transcription", "redact": ["card"]}, "redact"),
        ({"audio": {"input": {"transcription": {"language": "elvish"}}}}, "elvish"),
        ({"audio": {"input": {"transcription": {"prompt": "語" * 2000}}}}, "too long"),
    ],
)
def test_a_client_secret_is_refused_for_settings_that_cannot_be_kept(sdk, settings, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        sdk.realtime.client_secrets.create(session=settings)


def test_the_beta_protocol(farm, sdk):
    def read(connection):
        return json.loads(connection._connection.recv(PATIENCE_SECONDS))

    # It would turn any base URL into wss.
    sdk.websocket_base_url = f"{farm.settings.url.replace('http', 'ws', 1)}/v1"
    with sdk.beta.realtime.connect(model="whisper-1", extra_query=TRANSCRIPTION) as connection:
        assert read(connection)["type"] == "transcription_session.created"
        connection.transcription_session.update(
            session={
                "input_audio_format": "g711_alaw",
                "input_audio_transcription": {"model": "gpt-4o-transcribe", "language": "en"},
                "turn_detection": {"type": "semantic_vad", "eagerness": "high"},
            }
        )
        updated = read(connection)
        # The SDK's type requires it, though it says that an update has none.
        updated["session"]["client_secret"] = {"value": "", "expires_at": 0}
        shown = strictly(beta.TranscriptionSessionUpdatedEvent, json.dumps(updated)).session
        assert shown.input_audio_format == "g711_alaw"
        append(connection, LAST, media.silence(2), codec="pcm_alaw", rate=8000)
        events = read_until(connection, "completed")
    assert said(events) == LAST_WORDS
    for event in events:
        TypeAdapter(beta.RealtimeServerEvent).validate_json(json.dumps(event), strict=True)


def test_a_faulty_event_leaves_the_session_open(sdk):
    with session(sdk, **MANUAL) as connection:
        connection.response.create()
        connection.input_audio_buffer.append(audio="not base64")
        connection.send_raw("[")
        connection.session.update(session={"type": "realtime"})
        codes = [read_until(connection)[0]["error"]["code"] for _ in range(4)]
        assert codes == ["unsupported_option", *["malformed_frame"] * 2, "unsupported_option"]
        assert kind(update(connection)) == "updated"
        append(connection, media.silence(0.5))
        assert said(commit(connection)) == []


@pytest.mark.parametrize(
    ("before", "changes", "cause"),
    [
        (0, {"transcription": {"redact": ["card"]}}, "redact"),
        (0.2, {"format": {"type": "audio/pcmu"}}, "fixed"),
    ],
)
def test_audio_after_a_refused_update_is_not_transcribed(sdk, before, changes, cause):
    with session(sdk, **MANUAL) as connection:
        if before:
            append(connection, media.silence(before))
        assert cause in update(connection, **changes)["error"]["message"]
        append(connection, FIRST[:3000])
        (ended,) = read_until(connection)
        assert "not transcribed" in ended["error"]["message"]
        with pytest.raises(ConnectionClosed, match="1008"):
            read_until(connection)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"model": "gpt-realtime"}, "speech-to-speech"),
        ({**TRANSCRIPTION, "model": "gpt-4o-transcribe-diarize"}, "speakers"),
        ({**TRANSCRIPTION, "model": "whisper-tinny"}, "whisper-tiny"),
        ({**TRANSCRIPTION, "redact": "card"}, "redact"),
    ],
)
def test_a_session_that_cannot_be_served_says_so_first(sdk, query, cause):
    with sdk.realtime.connect(extra_query=query) as connection:
        assert cause in read_until(connection)[0]["error"]["message"]
        with pytest.raises(ConnectionClosed, match="1008"):
            read_until(connection)


def test_a_wrong_key_is_refused_in_their_form(farm):
    with openai_client(farm, "ek_wrong.e30") as sdk, pytest.raises(InvalidStatus) as refusal:
        sdk.realtime.connect(extra_query=TRANSCRIPTION).enter()
    response = refusal.value.response
    assert response.status_code == 401
    assert json.loads(response.body)["error"]["code"] == "unauthorized"


def test_a_session_that_never_gets_audio_is_closed(farm, tenant, monkeypatch):
    monkeypatch.setattr(RealtimeSocket, "min_idle_seconds", 0)
    with (
        api_in_this_process(farm, live_idle_seconds=0.3) as (http, _),
        openai.OpenAI(base_url=f"{http.base_url}/v1", api_key=tenant.key) as sdk,
        sdk.realtime.connect(extra_query=TRANSCRIPTION) as connection,
        pytest.raises(ConnectionClosed, match="No audio came"),
    ):
        read_until(connection)
