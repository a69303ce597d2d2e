"""Timestamps, concatenation, packet loss and truncation, in every common container."""

import io
import random
import re
import struct
from types import SimpleNamespace

import av
import numpy as np
import pytest

from stenofarm.audio.decode import truncation
from stenofarm.audio.decode.demux import read_packets
from stenofarm.audio.decode.io import FileSlice, SharedFile
from stenofarm.errors import FarmError
from stenofarm.timebase import SAMPLE_RATE, to_samples, to_seconds
from tests.support.audio_files import (
    SPEECH,
    between,
    encode_with_long_silence,
    encoded,
    find_offset,
    placed,
    read,
    speech_as,
    track_packets,
    warning_codes,
)

SECONDS = to_seconds(len(SPEECH))
ENDING = between(SPEECH, 7, SECONDS)
MP3, ADTS, AC3 = ("mp3", "libmp3lame"), ("adts", "aac"), ("ac3", "ac3", 48000)
OPUS, VORBIS, WEBM = ("ogg", "libopus"), ("ogg", "vorbis"), ("webm", "libopus")
WAV, FLAC = ("wav", "pcm_s16le"), ("flac", "flac")
MP4, CAF, W64 = ("mp4", "aac"), ("caf", "pcm_s16le"), ("w64", "pcm_s16le")
WMA, AVI, FLV = ("asf", "wmav2", 44100), ("avi", "libmp3lame"), ("flv", "libmp3lame", 22050)


def name(value):
    return "-".join(map(str, value)) if isinstance(value, tuple | dict) else None


def assert_whole(data, ending_at=7, within=0.005, **options):
    chunks, recording = read(data, **options)
    assert find_offset(chunks, recording.length, ENDING) == pytest.approx(ending_at, abs=within)
    assert to_seconds(recording.length) == pytest.approx(ending_at - 7 + SECONDS, abs=0.15)
    assert (recording.damaged, recording.notices) == ([], [])


def picture_tag():
    """An ID3 tag whose cover claims to be a PNG, and is not."""
    body = b"\0image/png\0\3\0\xff\xd8\xff\xe0" + random.Random(0).randbytes(40_000)
    frame = b"APIC" + len(body).to_bytes(4) + bytes(2) + body
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 0x7F for shift in (21, 14, 7, 0)) + frame


@pytest.mark.parametrize(
    ("kind", "muxing"),
    [
        (("wav", "pcm_s24le"), {"rf64": "always"}),
        (("wav", "pcm_f32le", 44100), {}),
        (("wav", "pcm_alaw", 8000), {}),
        (("wav", "libmp3lame"), {}),
        (("mp3", "libmp3lame", 8000), {"write_xing": "0"}),
        (ADTS, {}),
        (AC3, {}),
        (("mp4", "aac"), {"use_editlist": "0"}),
        (("mp4", "aac"), {"movflags": "empty_moov", "frag_duration": "1000000"}),
        (("matroska", "aac"), {}),
        (("flv", "aac"), {}),
        (("mpegts", "aac"), {"start": 1000}),
        (("mpegts", "mp2"), {"start": 2**33 / 90000 - 4}),
        (WEBM, {"live": "1"}),
        (VORBIS, {}),
        (WMA, {}),
        (("asf", "wmav1", 32000), {}),
        (("wav", "adpcm_ima_wav"), {}),
    ],
    ids=name,
)
def test_encoder_delay_and_start_offsets_shift_nothing(kind, muxing):
    assert_whole(speech_as(*kind, **muxing))


@pytest.mark.parametrize("kind", [(*MP3, 44100), ("matroska", "aac", 44100)], ids=name)
def test_times_do_not_drift(kind):
    """A sample's error in each frame or second would add up to many times the tolerance."""
    data, second_at = encode_with_long_silence(SPEECH, *kind, seconds=600)
    last = read(data)[0][-1]
    match = np.correlate(last.samples[: SAMPLE_RATE * 2], SPEECH[:SAMPLE_RATE])
    assert last.span.start + match.argmax() == pytest.approx(to_samples(second_at), abs=2)


def test_an_edit_list_that_trims_the_start_is_followed():
    assert_whole(speech_as("mov", "aac", start=-2), ending_at=5)


def test_sound_that_an_avi_header_delays_stays_late():
    data = bytearray(speech_as("avi", "pcm_s16le"))
    struct.pack_into("<I", data, data.index(b"auds") + 28, to_samples(4.087))
    assert_whole(bytes(data), ending_at=11.087)


@pytest.mark.parametrize("size", [0, 32_000, 2**31 - 1, 0x7FFFF000, 2**32 - 1])
def test_a_wav_is_read_to_its_end_whatever_its_header_says(size):
    data = bytearray(speech_as(*WAV))
    for size_at in (4, data.index(b"data") + 4):
        struct.pack_into("<I", data, size_at, size)
    assert_whole(bytes(data))


@pytest.mark.parametrize("kind", [WAV, MP3, ADTS, FLAC], ids=name)
def test_tags_and_a_mislabelled_cover_are_neither_sound_nor_damage(kind):
    tag, data = picture_tag(), speech_as(*kind)
    if kind == WAV:
        assert_whole(data + b"id3 " + struct.pack("<I", len(tag)) + tag)
    else:
        assert_whole(tag + data + b"TAG" + bytes(125))
    if kind in (MP3, ADTS):
        chunks, recording = read(encoded(SPEECH[::-1], *kind) + tag + data)
        assert find_offset(chunks, recording.length, ENDING) == pytest.approx(
            SECONDS + 7.1, abs=0.2
        )
        assert (recording.damaged, recording.notices) == ([], [])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (OPUS, OPUS),
        (OPUS, VORBIS),
        ((*VORBIS, 44100), OPUS),
        (WAV, ("wav", "pcm_mulaw", 8000)),
        ((*FLAC, 48000), FLAC),
        (("aiff", "pcm_s16be"),) * 2,
        (WMA, WMA),
        (FLV, FLV),
        (MP4, MP4),
        (("mov", "pcm_s16le"), WAV),
        (CAF, CAF),
        (W64, W64),
        (("wv", "wavpack"),) * 2,
        (("tta", "tta"),) * 2,
        (WEBM, MP4),
        (WAV, MP3),
        (FLAC, MP3),
    ],
    ids=name,
)
def test_concatenated_files_are_all_decoded(first, second):
    opening = encoded([between(SPEECH[::-1], 0, 3)] * 2, *first)
    assert_whole(opening + speech_as(*second), ending_at=10, within=0.03)


def test_concatenated_fragmented_mp4s_are_all_decoded():
    muxing = {"movflags": "empty_moov", "frag_duration": "1000000"}
    opening = encoded(between(SPEECH[::-1], 0, 3), *MP4, **muxing)
    assert_whole(opening + speech_as(*MP4, **muxing), ending_at=10, within=0.03)


@pytest.mark.parametrize("kind", [WAV, CAF, W64, ("aiff", "pcm_s16be"), WMA], ids=name)
def test_a_download_that_started_again_after_its_first_half_is_played_to_its_end(kind):
    data = speech_as(*kind)
    chunks, recording = read(data[: len(data) // 2] + data)
    assert find_offset(chunks, recording.length, ENDING) == pytest.approx(SECONDS / 2 + 7, abs=0.3)
    assert warning_codes(recording) == ["discontinuity"]


@pytest.mark.parametrize(
    ("kind", "muxing"),
    [
        (MP3, {}),
        (FLAC, {}),
        (OPUS, {}),
        (WEBM, {"live": "1"}),
        (MP4, {"movflags": "empty_moov", "frag_duration": "1000000"}),
        (("mpegts", "mp2"), {}),
    ],
    ids=name,
)
def test_a_truncated_file_is_reported_though_another_follows_it(kind, muxing):
    data = encoded(between(SPEECH, 0, 5), *kind, **muxing)
    assert warning_codes(read(data + data)[1]) == []
    assert warning_codes(read(data[: len(data) // 2 + 45] + data)[1]) == ["discontinuity"]


@pytest.mark.parametrize("kind", [MP3, ADTS, AC3, ("wav", "libmp3lame")], ids=name)
def test_bytes_cut_out_of_a_stream_without_timestamps_are_reported_where_they_were(kind):
    data = speech_as(*kind)
    _, recording = read(data[: len(data) * 3 // 10 + 5] + data[len(data) // 2 + 45 :])
    assert warning_codes(recording) == ["discontinuity"]
    seconds = re.search(r"near ([\d.]+) s", recording.notices[0].message)[1]
    assert float(seconds) == pytest.approx(SECONDS * 0.3, abs=0.3)


def test_damage_in_an_avi_without_an_index_is_reported():
    data = speech_as(*AVI).replace(b"idx1", b"JUNK")
    assert_whole(data)
    start, end = len(data) * 3 // 10, len(data) * 4 // 10
    assert warning_codes(read(data[:start] + b"\xee" * (end - start) + data[end:])[1]) == [
        "cut_short"
    ]


def test_an_avi_that_was_written_to_a_pipe_is_whole():
    written = io.BytesIO()
    with av.open(SimpleNamespace(write=written.write), "w", "avi") as output:
        output.mux(track_packets(output, SPEECH, "libmp3lame"))
    assert_whole(written.getvalue())


def test_a_flac_whose_start_was_trimmed_off_has_not_lost_its_end():
    """A stream copy keeps the header's count of samples, and each frame's number."""
    data = speech_as(*FLAC)
    with av.open(io.BytesIO(data)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    header, third = data[: starts[0]], len(starts) // 3
    assert warning_codes(read(header + data[starts[third] :])[1]) == []
    assert warning_codes(read(header + data[starts[third] : starts[-third]])[1]) == ["cut_short"]


def test_zeros_in_opus_are_damage():
    data = speech_as("mp4", "libopus")
    start, end = len(data) * 3 // 10, len(data) * 4 // 10
    assert read(data[:start] + bytes(end - start) + data[end:])[1].damaged


@pytest.mark.parametrize("junk", [bytes, random.Random(0).randbytes], ids=["zeros", "random"])
@pytest.mark.parametrize(("kind", "within"), [(MP3, 0.04), (AC3, 0.04), (ADTS, 0.5)], ids=name)
def test_damage_in_a_stream_without_timestamps_is_measured_by_its_bytes(kind, within, junk):
    data = speech_as(*kind)
    start, end = len(data) * 4 // 10, len(data) * 6 // 10
    chunks, recording = read(data[:start] + junk(end - start) + data[end:])
    assert find_offset(chunks, recording.length, ENDING) == pytest.approx(7, abs=within)
    lost = recording.damaged[0].start, recording.damaged[-1].end
    assert tuple(map(to_seconds, lost)) == pytest.approx((SECONDS * 0.4, SECONDS * 0.6), abs=0.5)


@pytest.mark.parametrize("kind", [AVI, ("avi", "ac3", 48000), ("wav", "adpcm_ima_wav")], ids=name)
def test_damage_that_ffmpeg_passes_over_is_a_gap_and_shifts_nothing(kind):
    data = speech_as(*kind)
    start, end = len(data) * 2 // 10, len(data) * 3 // 10
    chunks, recording = read(data[:start] + b"\xee" * (end - start) + data[end:])
    assert find_offset(chunks, recording.length, ENDING) == pytest.approx(7, abs=0.005)
    assert sum(gap.length for gap in recording.damaged) > len(SPEECH) // 10


@pytest.mark.parametrize("kind", [("matroska", "mp2", 48000), ("mpegts", "aac", 48000)], ids=name)
def test_even_one_or_two_lost_packets_shift_nothing(kind):
    assert_whole(encoded(SPEECH, *kind, keep=lambda seconds: not 2 <= seconds < 2.04))


@pytest.mark.parametrize(
    ("kind", "is_zero_filled"),
    [
        (MP3, False),
        (MP3, True),
        (ADTS, True),
        (WEBM, False),
        (WEBM, True),
        (("flv", "aac"), True),
        (FLV, False),
        (WMA, True),
        (("avi", "ac3", 48000), True),
        (("au", "pcm_mulaw"), False),
    ],
    ids=name,
)
def test_a_missing_end_of_known_length_is_damage(kind, is_zero_filled):
    data = speech_as(*kind)
    half = data[: len(data) // 2]
    _, recording = read(half.ljust(len(data), b"\0") if is_zero_filled else half)
    [gap] = recording.damaged
    seconds = to_seconds(gap.start), to_seconds(gap.end)
    assert seconds == pytest.approx((SECONDS / 2, SECONDS), abs=0.6)


@pytest.mark.parametrize("kind", [WEBM, FLV, WMA, AVI], ids=name)
def test_zeros_after_a_whole_file_are_no_missing_end(kind):
    assert_whole(speech_as(*kind) + bytes(20_000))


def test_the_zeros_that_fill_up_a_large_last_packet_are_no_missing_end():
    data = encoded(between(SPEECH, 0, 2), *WMA, packet_size="60000")
    data = data[: data.rindex(bytes(8192)) + 8192]
    assert not truncation.ends_in_zeros(FileSlice(SharedFile(io.BytesIO(data))), "asf")


def test_a_missing_end_of_rf64_is_damage():
    data = speech_as(*WAV, rf64="always")
    assert [gap.end for gap in read(data[: len(data) // 2])[1].damaged] == [len(SPEECH)]


@pytest.mark.parametrize("kind", [WAV, ("w64", "pcm_s16le"), OPUS, WMA], ids=name)
def test_a_missing_end_of_unknown_length_is_a_warning(kind):
    data = speech_as(*kind)
    chunks, recording = read(data[: len(data) // 2])
    assert chunks
    assert recording.length < len(SPEECH) * 0.6
    assert warning_codes(recording) == ["cut_short"]


@pytest.mark.parametrize(
    ("kind", "muxing"),
    [
        (MP3, {"write_xing": "0"}),
        (ADTS, {}),
        (AC3, {}),
        (CAF, {}),
        (WEBM, {"live": "1"}),
        (("mpegts", "mp2"), {}),
        (("mpeg", "mp2"), {}),
        (("tta", "tta"), {}),
        (("voc", "pcm_s16le"), {}),
    ],
    ids=name,
)
def test_truncation_inside_a_packet_is_reported_and_a_whole_file_is_not(kind, muxing):
    data = speech_as(*kind, **muxing)
    _, whole = read(data)
    assert (whole.damaged, whole.notices) == ([], [])
    _, cut = read(data[: len(data) // 2 + 45])
    assert cut.damaged or warning_codes(cut) == ["cut_short"]


def test_the_stray_byte_that_ends_a_recording_by_chrome_is_no_missing_end():
    assert_whole(speech_as(*WEBM, live="1") + b"\xa3")


def test_what_damage_hides_of_a_voc_file_is_reported():
    """The first block is made to end in zeros, where the second block's header should be."""
    data = bytearray(speech_as("voc", "pcm_s16le"))
    data[27:30], data[40_000:60_000] = (50_000).to_bytes(3, "little"), bytes(20_000)
    _, recording = read(bytes(data))
    assert warning_codes(recording) == ["cut_short"]


def test_an_impossible_sample_rate_is_refused():
    data = bytearray(speech_as(*WAV))
    struct.pack_into("<I", data, data.index(b"fmt ") + 12, 1_224_752_768)
    with pytest.raises(FarmError, match="sample rate"):
        read(bytes(data))


@pytest.mark.parametrize("seconds", [2, 9])
def test_a_broadcast_whose_sound_moves_to_another_stream_is_followed(seconds):
    opening = encoded(placed(SPEECH[::-1], 0, seconds), "mpegts", "mp2")
    rest = encoded(SPEECH, "mpegts", "aac", start=seconds, mpegts_start_pid="300")
    assert_whole(opening + rest, ending_at=seconds + 7, within=0.08)


@pytest.mark.parametrize("m2ts", ["0", "1"])
def test_a_broadcasts_other_track_is_not_played_after_the_first(m2ts):
    file = io.BytesIO()
    with av.open(file, "w", "mpegts", options={"mpegts_m2ts_mode": m2ts}) as output:
        sounds = SPEECH, np.tile(SPEECH[::-1], 2)
        packets = [each for sound in sounds for each in track_packets(output, sound, "mp2")]
        output.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))
    assert_whole(file.getvalue(), track=0)


def test_a_stream_that_pyav_does_not_know_is_no_failure():
    def demux(_):
        yield "last"
        raise IndexError

    container = SimpleNamespace(demux=demux, format=SimpleNamespace(name="mpegts"))
    assert list(read_packets(container, None)) == ["last"]
