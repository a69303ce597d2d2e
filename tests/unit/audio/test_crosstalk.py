"""Crosstalk removal, on calls with a channel for each speaker."""

import numpy as np
import pytest

from stenofarm.errors import FarmError
from tests.support.audio_files import (
    OTHER,
    SPEECH,
    between,
    correlation,
    encoded,
    placed,
    read,
    reassemble,
    reverberate,
    white_noise,
)

# The caller speaks alone, then both do, and then the other side alone.
CALLER, CALLED = placed(SPEECH, 0, 16), placed(OTHER, 5, 16)
MP3, G711 = ("wav", "libmp3lame"), ("wav", "pcm_mulaw", 8000)


def separated(channels, *kind):
    chunks, recording = read(encoded(channels, *kind), separate_channels=True)
    assert recording.channels == len(channels)
    return [reassemble(chunks, recording.length, channel) for channel in range(len(channels))]


def delayed(sound, seconds):
    return placed(sound, seconds, 16)


def test_double_talk_leaves_both_channels_untouched():
    left, right = separated([CALLER, CALLED])
    assert np.abs(left - CALLER).max() <= 2**-15
    assert np.abs(right - CALLED).max() <= 2**-15


@pytest.mark.parametrize(
    ("bleed", "kind"),
    [
        (lambda sound: sound / 3, ()),
        (lambda sound: delayed(sound, 0.003) / 30 + white_noise(len(sound), 0.0003), ()),
        (lambda sound: delayed(sound, 0.3) / 10, ()),
        (lambda sound: delayed(sound, 0.03) / 10, G711),
        (lambda sound: reverberate(sound) / 10, ()),
    ],
    ids=["strong", "noisy", "late", "telephone", "room"],
)
def test_crosstalk_is_removed_and_simultaneous_speech_is_not(bleed, kind):
    left, right = separated([CALLER + bleed(CALLED), CALLED + bleed(CALLER)], *kind)
    assert np.abs(between(left, 10, 16)).max() < 0.005
    assert np.abs(between(right, 0, 4.5)).max() < 0.005
    for output, speaker in ((left, CALLER), (right, CALLED)):
        assert correlation(output, speaker) > 0.95
        assert correlation(between(output, 5, 9), between(speaker, 5, 9)) > 0.95


@pytest.mark.parametrize(
    ("gains", "kind", "kept"),
    [
        ((1, 1), (), 0),
        ((1, -1), (), 0),
        ((0.3, 1), (), 1),
        ((1, 0.9, 1, 1), (), 0),
        ((1, 0.8), MP3, 0),
        ((1, -0.3), G711, 0),
        ((1, 0.5), ("ogg", "libopus"), 0),
    ],
)
def test_mono_that_is_copied_to_more_channels_comes_once(gains, kind, kept):
    chunks, recording = read(encoded(np.outer(gains, SPEECH), *kind), separate_channels=True)
    assert [chunk.channel for chunk in chunks] == [kept]
    assert correlation(reassemble(chunks, recording.length, kept), SPEECH) > 0.9


def test_an_announcement_on_both_channels_comes_once_and_the_call_after_it_whole():
    announcement = placed(SPEECH, 0, 20)
    left, right = separated([announcement, announcement + placed(OTHER, 9.2, 20)])
    assert correlation(left, announcement) > 0.99
    assert not between(right, 0, 8.5).any()
    assert correlation(between(right, 9.2, 20), OTHER) > 0.99


def test_mono_is_channel_zero_also_before_a_change_to_stereo():
    assert correlation(separated([SPEECH])[0], SPEECH) > 0.999
    data = encoded(placed(SPEECH, 0, 20)) + encoded([0 * OTHER, OTHER])
    chunks, recording = read(data, separate_channels=True)
    assert [chunk.channel for chunk in chunks] == [0, 1]
    assert correlation(between(reassemble(chunks, recording.length, 1), 20, 31), OTHER) > 0.999


def test_too_many_channels_are_refused_with_advice():
    with pytest.raises(FarmError, match="channels=mix"):
        read(encoded(np.zeros((16, 1000))), separate_channels=True)
