"""Who speaks on which channel of a recording that is downmixed."""

import numpy as np
import pytest

from stenofarm.timebase import SAMPLE_RATE, to_samples
from tests.support.audio_files import (
    OTHER,
    SPEECH,
    between,
    encoded,
    placed,
    read,
    reverberate,
    white_noise,
    with_tracks,
)

SECONDS = 16
# As (start, end) in seconds. The caller's last turn is a short reply.
AGENT_TURNS, CALLER_TURNS = [(0, 4), (9, 12)], [(5, 8), (13, 13.5)]


def speaking(voice, turns):
    return sum(placed(between(voice, 0.3, 0.3 + end - at), at, SECONDS) for at, end in turns)


AGENT, CALLER = speaking(SPEECH, AGENT_TURNS), speaking(OTHER, CALLER_TURNS)
BOTH, SILENCE = AGENT + CALLER, 0 * AGENT
_TIME = np.arange(len(AGENT)) / SAMPLE_RATE
MUSIC = sum(0.03 * np.sin(2 * np.pi * _TIME * f * (1 + _TIME // 0.5 % 3 / 4)) for f in (220, 330))
HISS = white_noise((2, len(AGENT)), 0.001)


def late(sound, seconds):
    return placed(sound, seconds, SECONDS)


def with_bleed(bleed):
    return np.array([AGENT + bleed(CALLER), CALLER + bleed(AGENT)]) + HISS


def activity(data):
    return read(data, channel_activity=True)[1].speech_by_channel()


def assert_turns(spans, turns):
    """Most of each turn is covered, and next to nothing else is."""

    def shared(start, end):
        bounds = to_samples(start), to_samples(end)
        return sum(max(min(s.end, bounds[1]) - max(s.start, bounds[0]), 0) for s in spans)

    assert all(shared(start, end) > 0.5 * to_samples(end - start) for start, end in turns)
    inside = sum(shared(start - 0.1, end + 0.2) for start, end in turns)
    assert sum(span.length for span in spans) - inside < to_samples(0.3)


@pytest.mark.parametrize(
    ("channels", "kind"),
    [
        ([AGENT, CALLER], ()),
        ([AGENT, CALLER / 20], ("wav", "libmp3lame")),
        ([AGENT, CALLER, SILENCE], ()),
        ([AGENT + MUSIC, CALLER + 10 * HISS[1]], ("ogg", "libopus")),
        (with_bleed(lambda voice: late(voice, 0.5) / 6), ("wav", "pcm_mulaw", 8000)),
        (with_bleed(lambda voice: voice / 4), ()),
        (with_bleed(lambda voice: reverberate(voice) / 25) * [[1], [0.3]], ()),
    ],
    ids=["call", "quiet side", "third channel", "music and hiss", "echo", "panned", "microphones"],
)
def test_each_party_has_its_own_speech(channels, kind):
    speech = activity(encoded(channels, *kind))
    assert list(speech) == [0, 1]
    assert_turns(speech[0], AGENT_TURNS)
    assert_turns(speech[1], CALLER_TURNS)


@pytest.mark.parametrize(
    "channels",
    [
        BOTH,
        [BOTH, BOTH],
        [BOTH, late(BOTH, 0.2)],
        with_bleed(lambda voice: voice / 2),
        [reverberate(AGENT) + late(CALLER, 0.001), reverberate(CALLER) + late(AGENT, 0.001)],
        [BOTH, SILENCE],
        [BOTH, MUSIC],
        [AGENT + CALLER / 2, CALLER / 2 + speaking(SPEECH, [(14.5, 16)])],
        [MUSIC + speaking(OTHER, [(14.5, 16)]), MUSIC, BOTH, SILENCE, SILENCE, SILENCE],
        HISS[:, :100],
    ],
    ids=["mono", "dual", "late", "mild", "room", "silent", "music", "centred", "film", "tiny"],
)
def test_parties_that_share_channels_have_no_activity(channels):
    assert activity(encoded(channels)) is None


def test_each_track_is_a_channel_and_the_chunks_do_not_change():
    data = with_tracks([[AGENT, AGENT], CALLER])
    (chunks, recording), (plain, unasked) = read(data, channel_activity=True), read(data)
    assert_turns(recording.speech_by_channel()[1], CALLER_TURNS)
    assert unasked.speech_by_channel() is None
    assert [each.samples.tobytes() for each in chunks] == [each.samples.tobytes() for each in plain]


def test_times_hold_over_minutes_and_after_a_late_start():
    data = with_tracks([np.tile([AGENT, CALLER], 9), SILENCE], marks={0: {"start": 2}})
    turns = [(2 + at + a, 2 + at + b) for at in range(0, 144, SECONDS) for a, b in CALLER_TURNS]
    assert_turns(activity(data)[1], turns)


def test_a_voice_that_a_far_louder_one_covers_is_left_out():
    speech = activity(encoded([AGENT, (CALLER + speaking(OTHER, [(0.5, 1.5)])) / 20]))
    assert_turns(speech[1], CALLER_TURNS)
