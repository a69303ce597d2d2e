"""Reading a part of a recording, and stitching its transcript."""

import io

import numpy as np
import pytest

from stenofarm.audio.pcm import concatenate
from stenofarm.audio.recording import ReadingOptions, Recording
from stenofarm.errors import FarmError
from stenofarm.options import JobOptions
from stenofarm.schemas.request import parse_request, refuse_conflicts
from stenofarm.timebase import to_samples, to_seconds
from stenofarm.transcript.stitching.stitcher import stitch
from tests.support.audio_files import (
    OTHER,
    SPEECH,
    between,
    correlation,
    encoded,
    placed,
    read,
    reassemble,
    with_tracks,
)
from tests.support.readings import result, said, span, stitched, word, words_of

SOUND = placed(np.tile(SPEECH, 4), 0, 36)
PART = span(10.5, 15)


@pytest.mark.parametrize(
    ("container", "codec", "muxing"),
    [
        ("wav", "pcm_s16le", {}),
        ("flac", "flac", {}),
        ("mp3", "libmp3lame", {}),
        ("mp3", "libmp3lame", {"write_xing": "0"}),
        ("adts", "aac", {}),
        ("webm", "libopus", {"live": "1"}),
    ],
)
def test_only_the_range_is_read_and_the_whole_length_is_known(container, codec, muxing):
    file = io.BytesIO(encoded(SOUND, container, codec, **muxing))
    # The recording is over this limit, and the range ends within it.
    with Recording(file, to_samples(15), ReadingOptions(time_range=PART)) as recording:
        (chunk,) = recording.chunks()
        assert chunk.span == PART
        assert correlation(chunk.samples / 32768, between(SOUND, 10.5, 15)) > 0.8
        assert to_seconds(recording.length) < 20
        assert to_seconds(recording.whole_length(lambda: None)) == pytest.approx(36, abs=0.15)
        assert recording.notices == []


def test_the_length_limit_holds_for_all_that_must_be_decoded():
    options = ReadingOptions(time_range=span(25, 30))
    with (
        Recording(io.BytesIO(encoded(SOUND)), to_samples(20), options) as recording,
        pytest.raises(FarmError, match="longer than"),
    ):
        list(recording.chunks())


@pytest.mark.parametrize("late", [0, 7, 13, 20])
def test_tracks_keep_their_times_and_their_channels(late):
    file = with_tracks([placed(SPEECH, 0, 30), OTHER], marks={1: {"start": late}})
    chunks, recording = read(file, time_range=PART, separate_channels=True)
    assert (recording.channels, recording.notices) == (2, [])
    assert all(
        c.channel == 1 and PART.start <= c.span.start < c.span.end <= PART.end for c in chunks
    )
    expected = between(placed(OTHER, late, 30), 10.5, 15)
    heard = between(reassemble(chunks, PART.end, 1), 10.5, 15)
    assert late in (0, 20) or correlation(heard, expected) > 0.95


@pytest.mark.parametrize(
    "file", [encoded([SOUND, SOUND]), with_tracks([SOUND])], ids=["wav", "mkv"]
)
def test_all_channels_have_nothing_from_outside_the_range(file):
    with Recording(io.BytesIO(file), None, ReadingOptions(time_range=PART)) as recording:
        audio = concatenate(list(recording.all_channels(lambda: None)))
    assert audio.shape[1] == PART.end
    assert not audio[:, : PART.start].any()
    assert correlation(audio[-1, PART.start :], between(SOUND, 10.5, 15)) > 0.99


def test_the_rest_is_a_gap_without_a_warning_and_no_time_lies_in_it():
    words = [word(" cut", -0.2, 0.3), word(" off.", 1.9, 2.4)]
    transcript = stitched(
        (span(10, 12), result(words)), length=60, damaged=[span(2, 3)], start=10.0004, end=12.0009
    )
    assert [(w.start, w.end) for w in words_of(transcript)] == [(10.001, 10.3), (11.9, 12)]
    gaps = [(gap.start, gap.end, gap.reason) for gap in transcript.gaps]
    assert gaps == [(0, 10.001, "outside_range"), (12, 60, "outside_range")]
    assert (transcript.duration, transcript.warnings) == (60, [])


def test_a_scripts_missed_words_are_timed_within_the_range():
    transcript = stitch(
        [(span(10, 13), result(said("morning train was late again today")))],
        length=to_samples(60),
        damaged=[],
        model="m",
        options=JobOptions(start=10, end=13),
        script="The morning train was late again today too.",
    )
    assert "morning train was late again today" in transcript.text
    assert all(10 <= w.start <= w.end <= 13 for w in words_of(transcript))
    assert all(10 <= each.at <= 13 for each in transcript.unspoken)


@pytest.mark.parametrize(
    "given",
    [{"end": 0}, {"start": 5, "end": "5"}, {"start": -1}, {"end": "nan"}, {"start": True}],
    ids=str,
)
def test_a_range_without_time_in_it_is_refused(given):
    with pytest.raises(FarmError, match=r"^(start|end): "):
        refuse_conflicts(parse_request(given))
