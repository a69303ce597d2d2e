"""A monotonic model's partials, which come from a bounded window."""

from dataclasses import replace

import numpy as np
import pytest

from stenofarm.speech.families.parakeet.thresholds import THRESHOLDS
from stenofarm.speech.family import Hypothesis
from stenofarm.speech.partials import PartialDecoder, StreamConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import ChunkWord
from tests.support.fake_family import FakeFamily

WORD, CHUNK = to_samples(0.5), to_samples(1.2)
CONFIG = StreamConfig(CHUNK, unfixed_chunks=2, unfixed_tokens=5, max_new_tokens=32)
NAMES = [
    f"{first}{second}"
    for first in "bdgklmn"
    for second in ("ab", "eb", "ib", "ob", "ub", "ad", "ed", "od")
]


class Reader(FakeFamily):
    """Each sample holds its word's index. It writes the words that are whole, but for `misses`."""

    capabilities = replace(FakeFamily.capabilities, forces_prefix=False)
    thresholds = THRESHOLDS

    def __init__(self, names, misses=()):
        self.names, self.misses, self.requests = names, misses, []

    def decode(self, requests):
        self.requests += requests
        found = zip(
            *np.unique(requests[0].samples, return_index=True, return_counts=True), strict=True
        )
        words = [
            ChunkWord(text=f" {self.names[index]}", start=at, end=at + WORD, logprob=0)
            for index, at, count in found
            if count == WORD and index not in self.misses
        ]
        return [Hypothesis(words)]


def audio(words):
    return np.repeat(np.arange(words), WORD)


def texts(words):
    return [word.text.strip() for word in words]


def follow(decoder, samples, step=CHUNK):
    return [decoder.step(samples[:end]) for end in range(step, len(samples) + step, step)]


@pytest.mark.parametrize("names", [NAMES, list("3141592653589793238462")], ids=["words", "digits"])
def test_a_step_decodes_no_more_as_the_utterance_grows(names):
    """An open number never settles."""
    family = Reader(names)
    decoder = PartialDecoder(family, RecognitionOptions(), CONFIG)
    assert texts(follow(decoder, audio(len(names)))[-1].words) == names
    assert max(len(each.samples) for each in family.requests) <= to_samples(8)


def test_a_late_step_leaves_out_nothing():
    decoder = PartialDecoder(Reader(NAMES), RecognitionOptions(), CONFIG)
    assert texts(follow(decoder, audio(len(NAMES)), to_samples(11))[-1].words) == NAMES


def test_a_step_goes_on_from_an_endpoint_that_did_not_close():
    family, samples = Reader(NAMES), audio(30)
    decoder = PartialDecoder(family, RecognitionOptions(), CONFIG)
    result = decoder.step(samples[:CHUNK])
    (so_far,) = family.decode([decoder.request(samples[:-CHUNK])])
    decoder.resume_from(result.model_copy(update={"words": so_far.words}), len(samples) - CHUNK)
    assert texts(decoder.step(samples).words) == NAMES[:30]


def test_the_final_restores_speech_that_the_windows_missed():
    decoder = PartialDecoder(Reader(NAMES, misses={4, 5, 6}), RecognitionOptions(), CONFIG)
    follow(decoder, audio(30))
    assert texts(decoder.settled)[3:5] == [NAMES[3], NAMES[7]]
    (whole,) = Reader(NAMES).decode([decoder.request(audio(30))])
    assert texts(decoder.after_settled(whole.words)) == NAMES[:30]


def test_a_window_that_stops_short_takes_no_words_back_and_settles_none():
    family = Reader(NAMES)
    decoder = PartialDecoder(family, RecognitionOptions(), CONFIG)
    decoder.step(audio(10))
    family.misses = range(99)
    assert (texts(decoder.step(audio(12)).words), decoder.settled) == (NAMES[:10], [])


@pytest.mark.parametrize("shift", [-0.4, 0.4])
def test_a_word_that_is_timed_differently_is_neither_repeated_nor_dropped(shift):
    decoder = PartialDecoder(Reader(NAMES), RecognitionOptions(), CONFIG)
    words = follow(decoder, audio(12))[-1].words
    spliced = decoder.after_settled([word.shifted(to_samples(shift)) for word in words])
    assert decoder.settled
    assert texts(spliced) == NAMES[:12]


def test_the_word_after_the_settled_ones_keeps_its_capital():
    names = [*NAMES[:6], "it.", "Can", *NAMES[6:10]]
    decoder = PartialDecoder(Reader(names), RecognitionOptions(), CONFIG)
    for _ in range(2):
        decoder.step(audio(12))
    assert texts(decoder.settled) == names[:7]
    other = Reader([*NAMES[:6], "it,", "can", *NAMES[6:10]])
    assert (
        texts(decoder.after_settled(other.decode([decoder.request(audio(12))])[0].words)) == names
    )


def test_only_short_audio_gets_the_last_speech_as_its_left_context():
    family, spoken = Reader(NAMES), audio(20)
    first = PartialDecoder(family, RecognitionOptions(), CONFIG)
    result = first.step(spoken[: to_samples(5)])
    context = first.next_left_context(spoken, result)
    second = PartialDecoder(family, RecognitionOptions(), CONFIG, context)
    assert np.array_equal(second.request(audio(2)).left_context, spoken[: to_samples(5.2)])
    assert second.request(audio(19)).left_context is None
    assert len(second.request(audio(16)).left_context) == to_samples(2)
    assert second.next_left_context(audio(2), None) is context
    foreign = result.model_copy(update={"fallback_models": {"zh": "large"}})
    assert second.next_left_context(spoken, foreign) is None
