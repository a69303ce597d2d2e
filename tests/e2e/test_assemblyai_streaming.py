"""Streams of the official AssemblyAI SDK, unmodified, on real weights."""

import asyncio
import json
import socket
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from assemblyai.streaming import v3
from assemblyai.streaming.v3.models import EventMessage
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from stenofarm.api.server import create_server
from stenofarm.audio.pcm import to_floats
from tests.support import media
from tests.support.audio_files import encoded
from tests.support.farm import PATIENCE_SECONDS, wait_for
from tests.support.live_client import frames

MESSAGE = TypeAdapter(EventMessage)
(FIRST, FIRST_WORDS), _, (LAST, LAST_WORDS) = media.sentences()


class Recorder:
    """Keeps the raw messages that a client parses, and its errors."""

    def __init__(self, client):
        self.raw, self.errors, parse = [], [], client._parse_message
        client._parse_message = lambda data: self.raw.append(data) or parse(data)
        client.on(v3.RealTimeEvents.Error, lambda _, error: self.errors.append(error))

    def of_type(self, kind):
        return [message for message in self.raw if message["type"] == kind]

    def finals(self):
        return [turn for turn in self.of_type("Turn") if turn["end_of_turn"]]

    def said(self):
        return [media.stems(turn["transcript"]) for turn in self.finals()]

    def validate(self):
        for message in self.raw:
            # Their service sends Unix time too, which strict validation would not convert.
            if message["type"] == "Begin":
                expiry = datetime.fromtimestamp(message["expires_at"], UTC)
                message = message | {"expires_at": expiry.isoformat()}
            MESSAGE.validate_json(json.dumps(message), strict=True)


def client_options(farm, **access):
    return v3.RealTimeTranscriberOptions(
        api_host=farm.settings.url.replace("http", "ws", 1),
        connect_timeout=PATIENCE_SECONDS,
        terminate_timeout=PATIENCE_SECONDS,
        **(access or {"api_key": farm.settings.api_key}),
    )


@contextmanager
def streaming(farm, access=None, **parameters):
    client = v3.RealTimeTranscriber(client_options(farm, **access or {}))
    seen = Recorder(client)
    client.connect(v3.RealTimeParameters(**{"sample_rate": 16_000, **parameters}))
    try:
        yield client, seen
    finally:
        client.disconnect(terminate=True)
    seen.validate()


def error_of(farm, access=None, **parameters):
    with streaming(farm, access, **parameters) as (_, seen):
        wait_for(lambda: seen.errors)
    (error,) = seen.errors
    return error.code, str(error), [message["type"] for message in seen.raw]


def test_turns_end_at_a_pause_on_request_and_with_the_stream(farm):
    parameters = {"speech_model": "universal-3-5-pro", "language_detection": True}
    with streaming(farm, keyterms_prompt=["train"], **parameters) as (client, seen):
        client.stream(frames(media.join(media.silence(1), FIRST, media.silence(2))))
        wait_for(seen.finals)
        client.keep_alive()
        changes = {"min_turn_silence": 5000, "agent_context": "Go on.", "language_codes": ["en"]}
        client.set_params(v3.RealTimeSessionParameters(**changes))
        client.stream(frames(media.join(LAST, media.silence(2), FIRST)))
        wait_for(lambda: not seen.of_type("Turn")[-1]["end_of_turn"])
        client.force_endpoint()
        client.force_endpoint()
        client.stream(frames(LAST))
    assert not seen.errors
    assert seen.said() == [FIRST_WORDS, LAST_WORDS + FIRST_WORDS, LAST_WORDS]
    assert [
        (turn["turn_order"], turn["turn_is_formatted"], turn["language_code"])
        for turn in seen.finals()
    ] == [(order, True, "en") for order in range(3)]
    assert [message["type"] for message in seen.raw[:3]] == ["Begin", "SpeechStarted", "Turn"]
    assert seen.raw[1]["timestamp"] == pytest.approx(1250, abs=400)
    assert seen.finals()[0]["words"][-1]["end"] == pytest.approx(3500, abs=400)
    partial = next(turn for turn in seen.of_type("Turn") if not turn["end_of_turn"])
    assert not partial["words"][-1]["word_is_final"]
    seconds = 5 + 2 * (len(FIRST) + len(LAST)) / 16e3
    assert seen.raw[-1]["audio_duration_seconds"] == round(seconds)


def test_the_async_client_gets_a_bare_and_a_formatted_final_of_mu_law(farm):
    async def transcribe():
        async with v3.AsyncRealTimeTranscriber(client_options(farm)) as client:
            seen = Recorder(client)
            parameters = v3.RealTimeParameters(
                sample_rate=8000,
                encoding="pcm_mulaw",
                speech_model="universal-streaming-english",
                format_turns=True,
                include_partial_turns=False,
                redact_pii=False,
            )
            await client.connect(parameters)
            await client.stream(encoded(to_floats(LAST), "mulaw", "pcm_mulaw", 8000))
            await client.disconnect(terminate=True)
        return seen

    seen = asyncio.run(transcribe())
    seen.validate()
    bare, formatted = seen.of_type("Turn")
    assert (bare["turn_is_formatted"], formatted["turn_is_formatted"]) == (False, True)
    assert bare["transcript"].split() == media.plain_words(formatted["transcript"])
    assert seen.said() == [LAST_WORDS, LAST_WORDS]


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"redact_pii": True, "redact_pii_policies": ["phone_number"]}, "redact_pii"),
        ({"language_codes": ["elvish"]}, "elvish"),
    ],
)
def test_a_stream_that_cannot_be_served_does_not_begin(farm, parameters, cause):
    code, message, kinds = error_of(farm, **parameters)
    assert (code, cause in message, kinds) == (3006, True, ["Error"])


def test_a_refused_update_ends_the_stream_after_the_audio_before_it(farm):
    with streaming(farm, language_codes=["en"]) as (client, seen):
        client.stream(frames(FIRST))
        client.set_params(v3.RealTimeSessionParameters(filter_profanity=True))
        client.stream(frames(LAST))
        wait_for(lambda: seen.errors)
    assert seen.said() == [FIRST_WORDS]
    assert (seen.errors[0].code, "filter_profanity" in str(seen.errors[0])) == (3006, True)


def test_a_wrong_key_and_an_idle_stream(farm):
    assert error_of(farm, {"api_key": "wrong"})[0] == 401
    assert error_of(farm, inactivity_timeout=1)[0] == 4031


@pytest.fixture
def tls_host(farm, tmp_path, monkeypatch):
    """An API behind TLS, as the SDK asks for a token in no other way."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=farm"
    files = "-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    server = create_server(farm.inside, "127.0.0.1", 0)
    server.config.ssl_keyfile, server.config.ssl_certfile = key, certificate
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def test_a_temporary_token_opens_streams_for_as_long_as_it_allows(farm, tls_host):
    options = v3.RealTimeTranscriberOptions(api_host=tls_host, api_key=farm.tenant().key)
    issuer = v3.RealTimeTranscriber(options)
    token, limited = (issuer.create_temporary_token(60, limit) for limit in (None, 1))
    issuer._client._http_client.close()
    with streaming(farm, {"token": token}) as (_, seen):
        pass
    assert [message["type"] for message in seen.raw] == ["Begin", "Termination"]
    assert farm.http_as(token).get("/v3/token?expires_in_seconds=60").status_code == 401

    assert error_of(farm, {"token": limited})[0] == 3008
    for changed in (limited.replace("max1_", "max9_"), limited.removeprefix("max1_")):
        assert error_of(farm, {"token": changed})[0] == 401

    # As a browser sends it.
    with connect(f"{client_options(farm).api_host}/v3/ws?token={token}", proxy=None) as browser:
        browser.send('{"audio_data": ""}')
        kinds = [json.loads(browser.recv(PATIENCE_SECONDS))["type"] for _ in range(2)]
        assert kinds == ["Begin", "Error"]
        with pytest.raises(ConnectionClosed, match=r"4101.*not understood"):
            browser.recv(PATIENCE_SECONDS)
