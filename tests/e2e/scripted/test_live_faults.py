"""A live stream outlives its worker and its broker's memory. The workers here are real ones."""

import json
from contextlib import ExitStack

import pytest
import redis

from stenofarm.local.supervisor import stenofarm_command
from stenofarm.speech.sample import SAMPLE_TEXT
from tests.support import media
from tests.support.farm import environment, process, wait_for
from tests.support.live_client import STOP, finals, open_stream, read_until, said, send

FINALIZE = json.dumps({"type": "finalize"})


def read_until_finalized(socket):
    messages = read_until(socket, "utterance_end")
    return messages + (read_until_finalized(socket) if messages[-1]["reason"] != "finalize" else [])


@pytest.fixture
def start_worker(farm, scripted, tiny_folder):
    command = stenofarm_command("worker", "--model=whisper-tiny")
    with ExitStack() as stack:

        def start(**settings):
            worker = stack.enter_context(process(command, environment(farm.env, **settings)))
            wait_for(lambda: any(each.id.endswith(f":{worker.pid}") for each in scripted.ready()))
            return worker

        yield start


def test_no_word_is_lost_or_repeated_when_the_worker_is_killed_or_the_broker_flushed(
    farm, start_worker
):
    first, broker = start_worker(), redis.Redis.from_url(farm.settings.broker_url)
    once = media.join(media.speech(), media.silence(1.5))
    opening, rest = once[:48_000], once[48_000:]
    with open_stream(farm, model="whisper-tiny", language="en", speech_events=True) as socket:
        send(socket, once)
        socket.send(FINALIZE)
        messages = read_until_finalized(socket)
        for fault in (first.kill, broker.flushall):
            send(socket, opening)
            messages += read_until(socket, "partial")
            fault()
            send(socket, rest)
            socket.send(FINALIZE)
            if fault == first.kill:
                # It measures how many streams it can take.
                start_worker(live_slots="")
            messages += read_until_finalized(socket)
        socket.send(STOP)
        messages += read_until(socket)
    assert messages[-1]["type"] == "done"
    assert said(messages) == media.stems(SAMPLE_TEXT) * 3
    reasons = [each["reason"] for each in messages if each["type"] == "utterance_end"]
    assert reasons.count("finalize") == 3
    assert sum(each["type"] == "speech_started" for each in messages) == reasons.count("pause")
    starts = [word["start"] for final in finals(messages) for word in final["words"]]
    assert starts == sorted(starts)
    assert starts[-len(media.SAMPLE_WORDS)] - starts[0] == pytest.approx(len(once) / 8e3, abs=0.2)
