import io
from typing import get_args

import numpy as np
import pytest

from stenofarm.audio.recording import RawAudio, ReadingOptions, Recording
from stenofarm.errors import FarmError
from stenofarm.options import RawEncoding
from stenofarm.timebase import to_samples
from tests.support.audio_files import SPEECH, encoded, laid_out, likeness, read, speech_as, warnings


def raw(sound, encoding, rate):
    bare = encoding.removeprefix("pcm_")
    return encoded(sound, bare, f"pcm_{bare}", rate)


@pytest.mark.parametrize("encoding", [name for name in get_args(RawEncoding) if name != "g722"])
def test_raw_audio_is_read_if_declared_and_else_refused_with_the_way_out(encoding):
    data = raw([np.zeros_like(SPEECH), SPEECH], encoding, 8000)
    # A recorder may stop in the middle of a sample.
    chunks, recording = read(data[:-1], raw=RawAudio(encoding, 8000, 2), separate_channels=True)
    assert [chunk.channel for chunk in chunks] == [1]
    assert likeness(laid_out(chunks, recording.length, 1), SPEECH) > 0.95
    assert (recording.damaged, recording.notices) == ([], [])
    with pytest.raises(FarmError, match="encoding, sample_rate and channel_count"):
        read(data)


def test_raw_g722_is_read_if_declared_and_else_refused_with_the_way_out():
    data = encoded(SPEECH, "g722", "g722")
    chunks, recording = read(data, raw=RawAudio("g722", 16000, 1))
    # The codec's filters delay the sound by 22 samples.
    assert likeness(laid_out(chunks, recording.length)[22:], SPEECH) > 0.99
    assert (recording.damaged, recording.notices) == ([], [])
    with pytest.raises(FarmError, match="encoding=g722"):
        read(data)


def test_quiet_a_law_is_not_taken_for_gsm():
    data = raw(SPEECH / 100, "alaw", 8000)
    with pytest.raises(FarmError, match="raw audio"):
        read(data)
    assert read(data, raw=RawAudio("alaw", 8000, 1))[1].notices == []


def test_raw_audio_that_starts_like_a_rare_format_is_not_misread_in_silence():
    data = np.array([4, 3, 3, 4], "<i2").tobytes() + raw(SPEECH, "pcm_s16le", 16000)
    assert warnings(read(data)[1]) == ["format_guessed"]
    chunks, recording = read(data, raw=RawAudio("pcm_s16le", 16000, 1))
    assert likeness(laid_out(chunks, recording.length)[4:], SPEECH) > 0.999
    assert recording.notices == []


@pytest.mark.parametrize(
    "kind", [("wav", "pcm_s16le"), ("mp3", "libmp3lame"), ("adts", "aac"), ("ogg", "libopus")]
)
def test_a_file_that_is_declared_raw_by_mistake_is_read_by_its_header(kind):
    chunks, recording = read(speech_as(*kind), raw=RawAudio("mulaw", 8000, 1))
    assert likeness(laid_out(chunks, recording.length), SPEECH) > 0.9
    assert warnings(recording) == ["not_raw"]


def test_the_length_limit_holds_for_raw_audio():
    options = ReadingOptions(raw=RawAudio("pcm_u8", 4000, 1))
    with Recording(io.BytesIO(b"\x80" * 4000 * 600), to_samples(60), options) as recording:
        with pytest.raises(FarmError, match="longer than"):
            list(recording.chunks())
        assert recording.length < to_samples(30)
