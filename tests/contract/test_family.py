"""What every `Family` must do, alone, under the guards and in a live stream.

The toy family stands for a CTC model: it has no tokens, language, no-speech score or prefix.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.catalog.models import refuse_unsupported_options
from stenofarm.errors import FarmError
from stenofarm.options import JobOptions
from stenofarm.speech.family import DecodeRequest, Family, Prefix
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.guards.chunk_decoder import SharedVad
from stenofarm.speech.live import Final, LiveDecoder
from stenofarm.speech.loading import Loader, ModelConfig
from stenofarm.speech.partials import StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.runtimes.rust import RustRuntime
from stenofarm.speech.sample import SAMPLE_TEXT
from stenofarm.timebase import Span, to_samples, to_seconds
from stenofarm.transcript.stitching.stitcher import stitch
from tests.support import media, toy_family
from tests.support.parakeet_reciter import write_reciter
from tests.support.partials import texts_of

DETECT = RecognitionOptions()
TONES = ["high", "low", "middle", "low", "high", "middle", "high", "low"]


@dataclass
class Case:
    family: Family
    samples: np.ndarray
    words: list[str]


@pytest.fixture(scope="module", params=["whisper", "qwen3", "parakeet", "tones"])
def case(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "tones":
            toy_family.register(patch)
            patch.setattr(SharedVad, "speech", lambda _, samples: toy_family.find_tones(samples))
            folder = toy_family.write_checkpoint(tmp_path_factory.mktemp("tones"))
            samples, words = toy_family.speak(*TONES), TONES
        else:
            samples, words = to_floats(media.breathless_speech(1)), media.stems(SAMPLE_TEXT)
            if request.param == "parakeet":
                scratch = tmp_path_factory.mktemp("parakeet")
                folder = write_reciter(scratch, seconds=to_seconds(len(samples)))
            else:
                folder = request.getfixturevalue("speakers")[request.param].folder
        config = ModelConfig(str(folder), "whisper", "whisper-tiny")
        yield Case(Loader(config, RustRuntime()).load(), samples, words)


@pytest.fixture(scope="module")
def hypothesis(case):
    return case.family.decode([DecodeRequest(case.samples, DETECT)])[0]


def text_of(words):
    return "".join(word.text for word in words).strip()


def assert_right(words, case):
    assert media.stems(text_of(words)) == media.stems(" ".join(case.words))


def test_words_have_ordered_times_and_log_probabilities(case, hypothesis):
    assert_right(hypothesis.words, case)
    edges = [0, *(edge for w in hypothesis.words for edge in (w.start, w.end)), len(case.samples)]
    assert edges == sorted(edges)
    assert all(w.start < w.end and w.logprob <= 0 < w.token_count for w in hypothesis.words)
    assert not hypothesis.truncated
    assert not case.family.thresholds.is_no_speech(hypothesis)


def test_optional_fields_are_as_the_capabilities_say(case, hypothesis):
    can = case.family.capabilities
    assert hypothesis.language == ("en" if can.detects_language else None)
    assert len(hypothesis.token_offsets) == (len(hypothesis.words) + 1 if can.forces_prefix else 0)
    requests = [DecodeRequest(case.samples[: to_samples(2)], RecognitionOptions("de"))]
    if can.forces_prefix:
        prefix = Prefix(hypothesis.state, hypothesis.token_offsets[3])
        requests.append(DecodeRequest(case.samples, DETECT, prefix=prefix, max_new_tokens=1))
    german, *resumed = case.family.decode(requests)
    assert german.language == ("de" if can.forces_language else None)
    for each in resumed:
        assert (len(each.words), each.truncated) == (4, True)
        assert text_of(each.words[:3]) == text_of(hypothesis.words[:3])


def test_a_hypothesis_does_not_depend_on_its_batch(case, hypothesis):
    batch = [DecodeRequest(samples, DETECT) for samples in (case.samples[:8000], case.samples)]
    assert case.family.decode(batch)[1] == hypothesis


def test_translation_is_done_or_refused(case):
    can = case.family.capabilities

    def translate():
        refuse_unsupported_options("it", can, JobOptions(task="translate"))
        options = RecognitionOptions(task="translate")
        return case.family.decode([DecodeRequest(case.samples[: to_samples(2)], options)])

    if can.translates:
        assert translate()[0].words
    else:
        with pytest.raises(FarmError, match=r"^task: "):
            translate()


def test_the_guards_give_a_result_that_can_be_stitched(case):
    (result,) = GuardedRecogniser(case.family).transcribe([case.samples], DETECT)
    assert_right(result.words, case)
    whole = Span(0, len(case.samples))
    transcript = stitch([(whole, result)], length=whole.end, damaged=[], model="it")
    assert transcript.language == ("en" if case.family.capabilities.detects_language else "und")
    assert (transcript.gaps, transcript.warnings) == ([], [])


def test_a_live_stream_settles_words_and_never_takes_them_back(case):
    step = to_samples(2)
    decoder = LiveDecoder(case.family, DETECT, StreamConfig(step // 2, 2, 1, 32))
    *partials, closed = [
        event
        for at in range(0, len(case.samples), step)
        for event in decoder.feed(case.samples[at : at + step], at + step >= len(case.samples))
    ]
    assert isinstance(closed, Final)
    assert_right(closed.result.words, case)
    texts = [*(texts_of(each).settled for each in partials), text_of(closed.result.words)]
    assert texts[-2]
    assert all(late.startswith(early) for early, late in pairwise(texts))
