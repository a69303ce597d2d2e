import pytest

from stenofarm.timebase import to_samples
from stenofarm.transcript.stitching.stitcher import stitch
from stenofarm.transcript.types import Media
from tests.support.readings import result, said, span


def call(*chunks, channels=2):
    return stitch(
        iter(chunks),
        length=to_samples(60),
        damaged=[],
        model="m",
        media=Media(track=1, channels=channels),
    )


# While the recording is still being cut, the number of channels is not known.
@pytest.mark.parametrize("channels", [2, 3, None])
def test_the_channels_come_in_order_and_keep_their_times_when_both_speak(channels):
    transcript = call(
        (span(0, 30), result(said("Yes, it is late.") + said("Bye.", 20), channel=0)),
        (span(0, 30), result(said("Yes,", 0.25) + said("I know.", 0.75), channel=1)),
        (span(30, 60), result(said("Bye.", 1), channel=1)),
        channels=channels,
    )
    assert [(each.channel, each.start, each.text) for each in transcript.segments] == [
        (0, 0, "Yes, it is late."),
        (1, 0.25, "Yes, I know."),
        (0, 20, "Bye."),
        (1, 31, "Bye."),
    ]
    assert transcript.text == "Yes, it is late. Yes, I know. Bye. Bye."
    assert [(gap.start, gap.end) for gap in transcript.gaps] == [(2, 20), (20.5, 31), (31.5, 60)]
    assert transcript.audio_track == 1


def test_one_channels_words_do_not_hide_that_the_others_are_missing():
    transcript = call(
        (span(0, 30), result(said("One two three four."), channel=0)),
        (span(0, 30), result([], unreliable=[span(0, 2)], channel=1)),
    )
    assert [(gap.start, gap.end, gap.reason) for gap in transcript.gaps] == [
        (0, 2, "unreliable"),
        (2, 60, "no_speech"),
    ]
