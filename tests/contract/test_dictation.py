"""Numbers and letters that are read in groups, in a job and live, on every back end."""

import re

import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.speech.families.whisper.model import Whisper
from stenofarm.speech.families.whisper.settings import WhisperSettings
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.live import Final, LiveDecoder
from stenofarm.speech.partials import StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import to_samples
from stenofarm.transcript.postprocess.numbers.english_words import DIGITS
from tests import voices
from tests.contract.subjects import only

ENGLISH = RecognitionOptions("en")


def as_a_job(family, samples):
    return GuardedRecogniser(family).transcribe([samples], ENGLISH)[0].words


def live(family, samples):
    step = to_samples(2)
    stream = LiveDecoder(family, ENGLISH, StreamConfig(step, 2, 5, 32))
    return [
        word.shifted(event.span.start)
        for at in range(0, len(samples), step)
        for event in stream.feed(samples[at : at + step], at + step >= len(samples))
        if isinstance(event, Final) and event.result
        for word in event.result.words
    ]


@only(family="whisper")
@pytest.mark.parametrize(
    ("transcribe", "phrases", "pause"),
    [
        (as_a_job, ("The number is", "7319", "5276", "3925"), 0.7),
        (as_a_job, ("The number is", "7319", "7319", "7319", "7319"), 0.4),
        (as_a_job, ("It is spelled", "BLM", "BLM"), 0.5),
        (live, ("The number is", "7319", "5276", "3925"), 0.9),
    ],
)
def test_each_character_comes_once_and_is_timed(model, backend, transcribe, phrases, pause):
    samples, spans = voices.dictation(*phrases, pause=pause)
    family = Whisper(backend, WhisperSettings.read(model.folder, "whisper"))
    words = transcribe(family, to_floats(samples))[3:]
    written = re.findall(r"\w+", "".join(word.text for word in words))
    assert "".join(str(DIGITS.get(each.lower(), each)) for each in written) == "".join(phrases[1:])
    for phrase, span in zip(phrases[1:], spans[1:], strict=True):
        for place in range(len(phrase)):
            middle = span.start + span.length * (place + 0.5) / len(phrase)
            assert any(word.start <= middle <= word.end for word in words)
