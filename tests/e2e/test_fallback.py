"""A real worker's fallback model: whisper-tiny, behind a generated Parakeet checkpoint."""

import json

import pytest

from stenofarm.speech.sample import SAMPLE_PATH, SAMPLE_TEXT
from tests.support import media
from tests.support.farm import running_farm
from tests.support.live_client import STOP, finals, open_stream, read_until, said, send
from tests.support.parakeet_reciter import write_reciter

FALLBACK = "whisper-tiny"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(write_reciter(tmp_path_factory.mktemp("reciter")))


@pytest.fixture(scope="module")
def farm(tmp_path_factory, model):
    data = tmp_path_factory.mktemp("farm")
    with running_farm(data, f"--model={model}", fallback_model=FALLBACK) as running:
        yield running


def test_one_worker_does_the_jobs_of_both_models(farm, model):
    for options, expected in [
        ({}, model),
        ({"prompt": "Hello."}, FALLBACK),
        ({"model": FALLBACK}, FALLBACK),
    ]:
        transcript = farm.client.result(farm.client.submit(SAMPLE_PATH, **options).id)
        assert transcript.models == [expected]
        assert media.plain_words(transcript.text) == media.SAMPLE_WORDS
    workers = farm.client.fleet().workers
    assert [(each.model, each.fallback_model) for each in workers] == [(model, FALLBACK)]


def stream(farm, changes=None, **options):
    with open_stream(farm, **options) as socket:
        if changes:
            socket.send(json.dumps({"type": "configure", **changes}))
        send(socket, media.speech())
        socket.send(STOP)
        return read_until(socket)


@pytest.mark.parametrize("options", [{"context": "Hello."}, {"model": FALLBACK}])
def test_its_live_slot_takes_the_fallback_models_streams(farm, options):
    messages = stream(farm, **options)
    assert messages[-1]["type"] == "done", messages[-1]
    assert said(messages) == media.stems(SAMPLE_TEXT)


def test_a_running_stream_may_drop_its_prompt_but_not_get_a_first_one(farm):
    assert said(stream(farm, {"context": None}, context="Hello.")) == media.stems(SAMPLE_TEXT)
    for changes, options, cause in [
        ({"context": "Hello."}, {}, f"context: that needs {FALLBACK}"),
        ({"language": "ja"}, {}, f"language: that needs {FALLBACK}"),
        ({"model": None}, {"model": FALLBACK}, "model: "),
    ]:
        with open_stream(farm, **options) as socket:
            socket.send(json.dumps({"type": "configure", **changes}))
            assert read_until(socket)[-1]["message"].startswith(cause)


def test_a_stream_that_may_fall_back_names_the_model_of_each_final(farm, model):
    assert {final["model"] for final in finals(stream(farm))} == {model}
    with open_stream(farm, model=model, allow_fallback="true") as socket:
        assert read_until(socket)[-1]["code"] == "unknown_option"
