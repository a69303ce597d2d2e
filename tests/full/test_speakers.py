"""The real networks, on three synthetic voices."""

from collections import Counter

import numpy as np
import pytest
from transformers import audio_utils

from stenofarm.audio.pcm import to_floats
from stenofarm.diarization.clustering import SpeakerCount
from stenofarm.diarization.embeddings import embed_chunks
from stenofarm.diarization.networks import log_mel
from stenofarm.diarization.speakers import find_speakers
from stenofarm.settings import Settings
from stenofarm.timebase import SAMPLE_RATE, Span
from stenofarm.workers.stages.diarize import load_networks
from tests import voices
from tests.full.speaker_weights import speaker_weights
from tests.support import media


@pytest.fixture(scope="module")
def networks():
    return load_networks(Settings(speaker_models=speaker_weights()))


@pytest.mark.parametrize("languages", [["en", "en"], ["en", "de", "en"], ["de", "es", "en", "es"]])
def test_speakers_are_separated_and_keep_their_labels(networks, languages):
    clips = [media.join(voices.speech(each), media.silence(0.3)) for each in languages]
    audio, ends = to_floats(media.join(*clips)), np.cumsum([len(clip) for clip in clips])
    segments = list(embed_chunks(networks, [(Span(0, len(audio)), audio)]))
    turns = find_speakers(lambda: [segments], SpeakerCount()).turns
    shared = Counter()
    for turn in turns:
        language = languages[np.searchsorted(ends, (turn.start + turn.end) / 2)]
        shared[language, turn.speaker] += turn.end - turn.start
    matched, amounts = zip(*shared.most_common(len(set(languages))), strict=True)
    assert {language for language, _ in matched} == set(languages)
    assert sorted(speaker for _, speaker in matched) == sorted({turn.speaker for turn in turns})
    assert sum(amounts) > 0.98 * shared.total() > 0.7 * len(audio)


def test_the_filterbank_is_transformers_version_of_kaldis():
    samples = to_floats(media.speech())
    mel_filters = audio_utils.mel_filter_bank(
        257, 80, 20, SAMPLE_RATE // 2, SAMPLE_RATE, None, "kaldi", triangularize_in_mel_space=True
    )
    expected = audio_utils.spectrogram(
        samples,
        audio_utils.window_function(400, "povey", periodic=False),
        frame_length=400,
        hop_length=160,
        fft_length=512,
        power=2,
        center=False,
        preemphasis=0.97,
        mel_filters=mel_filters,
        mel_floor=float(np.finfo(np.float32).eps),
        log_mel="log",
        remove_dc_offset=True,
    )
    np.testing.assert_allclose(log_mel(samples), expected.T, atol=0.01)
