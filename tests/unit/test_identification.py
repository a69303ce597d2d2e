"""Matching speakers with known voices, on embeddings whose cosines are chosen."""

import numpy as np
import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.diarization.clusters import Clusters
from stenofarm.diarization.embeddings import EMBEDDING_SAMPLES, l2_normalise
from stenofarm.diarization.identification import identify, make_templates
from tests.support import media

SIZE = 512
# The cosine between two embeddings of one voice, about as CAM++ has it.
COHERENCE = 0.6


def voice(axis, like=None, cosine=0.0):
    """Return a voice's direction: its own axis, leaning towards another voice."""
    own = np.eye(SIZE)[axis]
    return own if like is None else cosine * like + np.sqrt(1 - cosine**2) * own


class Networks:
    def __init__(self, direction, seed=0, coherence=COHERENCE):
        self.direction, self.coherence = direction, coherence
        self.chance = np.random.default_rng(seed)

    def embed(self, samples):
        noise = self.chance.normal(size=SIZE) / np.sqrt(SIZE)
        return np.sqrt(self.coherence) * self.direction + np.sqrt(1 - self.coherence) * noise


def speaker(direction, count=20, coherence=COHERENCE):
    networks = Networks(direction, 1000 + count, coherence)
    embeddings = l2_normalise(np.array([networks.embed(None) for _ in range(count)]))
    return Clusters.singletons(embeddings, np.ones(count)).merge(np.zeros(count, int))


def enrolled(direction, is_telephone=False):
    time = np.arange(10 * EMBEDDING_SAMPLES)
    audio = np.sin(time * 0.4, dtype=np.float32) if is_telephone else to_floats(media.noise(20))
    return make_templates(Networks(direction), audio)


def names(speakers, **voices):
    return identify(Clusters.concatenate(speakers), voices.items())


HOST, GUEST = voice(0), voice(1)


def test_known_speakers_are_named_and_a_stranger_is_not():
    speakers = [speaker(GUEST), speaker(voice(2, HOST, 0.6)), speaker(voice(3, HOST, 0.85))]
    assert names(speakers, Host=enrolled(HOST), Guest=enrolled(GUEST)) == {0: "Guest", 2: "Host"}
    assert names(speakers[1:2], Host=enrolled(HOST)) == {}


def test_a_name_goes_to_one_speaker_only():
    speakers = [speaker(voice(2, HOST, 0.9)), speaker(HOST, 10)]
    assert names(speakers[:1], Host=enrolled(HOST)) == {0: "Host"}
    assert names(speakers, Host=enrolled(HOST)) == {1: "Host"}


def test_a_speaker_who_fits_two_names_gets_neither():
    twin = enrolled(voice(2, HOST, 0.98))
    assert names([speaker(HOST)], Host=enrolled(HOST), Twin=twin) == {}
    assert identify(speaker(HOST), [("Host", enrolled(HOST)), ("Host", twin)]) == {0: "Host"}


def test_a_name_in_another_case_is_the_same_person():
    assert names([speaker(HOST)], host=enrolled(HOST), Host=enrolled(HOST)) == {0: "Host"}


def test_any_sample_of_a_name_may_match():
    samples = [("Host", enrolled(HOST)), ("Host", enrolled(GUEST))]
    assert identify(speaker(GUEST), samples) == {0: "Host"}


@pytest.mark.parametrize(("cosine", "expected"), [(0.85, {}), (0.97, {0: "Agent"})])
def test_a_telephone_voice_has_to_be_closer(cosine, expected):
    agent = enrolled(HOST, is_telephone=True)
    assert names([speaker(voice(2, HOST, cosine))], Agent=agent) == expected


@pytest.mark.parametrize(("count", "expected"), [(1, {}), (20, {0: "Host"})])
def test_a_few_words_have_to_be_closer(count, expected):
    noisy = speaker(voice(2, HOST, 0.85), count, coherence=0.4)
    assert names([noisy], Host=enrolled(HOST)) == expected


def test_a_speaker_without_clean_speech_is_passed_over():
    silent = Clusters(np.zeros((1, SIZE + 2)))
    assert names([silent, speaker(HOST)], Host=enrolled(HOST)) == {1: "Host"}
    assert names([silent], Host=enrolled(HOST)) == {}
