"""Names of channels and voices, and letters, as a transcript gives them."""

import pytest

from stenofarm.options import JobOptions
from stenofarm.timebase import to_samples
from stenofarm.transcript.stitching.speakers import Turn
from stenofarm.transcript.stitching.stitcher import stitch
from stenofarm.transcript.types import Media
from tests.support.readings import result, said, span

NAMES = "Agent, Customer"


def labelled(chunks, names, channels=None, **more):
    options, media = JobOptions(channel_names=names), Media(channels=channels)
    facts = {"length": to_samples(30), "damaged": (), "model": "m"}
    transcript = stitch(chunks, options=options, media=media, **facts, **more)
    assert all(w.speaker == each.speaker for each in transcript.segments for w in each.words)
    return transcript


def separate(speaking, names, channels, **more):
    """Each of the `speaking` channels says one word, in turn."""
    chunks = [(span(0, 30), result(said("Yes.", at), channel=c)) for at, c in enumerate(speaking)]
    return labelled(chunks, names, channels, **more)


def turns_of(speakers):
    """Each (speaker, channel, voice's name) has a second."""
    return [Turn(to_samples(at), to_samples(at + 1), *each) for at, each in enumerate(speakers)]


def mixed(speakers, names):
    words = [word for at in range(len(speakers)) for word in said("Yes.", at)]
    return labelled([(span(0, 30), result(words))], names, turns=turns_of(speakers))


def speakers_of(transcript):
    return [each.speaker for each in transcript.segments]


@pytest.mark.parametrize(
    ("speakers", "names", "expected"),
    [
        ([(0, 1), (1, 0)], NAMES, ["Customer", "Agent"]),
        # An announcement comes before the one who speaks the most.
        ([(0, 0), (1, 0), (2, 1), (1, 0)], NAMES, ["Agent 2", "Agent", "Customer", "Agent"]),
        ([(0, 2), (1, 0), (2, 1)], "A", ["B", "A", "C"]),
        ([(0, 0, "Host"), (1, 1), (2, 0)], NAMES, ["Host", "Customer", "Agent 2"]),
        ([(0, 0), (1, 1, "agent")], NAMES, ["Agent 2", "agent"]),
        ([(0, 0), (1, 0), (2, 1)], "Agent, Agent 2", ["Agent", "Agent 3", "Agent 2"]),
        ([(0, 0, "Host"), (1, 1, "Host")], [], ["Host", "Host 2"]),
        ([(0,), (1, None, "A"), (2, None, "Speaker B")], [], ["C", "A", "Speaker B"]),
    ],
)
def test_every_speaker_has_a_label_of_their_own(speakers, names, expected):
    transcript = mixed(speakers, names)
    assert speakers_of(transcript) == expected
    assert transcript.warnings == []


def test_separate_channels_have_their_names_also_before_the_job_has_completed():
    whole = separate([2, 1, 0], '["Q, live", "A"]', 3)
    assert [(each.speaker, each.speaker_named) for each in whole.segments] == [
        ("B", False),
        ("A", True),
        ("Q, live", True),
    ]
    partial = separate([1], NAMES, None, is_partial=True)
    assert (speakers_of(partial), partial.warnings) == (["Customer"], [])
    assert speakers_of(separate([0, 1], [], 2)) == [None, None]


def test_a_separate_channel_in_which_diarization_found_nobody_keeps_its_name():
    transcript = separate([0, 1], NAMES, 2, turns=turns_of([(0, 0)]))
    assert (speakers_of(transcript), transcript.warnings) == (["Agent", "Customer"], [])


@pytest.mark.parametrize(
    ("transcribe", "expected", "reason"),
    [
        (lambda: mixed([(0,), (1,)], NAMES), ["A", "B"], "mono"),
        (lambda: mixed([(0, 0), (1, 0)], NAMES), ["A", "B"], "same voices"),
        (lambda: separate([0], NAMES, 1), ["A"], "mono"),
        (lambda: separate([0, 1], "X, Y, Z", 2), ["X", "Y"], "3 names for 2 channels"),
        (lambda: mixed([(0, 0), (1, 1)], "X, Y, Z"), ["X", "Y"], "not used: Z."),
        (lambda: separate([1], NAMES, 2), ["Customer"], "not used: Agent."),
    ],
)
def test_names_that_cannot_be_applied_give_a_warning(transcribe, expected, reason):
    transcript = transcribe()
    assert speakers_of(transcript) == expected
    (warning,) = transcript.warnings
    assert warning.code == "channel_names_unused"
    assert reason in warning.message
