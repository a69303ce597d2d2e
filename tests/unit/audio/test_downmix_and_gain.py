"""What reaches the model when channels are downmixed, speech is quiet, or the VAD is off."""

from itertools import pairwise

import numpy as np
import pytest

from stenofarm.timebase import to_samples, to_seconds
from tests.support.audio_files import (
    SPEECH,
    between,
    correlation,
    encoded,
    placed,
    read,
    reassemble,
    warning_codes,
    white_noise,
)

FIRST, SECOND = placed(SPEECH, 0, 19), placed(SPEECH, 9.5, 19)
USABLE_PEAK = 0.1


def model_input(*arguments, **options):
    chunks, recording = read(encoded(*arguments), **options)
    return reassemble(chunks, recording.length), recording


@pytest.mark.parametrize("codec", ["pcm_s16le", "libmp3lame"])
@pytest.mark.parametrize(("start", "end"), [(0, 9), (1.3, 6.9)])
def test_channels_in_opposite_phase_do_not_cancel(start, end, codec):
    right = SPEECH.copy()
    between(right, start, end)[:] *= -1
    audio, recording = model_input([SPEECH, right], "wav", codec)
    for second in np.arange(0, 8.5, 0.5):
        mixed, original = (between(each, second, second + 0.5) for each in (audio, SPEECH))
        assert np.linalg.norm(mixed) >= 0.8 * np.linalg.norm(original)
    assert correlation(audio, SPEECH) > 0.98
    assert warning_codes(recording) == ["out_of_phase"]


def test_a_change_of_phase_within_a_word_is_undone_to_the_sample():
    right = SPEECH.copy()
    between(right, 1.3, 6.9)[:] *= -1
    assert np.array_equal(model_input([SPEECH, right])[0], model_input(SPEECH)[0])


def test_speech_that_is_quiet_throughout_gets_one_gain():
    sound = FIRST + SECOND / 5
    assert correlation(model_input(sound / 100, "wav", "pcm_f32le")[0], sound) > 0.9999


@pytest.mark.parametrize(
    "channels", [[SPEECH, SPEECH], [0 * SPEECH, SPEECH], [SPEECH, SPEECH[::-1] / 30]]
)
def test_ordinary_stereo_is_mixed_without_a_warning(channels):
    audio, recording = model_input(channels)
    assert correlation(audio, SPEECH) > 0.999
    assert recording.notices == []


@pytest.mark.parametrize("place", range(6))
def test_speech_on_any_one_of_six_channels_is_kept(place):
    audio, _ = model_input([SPEECH * (index == place) for index in range(6)])
    assert correlation(audio, SPEECH) > 0.9
    assert audio.max() > USABLE_PEAK


@pytest.mark.parametrize(
    "channels",
    [
        [FIRST, SECOND / 100],
        [FIRST + white_noise(len(FIRST), 0.002), SECOND / 100],
        [FIRST + SECOND / 1000],
    ],
    ids=["other-channel", "under-hiss", "mono"],
)
def test_a_much_quieter_speaker_is_amplified(channels):
    audio, _ = model_input(channels, "wav", "pcm_f32le")
    for start in (0, 9.5):
        speaker = between(audio, start, start + 9)
        assert correlation(speaker, SPEECH) > 0.85
        assert between(speaker, 1, 8).max() > USABLE_PEAK
    assert np.abs(audio).max() < 0.99


@pytest.mark.parametrize(
    ("kind", "least"),
    [(("wav", "pcm_f32le"), 0.9999), (("flac", "flac"), 0.9), (("mp3", "libmp3lame"), 0.95)],
)
@pytest.mark.parametrize("decibels", [-40, -60])
def test_very_quiet_speech_keeps_its_detail(kind, least, decibels):
    audio, _ = model_input(SPEECH * 10 ** (decibels / 20), *kind)
    assert correlation(audio, SPEECH) > least
    assert audio.max() > 2 * USABLE_PEAK


def test_neither_a_click_nor_a_dc_offset_keeps_quiet_speech_down():
    sound = placed(SPEECH / 1000, 3, 12) + 0.01
    sound[1000] = 0.9
    audio, _ = model_input(sound, "wav", "pcm_f32le")
    assert correlation(between(audio, 3, 12), SPEECH) > 0.85
    assert between(audio, 3, 12).max() > USABLE_PEAK


def test_floats_beyond_full_scale_are_not_clipped_and_bad_ones_spoil_nothing():
    sound = SPEECH * 32768
    sound[[100, 5000]] = np.nan, np.inf
    assert correlation(model_input(sound, "wav", "pcm_f32le")[0], SPEECH) > 0.99


@pytest.mark.parametrize("level", [1e-5, 1e-3])
def test_noise_is_not_amplified(level):
    noise = white_noise(to_samples(19), level)
    assert not model_input(noise, "wav", "pcm_f32le")[0].any()
    for sound in (noise, noise + FIRST):
        audio, _ = model_input(sound, "wav", "pcm_f32le", vad=False)
        assert np.abs(audio - sound).max() <= 2**-16


def test_without_vad_only_digital_silence_is_skipped():
    hum = np.sin(np.arange(to_samples(40)) / 10) / 10
    data = encoded(np.concatenate([hum, np.zeros(to_samples(20)), SPEECH]))
    assert [round(to_seconds(chunk.span.start)) for chunk in read(data)[0]] == [60]
    first, second, third = (chunk.span for chunk in read(data, vad=False)[0])
    assert first.start == 0
    assert second.start < first.end - to_samples(3)
    assert to_samples(40) <= second.end < to_samples(41)
    assert to_samples(59) < third.start <= to_samples(60)


def test_without_vad_cuts_still_fall_in_pauses():
    sound = np.tile(placed(SPEECH, 0, 10), 7)
    chunks, recording = read(encoded(sound + white_noise(len(sound), 0.001)), vad=False)
    assert (chunks[0].span.start, chunks[-1].span.end) == (0, recording.length)
    for before, after in pairwise(chunks):
        assert before.span.end == after.span.start
        assert np.abs(sound[after.span.start - 800 : after.span.start + 800]).max() < 0.02
