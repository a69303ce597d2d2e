"""A live stream's steps, on every family and back end."""

from itertools import pairwise

import pytest

from stenofarm.speech.families.qwen3.model import Qwen3
from stenofarm.speech.families.qwen3.tokens import Qwen3Tokens
from stenofarm.speech.families.whisper.model import Whisper
from stenofarm.speech.families.whisper.settings import WhisperSettings
from stenofarm.speech.partials import PartialDecoder, StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.sample import SAMPLE_TEXT
from stenofarm.speech.scheduling import live_priority
from tests.contract.subjects import RATE
from tests.support.media import stems
from tests.support.partials import step, texts_of


@pytest.fixture(scope="module")
def family(subject, model, backend):
    if subject[1] == "whisper":
        return Whisper(backend, WhisperSettings.read(model.folder, "whisper"))
    return Qwen3(backend, Qwen3Tokens(model.folder, "qwen3"), model.context)


def test_each_step_goes_on_from_what_has_settled(family, speech):
    config = StreamConfig(len(speech), unfixed_chunks=2, unfixed_tokens=3, max_new_tokens=12)
    decoder = PartialDecoder(family, RecognitionOptions(), config)
    with live_priority():
        partials = [
            texts_of(step(decoder, speech[:end])) for end in (3 * RATE, None, None, None, None)
        ]
    assert partials[0].settled == ""
    assert partials[0].tentative.startswith("The morning train")
    assert all(late.settled.startswith(early.settled) for early, late in pairwise(partials))
    # Twelve tokens a step reach the end only by building on each other.
    assert len(stems(partials[1].settled + partials[1].tentative)) <= config.max_new_tokens
    assert stems(partials[-1].settled + partials[-1].tentative) == stems(SAMPLE_TEXT)
    assert 1 <= len(stems(partials[-1].tentative)) <= config.unfixed_tokens
