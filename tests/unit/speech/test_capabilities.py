"""The guards, live streams and workers follow a family's capabilities and thresholds."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.errors import FarmError
from stenofarm.options import JobOptions
from stenofarm.schemas.request import LiveOptions
from stenofarm.speech.family import Hypothesis
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.guards.chunk_decoder import SharedVad
from stenofarm.speech.partials import PartialDecoder, StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import SAMPLE_RATE, Span
from stenofarm.transcript.chunks import ChunkWord
from stenofarm.workers.live import LiveSlots
from stenofarm.workers.stages import transcribe
from tests.support.fake_family import FakeFamily
from tests.support.partials import step, texts_of


class Transducer(FakeFamily):
    """Writes each of `texts` in turn, a word a second."""

    capabilities = Capabilities(
        "transducer",
        frozenset({"de", "en"}),
        detects_language=False,
        forces_language=False,
        forces_prefix=False,
        unsupported_options=frozenset({"prompt"}),
    )

    def __init__(self, *texts):
        self.texts, self.requests = iter(texts), []

    def decode(self, requests):
        self.requests += requests
        words = [
            ChunkWord(text=f" {w}", start=n * SAMPLE_RATE, end=(n + 1) * SAMPLE_RATE, logprob=-0.7)
            for n, w in enumerate(next(self.texts).split())
        ]
        return [Hypothesis(words)]


def audio(seconds):
    return np.zeros(seconds * SAMPLE_RATE, np.float32)


@pytest.fixture(autouse=True)
def all_is_speech(monkeypatch):
    monkeypatch.setattr(SharedVad, "speech", lambda _, samples: [Span(0, len(samples))])


@pytest.mark.parametrize(
    ("options", "language"),
    [({}, "und"), ({"language": "de"}, "de"), ({"languages": ("en",)}, "en")],
)
def test_a_hole_is_retried_once_and_no_language_is_forced(options, language):
    family, options = Transducer("we go", "on now then"), RecognitionOptions(**options)
    (result,) = GuardedRecogniser(family).transcribe([audio(5)], options, code_switched=True)
    assert "".join(word.text for word in result.words) == " we go on now then"
    assert [request.options for request in family.requests] == [options] * 2
    stored = result.language, result.language_probabilities, result.no_speech_prob
    assert stored == (language, {language: 1}, 0)


def test_a_retry_is_judged_by_the_familys_thresholds():
    family = Transducer("we go", "on now then")
    family.thresholds = replace(family.thresholds, failed_logprob=-0.5)
    (result,) = GuardedRecogniser(family).transcribe([audio(5)], RecognitionOptions())
    assert result.unreliable == [Span(2 * SAMPLE_RATE, 5 * SAMPLE_RATE)]


def test_without_a_forced_prefix_words_settle_on_agreement_and_stay():
    family = Transducer("we know on", "we go on now", "he go on now then", "he so on now then we")
    partials = PartialDecoder(family, RecognitionOptions(), StreamConfig(SAMPLE_RATE, 0, 0, 32))
    steps = [texts_of(step(partials, audio(seconds))) for seconds in range(3, 7)]
    assert [(each.settled, each.tentative) for each in steps] == [
        ("", "we know on"),
        ("we", " go on now"),
        ("we go on now", " then"),
        ("we go on now then", " we"),
    ]
    assert {(each.prefix, each.max_new_tokens) for each in family.requests} == {(None, None)}


def test_a_worker_refuses_an_unsupported_option_in_a_job(monkeypatch):
    job = SimpleNamespace(model="it", options=JobOptions(prompt="Hello."))
    monkeypatch.setattr(transcribe, "_start_job", lambda *_: job)
    worker = transcribe.Transcriber(None, Transducer.capabilities, "cpu", None)
    with pytest.raises(FarmError, match="prompt: it cannot honour it"):
        worker.transcribe(None, SimpleNamespace(claim=None))


def test_a_worker_refuses_an_unsupported_option_in_a_live_stream():
    slots = SimpleNamespace(_model="it", _families={"it": Transducer()})
    offer = SimpleNamespace(options=LiveOptions(context="Hello.").model_dump())
    with pytest.raises(FarmError, match="prompt: it cannot honour it"):
        LiveSlots._transcribe(slots, offer, None)
