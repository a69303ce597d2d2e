"""Formats that FFmpeg cannot read are refused by name."""

import random

import pytest

from stenofarm.audio.recording import RawAudio
from stenofarm.errors import FarmError
from tests.support.audio_files import read, speech_as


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
