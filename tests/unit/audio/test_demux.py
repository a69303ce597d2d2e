"""Format detection: raw audio, and formats that FFmpeg cannot read, which are refused by name."""

import io
import random
from typing import get_args

import numpy as np
import pytest

from stenofarm.audio.decode.demux import RawAudio
from stenofarm.audio.recording import ReadingOptions, Recording
from stenofarm.errors import FarmError
from stenofarm.options import RawEncoding
from stenofarm.timebase import to_samples
from tests.support.audio_files import (
    SPEECH,
    correlation,
    encoded,
    read,
    reassemble,
    speech_as,
    warning_codes,
)


def raw(sound, encoding, rate):
    bare = encoding.removeprefix("pcm_")
    return encoded(sound, bare, f"pcm_{bare}", rate)


@pytest.mark.parametrize("encoding", [name for name in get_args(RawEncoding) if name != "g722"])
def test_raw_audio_is_read_if_declared_and_else_refused_with_advice(encoding):
    data = raw([np.zeros_like(SPEECH), SPEECH], encoding, 8000)
    # A recorder may stop in the middle of a sample.
    chunks, recording = read(data[:-1], raw=RawAudio(encoding, 8000, 2), separate_channels=True)
    assert [chunk.channel for chunk in chunks] == [1]
    assert correlation(reassemble(chunks, recording.length, 1), SPEECH) > 0.95
    assert (recording.damaged, recording.notices) == ([], [])
    with pytest.raises(FarmError, match="encoding, sample_rate and channel_count"):
        read(data)


def test_raw_g722_is_read_if_declared_and_else_refused_with_advice():
    data = encoded(SPEECH, "g722", "g722")
    chunks, recording = read(data, raw=RawAudio("g722", 16000, 1))
    # The codec's filters delay the sound by 22 samples.
    assert correlation(reassemble(chunks, recording.length)[22:], SPEECH) > 0.99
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
    assert warning_codes(read(data)[1]) == ["format_guessed"]
    chunks, recording = read(data, raw=RawAudio("pcm_s16le", 16000, 1))
    assert correlation(reassemble(chunks, recording.length)[4:], SPEECH) > 0.999
    assert recording.notices == []


@pytest.mark.parametrize(
    "kind", [("wav", "pcm_s16le"), ("mp3", "libmp3lame"), ("adts", "aac"), ("ogg", "libopus")]
)
def test_a_file_that_is_declared_raw_by_mistake_is_read_by_its_header(kind):
    chunks, recording = read(speech_as(*kind), raw=RawAudio("mulaw", 8000, 1))
    assert correlation(reassemble(chunks, recording.length), SPEECH) > 0.9
    assert warning_codes(recording) == ["not_raw"]


def test_the_length_limit_holds_for_raw_audio():
    options = ReadingOptions(raw=RawAudio("pcm_u8", 4000, 1))
    with Recording(io.BytesIO(b"\x80" * 4000 * 600), to_samples(60), options) as recording:
        with pytest.raises(FarmError, match="longer than"):
            list(recording.chunks())
        assert recording.length < to_samples(30)


@pytest.mark.parametrize("raw", [None, RawAudio("pcm_s16le", 16000, 1)], ids=["plain", "raw"])
@pytest.mark.parametrize(
    ("start", "name"),
    [
        (b"#!SILK_V3", "SILK"),
        (b"\x02#!SILK_V3", "SILK"),
        (b"#!AMR\n\x02#!SILK_V3", "SILK"),
        (b"\x03ds2", "DS2"),
        (b"\x07ds2", "DS2"),
        (b"\x03enc", "encrypted DS2"),
        (b"\x06dss", "Grundig"),
        (b"MS_VOICE", "Sony"),
        (b"\0\0\0\x24ftypaax ", "Audible"),
        (b"SQLite format 3\0".ljust(68) + b"AUDY", "Audacity"),
        (b"PK\3\4", "Unpack"),
    ],
)
def test_a_format_without_a_decoder_is_named(start, name, raw):
    with pytest.raises(FarmError, match=name) as raised:
        read(start + random.Random(0).randbytes(5000), raw=raw)
    assert raised.value.code == "not_media"
    assert "damaged" not in raised.value.message


def test_an_mp4_that_lost_its_index_is_not_taken_for_raw_audio():
    data = speech_as("mp4", "aac")
    with pytest.raises(FarmError, match="index is damaged or missing"):
        read(data[: len(data) // 2])
