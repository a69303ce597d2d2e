"""Live streams on a real farm. Its one worker has one live slot."""

import asyncio
import json
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import numpy as np
import pytest
from fastapi import WebSocketDisconnect
from redis import RedisError
from redis.asyncio import Redis
from websockets.exceptions import ConnectionClosed, InvalidStatus

from stenofarm.api.live.buffer import MAX_BUFFER_SECONDS, KeepAlive, ReplayBuffer, Stop
from stenofarm.api.live.relay import RESUME_SECONDS, Relay, WorkerSession
from stenofarm.api.live.route import NativeSocket
from stenofarm.audio.pcm import to_floats
from stenofarm.cli.commands.live import _until_interrupted
from stenofarm.client import Client, StenofarmError
from stenofarm.local.supervisor import stenofarm_command
from stenofarm.models import live_streams
from stenofarm.schemas.request import LiveOptions
from stenofarm.services import live_protocol
from stenofarm.speech.sample import SAMPLE_PATH, SAMPLE_TEXT, SAMPLE_TIMES
from tests.support import media
from tests.support.audio_files import encoded
from tests.support.farm import PATIENCE_SECONDS, run, wait_for
from tests.support.live_client import STOP, finals, frames, open_stream, read_until, said, send
from tests.support.operator import add_key

WORDS = media.stems(SAMPLE_TEXT)
# Three seconds that end in the middle of a sentence.
OPENING = media.speech()[:48_000]
SILENCE = bytes(3200)
FINALIZE = {"type": "finalize"}


def empty_stream(farm, key=None, **options):
    with open_stream(farm, key, **options) as socket:
        socket.send(json.dumps({"type": "keep_alive"}))
        socket.send(STOP)
        return read_until(socket)


def assert_the_slot_is_free(farm):
    assert empty_stream(farm) == [{"type": "done", "duration": 0}]


def takes_a_stream(farm):
    return empty_stream(farm)[-1]["type"] == "done"


@contextmanager
def repeating(socket, frame):
    """Send a frame ten times a second."""
    has_ended = threading.Event()

    def repeat():
        with suppress(ConnectionClosed):
            while not has_ended.wait(0.1):
                socket.send(frame)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def test_text_comes_while_it_is_spoken_and_is_timed_at_each_pause(farm):
    tenant, speech = farm.tenant(), media.speech(2, pause=2)
    with open_stream(farm, tenant.key, language="en") as socket:
        send(socket, speech[: len(OPENING)])
        early = read_until(socket, "partial")
        send(socket, speech[len(OPENING) :])
        socket.send(STOP)
        messages = read_until(socket)
    assert media.stems(early[-1]["settled"] + early[-1]["tentative"])[0] == WORDS[0]
    assert said(early + messages) == WORDS * 2
    shown = [word["end"] for word in early[-1]["words"][:2]]
    assert shown == pytest.approx([end for _, end in SAMPLE_TIMES[:2]], abs=0.15)
    assert messages[-1] == {"type": "done", "duration": pytest.approx(len(speech) / 16e3, abs=1e-3)}
    starts = [word["start"] for final in finals(early + messages) for word in final["words"]]
    apart = np.subtract(starts[len(WORDS) :], starts[: len(WORDS)])
    assert np.median(apart) == pytest.approx(len(media.speech()) / 16e3 + 2, abs=0.05)
    assert tenant.client.usage().audio_seconds == pytest.approx(len(speech) / 16e3, abs=0.1)


def test_floats_at_another_rate_give_the_same_words(farm):
    speech = media.speech()
    places = np.arange(0, len(speech), 16_000 / 44_100)
    floats = (np.interp(places, np.arange(len(speech)), speech) / 2**15).astype("<f4")
    messages = list(farm.client.live(frames(floats), sample_rate=44_100, encoding="pcm_f32le"))
    assert said(messages) == WORDS
    assert messages[-1]["duration"] == pytest.approx(len(speech) / 16e3, abs=0.01)


@pytest.mark.parametrize(
    ("container", "encoding", "channels"),
    [("mulaw", "pcm_mulaw", 1), ("alaw", "pcm_alaw", 2), ("s16le", "pcm_s16le", 2)],
)
def test_g711_channels_and_frames_that_split_a_sample_give_the_same_words(
    farm, container, encoding, channels
):
    speech = to_floats(media.speech())
    audio = encoded([0 * speech, speech][-channels:], container, encoding, 8000)
    odd = (audio[at : at + 1001] for at in range(0, len(audio), 1001))
    options = {"encoding": encoding, "channels": channels, "language": "en"}
    messages = list(farm.client.live(odd, sample_rate=8000, **options))
    assert said(messages) == WORDS
    assert messages[-1]["duration"] == pytest.approx(len(speech) / 16e3, abs=0.01)


def outline(messages):
    """Return the type of each message but the partials, or the reason for an utterance's end."""
    return [each.get("reason", each["type"]) for each in messages if each["type"] != "partial"]


def test_each_request_to_close_is_answered_once_with_the_words_before_it(farm):
    (first, first_words), (second, second_words), _ = media.sentences()
    sent = [FINALIZE, *frames(first), FINALIZE, FINALIZE, *frames(second)]
    messages = list(farm.client.live(sent, sample_rate=16_000, language="en"))
    assert outline(messages) == ["finalize", "final", "finalize", "finalize", "final", "done"]
    assert [said([each]) for each in finals(messages)] == [
        media.stems(" ".join(words)) for words in (first_words, second_words)
    ]
    ends = [each["end"] for each in messages if each["type"] == "utterance_end"]
    assert ends == pytest.approx([0, len(first) / 16e3, len(first) / 16e3], abs=1e-3)


def test_the_client_sets_the_pause_and_is_told_of_speech_and_silence(farm):
    (first, _), (second, _), _ = media.sentences()
    both = frames(media.join(first, media.silence(0.5), second, media.silence(3)))
    sent = [*both, FINALIZE, {"type": "configure", "pause_seconds": 2}, *both, *frames(first)]
    options = {"language": "en", "speech_events": True, "silence_seconds": 2.5}
    messages = list(farm.client.live(sent, sample_rate=16_000, **options))
    utterance = ["speech_started", "final", "pause"]
    assert outline(messages) == [
        *(*utterance, *utterance, "silence", "finalize"),
        *(*utterance, "silence", "speech_started", "final", "stop", "done"),
    ]
    starts = [each["start"] for each in messages if each["type"] == "speech_started"]
    assert starts == pytest.approx([each["start"] for each in finals(messages)], abs=0.3)


def test_a_stream_cannot_change_its_format_but_loses_no_word_by_trying(farm):
    with open_stream(farm, language="en") as socket:
        send(socket, media.speech())
        socket.send(json.dumps({"type": "configure", "sample_rate": 8000}))
        messages = read_until(socket)
    assert (said(messages), messages[-1]["code"]) == (WORDS, "invalid_option")
    assert messages[-1]["message"].startswith("sample_rate")


def test_keep_alives_hold_a_stream_without_audio_open():
    """Without them, it would be idle long before the last has come."""
    commands = [*[KeepAlive()] * 12, Stop()]

    async def receive():
        await asyncio.sleep(0.1)
        return commands.pop(0)

    buffer = ReplayBuffer(LiveOptions())
    asyncio.run(buffer.fill(receive, idle_seconds=1))
    assert (buffer.error, commands) == (None, [])


@pytest.mark.parametrize(
    ("encoding", "frame"),
    [
        ("pcm_f32le", np.float32([0, np.nan]).tobytes()),
        ("pcm_s16le", "hello"),
        ("pcm_s16le", "[]"),
    ],
)
def test_a_malformed_frame_is_named_and_frees_the_worker(farm, encoding, frame):
    with open_stream(farm, encoding=encoding) as socket:
        socket.send(frame)
        assert read_until(socket)[-1]["code"] == "malformed_frame"
    assert_the_slot_is_free(farm)


def test_a_silent_client_gets_its_last_words_and_frees_the_worker(farm):
    with open_stream(farm, language="en") as socket:
        send(socket, OPENING)
        messages = read_until(socket)
        assert (said(messages)[:3], messages[-1]["code"]) == (WORDS[:3], "idle")
    assert_the_slot_is_free(farm)


def test_a_client_that_sends_next_to_no_audio_is_idle(farm):
    with open_stream(farm) as socket, repeating(socket, bytes(2)):
        assert read_until(socket)[-1]["code"] == "idle"
    assert_the_slot_is_free(farm)


@pytest.mark.parametrize(
    ("actor", "column", "cause"),
    [("key", "expires_at", "has expired"), ("ticket", "revoked_at", "was revoked")],
)
def test_a_stream_is_audited_and_ends_with_its_key(farm, actor, column, cause):
    tenant = farm.tenant()
    key = add_key(farm, tenant, "submit")
    ticket = key.http.post("/v1/tickets", json={}).json()["ticket"]
    access = {"key": "", "ticket": ticket} if actor == "ticket" else {"key": key.key}
    with open_stream(farm, language="en", **access) as socket, repeating(socket, SILENCE):
        send(socket, OPENING)
        read_until(socket, "partial", "final")
        farm.sql(f"UPDATE api_keys SET {column} = now() WHERE id = :id", id=key.id)
        error = read_until(socket)[-1]
    assert error["code"] == "unauthorized"
    assert cause in error["message"]
    (event,) = tenant.http.get("/v1/audit").json()["events"]
    assert (event["action"], event["actor"], event["key_id"]) == ("stream.opened", actor, key.id)
    wait_for(lambda: takes_a_stream(farm))


def test_the_only_slot_goes_to_a_waiting_tenant_and_no_word_is_lost(farm, second_api):
    newcomer, (http, _) = farm.tenant(), second_api
    settings = farm.settings.model_copy(update={"url": str(http.base_url).rstrip("/")})
    elsewhere = SimpleNamespace(settings=settings)
    with open_stream(farm, language="en") as holder:
        send(holder, media.speech())
        with repeating(holder, SILENCE):
            first = read_until(holder, "partial", "final")
            with open_stream(elsewhere, newcomer.key, language="en") as waiter:
                send(waiter, media.speech())
                waiter.send(STOP)
                assert read_until(waiter, "warning")[-1]["code"] == "waiting_for_slot"
                turn = timedelta(seconds=live_streams.TIME_SLICE_SECONDS)
                farm.sql("UPDATE streams SET since = since - :turn", turn=turn)
                first += read_until(holder)
                second = read_until(waiter)
    assert (first[-1]["code"], holder.close_code) == ("preempted", 1013)
    assert first[-1]["duration"] >= len(media.speech()) / 16e3
    assert said(first) == said(second) == WORDS
    assert second[-1]["type"] == "done"


def test_a_waiting_client_that_sent_much_and_left_preempts_nobody(farm):
    with open_stream(farm, language="en") as holder, repeating(holder, SILENCE):
        wait_for(lambda: farm.sql("SELECT id FROM streams WHERE state = 'running'"))
        with open_stream(farm, farm.tenant().key) as waiter:
            waiter.send(SILENCE * 10 * (MAX_BUFFER_SECONDS + 1))
            assert read_until(waiter, "warning")[-1]["code"] == "waiting_for_slot"
            waiter.close_socket()
        wait_for(lambda: not farm.sql("SELECT id FROM streams WHERE state = 'waiting'"))
        assert farm.sql("SELECT state, preempted_by FROM streams") == [("running", None)]
    wait_for(lambda: takes_a_stream(farm))


def test_a_client_that_reads_nothing_frees_the_worker(farm):
    """A real one would first have to leave megabytes unread."""
    options = LiveOptions(model="whisper-tiny", language="en")
    socket = AsyncMock()
    socket.app.state.farm.settings.live_idle_seconds = 0.01

    async def relay():
        never, buffer = asyncio.Event(), ReplayBuffer(options)
        socket.send_text = lambda _: never.wait()
        await buffer.fill(AsyncMock(side_effect=[OPENING.tobytes(), Stop()]), PATIENCE_SECONDS)
        async with Redis.from_url(farm.settings.broker_url) as broker:
            relay = Relay(NativeSocket(socket, None).send, broker, options.model, buffer)
            await relay.run(await relay.first_offer())

    with pytest.raises(WebSocketDisconnect):
        asyncio.run(asyncio.wait_for(relay(), PATIENCE_SECONDS))
    wait_for(lambda: takes_a_stream(farm))


@pytest.mark.parametrize("waits_in", ["feed", "reports", "offers"])
def test_a_stream_can_be_ended_in_any_turn_of_the_event_loop(farm, monkeypatch, waits_in):
    """Otherwise its heartbeat goes on, and keeps the worker's slot for ever."""
    monkeypatch.setattr(live_protocol, "TIMEOUT_SECONDS", 0.2)
    options = LiveOptions(model="served-by-nobody")

    async def read(attempt):
        async for _ in attempt.reports():
            pass

    async def outcome(broker, turns):
        buffer = ReplayBuffer(options)
        attempt, relay = (
            WorkerSession(broker, options.model, buffer),
            Relay(None, broker, options.model, buffer),
        )
        work = {"feed": attempt.feed, "reports": lambda: read(attempt), "offers": relay._resume}
        await broker.ping()
        task = asyncio.create_task(work[waits_in]())
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=RESUME_SECONDS / 2)
        return task.cancelled()

    async def sweep():
        async with Redis.from_url(
            farm.settings.broker_url, **live_protocol.REDIS_OPTIONS
        ) as broker:
            for turns in range(8):
                assert await outcome(broker, turns), turns

    asyncio.run(sweep())


def test_a_stream_stays_ended_when_the_broker_fails_to_take_its_offer_back(farm):
    options = LiveOptions(model="served-by-nobody")

    async def offer():
        async with Redis.from_url(farm.settings.broker_url) as broker:
            broker.blmove = AsyncMock(side_effect=lambda *_: task.cancel())
            broker.lrem = AsyncMock(side_effect=RedisError)
            task = asyncio.create_task(
                WorkerSession(broker, options.model, ReplayBuffer(options)).offer()
            )
            await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(offer())


def test_a_full_farm_says_so_and_a_dropped_connection_frees_the_worker(farm):
    with open_stream(farm) as holder:
        send(holder, OPENING)
        read_until(holder, "partial", "final")
        with open_stream(farm) as second:
            holder.send(bytes(2))
            assert read_until(second)[-1]["code"] == "no_capacity"
            with suppress(ConnectionClosed):
                second.recv()
            assert second.close_code == 1013
        holder.close_socket()
    wait_for(lambda: takes_a_stream(farm))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"sample_rate": 12}, "sample_rate"),
        ({"encoding": "mp3"}, "encoding"),
        ({"chunk_seconds": "nan"}, "chunk_seconds"),
        ({"language": "klingon"}, "language"),
        ({"diarize": "true"}, "diarize"),
        ({"redact": "card"}, "not redacted. Submit the recording as a job"),
        ({"redact": ""}, "not redacted"),
        ({"pause_second": 1}, "Did you mean pause_seconds?"),
        ({"context": "x" * 2001}, "context"),
        ({"model": "whisper-small"}, "whisper-small"),
    ],
)
def test_a_bad_option_is_named(farm, options, named):
    with open_stream(farm, **options) as socket:
        assert named in read_until(socket)[-1]["message"]


@pytest.mark.parametrize(
    ("options", "named"),
    [({"languages": ["klingon", "en"]}, "klingon"), ({"context": "语" * 1500}, "context")],
)
def test_the_client_sends_all_of_a_list_and_names_what_is_too_long(farm, options, named):
    with pytest.raises(StenofarmError, match=named):
        list(farm.client.live([], sample_rate=16_000, **options))


def test_a_stream_needs_a_key_or_a_ticket_for_streams(farm):
    tenant = farm.tenant()
    job = tenant.client.submit(SAMPLE_PATH)
    for_audio, for_live = (
        tenant.http.post("/v1/tickets", json=body).json()["ticket"]
        for body in ({"job_id": job.id}, {})
    )
    for key, options in [("", {}), ("wrong", {}), ("", {"ticket": for_audio})]:
        with pytest.raises(InvalidStatus, match="401"):
            open_stream(farm, key, **options)
    with pytest.raises(StenofarmError) as refused:
        list(Client(farm.settings.url, "wrong").live([], sample_rate=16_000))
    assert refused.value.code == "unauthorized"
    audio = farm.http_as(None).get(f"/v1/jobs/{job.id}/audio", params={"ticket": for_live})
    assert audio.status_code == 401
    assert empty_stream(farm, "", ticket=for_live)[-1]["type"] == "done"
    logged = (farm.data / "logs" / "api.log").read_text()
    assert for_audio not in logged
    assert for_live not in logged


def test_the_command_streams_a_file_and_a_pipe(farm, tmp_path):
    path = media.write_audio(tmp_path / "talk.mp3", media.speech(), rate=44_100, layout="stereo")
    assert media.stems(run("live", path, "--fast", env=farm.env).stdout) == WORDS
    command = stenofarm_command("live", "--sample-rate=16000", "--format=json")
    # Behind the silence, the speech would be cut wherever the worker happened to catch up.
    backlog = media.join(media.speech(), media.silence(PATIENCE_SECONDS)).tobytes()
    piped = subprocess.run(
        command, input=backlog, env=farm.env, capture_output=True, timeout=PATIENCE_SECONDS
    )
    messages = list(map(json.loads, piped.stdout.splitlines()))
    assert said(messages) == WORDS
    assert messages[-1]["duration"] == pytest.approx(len(backlog) / 32e3, abs=1e-3)


def test_ctrl_c_ends_the_audio_of_a_pipe_that_has_stalled():
    has_ended = threading.Event()

    def stalling():
        yield b"first"
        has_ended.wait(PATIENCE_SECONDS)
        raise TimeoutError

    received = _until_interrupted(stalling())
    assert next(received) == b"first"
    signal.raise_signal(signal.SIGINT)
    assert list(received) == []
    has_ended.set()


def test_the_command_refuses_what_is_no_recording(farm, tmp_path):
    (tmp_path / "notes.wav").write_text("Not audio at all.")
    refused = run("live", tmp_path / "notes.wav", env=farm.env)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "--sample-rate" in refused.stderr
