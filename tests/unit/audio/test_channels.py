"""Calls, with each party on a channel of its own."""

import tracemalloc

import numpy as np
import pytest

from stenofarm.audio.recording import ReadingOptions, Recording
from stenofarm.errors import FarmError
from stenofarm.timebase import to_samples
from tests.support.audio_files import (
    OTHER,
    SPEECH,
    between,
    encoded,
    hiss,
    in_a_room,
    laid_out,
    likeness,
    placed,
    read,
)

# The caller speaks alone, then both do, and then the other party alone.
CALLER, CALLED = placed(SPEECH, 0, 16), placed(OTHER, 5, 16)
MP3, G711 = ("wav", "libmp3lame"), ("wav", "pcm_mulaw", 8000)


def separated(channels, *kind):
    chunks, recording = read(encoded(channels, *kind), separate_channels=True)
    assert recording.channels == len(channels)
    return [laid_out(chunks, recording.length, channel) for channel in range(len(channels))]


def later(sound, seconds):
    return placed(sound, seconds, 16)


def test_parties_who_talk_at_once_are_both_left_untouched():
    left, right = separated([CALLER, CALLED])
    assert np.abs(left - CALLER).max() <= 2**-15
    assert np.abs(right - CALLED).max() <= 2**-15


@pytest.mark.parametrize(
    ("bleed", "kind"),
    [
        (lambda sound: sound / 3, ()),
        (lambda sound: later(sound, 0.003) / 30 + hiss(len(sound), 0.0003), ()),
        (lambda sound: later(sound, 0.3) / 10, ()),
        (lambda sound: later(sound, 0.03) / 10, G711),
        (lambda sound: in_a_room(sound) / 10, ()),
    ],
    ids=["strong", "noisy", "late", "telephone", "room"],
)
def test_crosstalk_is_removed_and_simultaneous_speech_is_not(bleed, kind):
    left, right = separated([CALLER + bleed(CALLED), CALLED + bleed(CALLER)], *kind)
    assert np.abs(between(left, 10, 16)).max() < 0.005
    assert np.abs(between(right, 0, 4.5)).max() < 0.005
    for heard, party in ((left, CALLER), (right, CALLED)):
        assert likeness(heard, party) > 0.95
        assert likeness(between(heard, 5, 9), between(party, 5, 9)) > 0.95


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
    assert likeness(laid_out(chunks, recording.length, kept), SPEECH) > 0.9


def test_an_announcement_on_both_channels_comes_once_and_the_call_after_it_whole():
    announcement = placed(SPEECH, 0, 20)
    left, right = separated([announcement, announcement + placed(OTHER, 9.2, 20)])
    assert likeness(left, announcement) > 0.99
    assert not between(right, 0, 8.5).any()
    assert likeness(between(right, 9.2, 20), OTHER) > 0.99


def test_mono_is_channel_zero_also_before_a_change_to_stereo():
    assert likeness(separated([SPEECH])[0], SPEECH) > 0.999
    data = encoded(placed(SPEECH, 0, 20)) + encoded([0 * OTHER, OTHER])
    chunks, recording = read(data, separate_channels=True)
    assert [chunk.channel for chunk in chunks] == [0, 1]
    assert likeness(between(laid_out(chunks, recording.length, 1), 20, 31), OTHER) > 0.999


def test_too_many_channels_are_refused_with_the_way_out():
    with pytest.raises(FarmError, match="channels=mix"):
        read(encoded(np.zeros((16, 1000))), separate_channels=True)


def test_chunks_come_in_order_of_start_in_constant_memory(tmp_path):
    """One party is silent for long, which must not hold the other's chunks back."""
    talker = np.tile(placed(SPEECH, 0, 40), 15)
    listener = placed(OTHER, 15, 600) + placed(OTHER, 575, 600)
    (tmp_path / "call").write_bytes(encoded([talker, listener]))
    places = []
    tracemalloc.start()
    with Recording(tmp_path / "call", None, ReadingOptions(separate_channels=True)) as recording:
        for chunk in recording.chunks():
            places.append((chunk.span.start, chunk.channel))
            assert recording.length - chunk.span.start < to_samples(100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert places == sorted(places)
    assert [channel for _, channel in places] == [0, 1, *[0] * 14, 1]
    assert peak < talker.nbytes
