"""Cover art and video are never decoded, but video sets the start of the timeline."""

import io
import struct
import subprocess
import sys
import zlib
from functools import cache

import av
import numpy as np
import pytest

from stenofarm.timebase import to_seconds
from tests.support.audio_files import (
    SPEECH,
    between,
    find_offset,
    read,
    speech_as,
    track_packets,
    warning_codes,
)

# Decoded, it takes 108 MB.
SIDE = 6000
# Prints the peak of memory in kB after each reading, which is as a farm's or as `live`'s.
MEASURE = """
import re, sys
from pathlib import Path
from stenofarm.audio.recording import Recording
from stenofarm.cli.commands.live import decoded_frames

for path in map(Path, sys.argv[1:]):
    if path.suffix == ".live":
        with path.open("rb") as file:
            assert sum(map(len, decoded_frames(file, ""))) > 100_000
    else:
        with Recording(path) as recording:
            assert list(recording.chunks())
    print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@cache
def blank_rows():
    packer = zlib.compressobj(1)
    return b"".join(packer.compress(bytes(1 + 3 * SIDE)) for _ in range(SIDE)) + packer.flush()


def png():
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + blank_rows(), b"IEND"
    framed = ((len(each) - 4).to_bytes(4) + each + zlib.crc32(each).to_bytes(4) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def with_picture(container, codec, is_cover=True):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        picture = av.Packet(png())
        picture.stream = output.add_stream("png", width=SIDE, height=SIDE, pix_fmt="rgb24")
        picture.pts = picture.dts = 0
        if is_cover:
            picture.stream.disposition = av.stream.Disposition.attached_pic
        output.mux([picture, *track_packets(output, between(SPEECH, 0, 4), codec)])
    assert png() in file.getvalue()
    return file.getvalue()


def compressed_tag():
    """An ID3 tag whose picture is deflated once more."""

    def synchsafe(size):
        return bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))

    body = (SIDE * (1 + 3 * SIDE)).to_bytes(4) + blank_rows()
    frame = b"APIC" + synchsafe(len(body)) + b"\0\x09" + body
    return b"ID3\4\0\0" + synchsafe(len(frame)) + frame


def test_pictures_take_no_memory(tmp_path):
    mp3, wav, tag = speech_as("mp3", "libmp3lame"), speech_as("wav", "pcm_s16le"), compressed_tag()
    files = {
        "plain": mp3,
        "mp3": with_picture("mp3", "libmp3lame"),
        "flac": with_picture("flac", "flac"),
        "mp4": with_picture("mp4", "aac"),
        "film": with_picture("avi", "pcm_s16le", is_cover=False),
        "mp3.live": with_picture("mp3", "libmp3lame"),
        "compressed": tag + mp3,
        "compressed-in-wav": wav + b"id3 " + struct.pack("<I", len(tag)) + tag,
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *files], cwd=tmp_path)
    peaks = dict(zip(files, map(int, printed.split()), strict=True))
    assert [name for name in files if peaks[name] > peaks["plain"] + 40_000] == []


def with_video(container, codec, picture_at, sound_at):
    """Return 12 s of H.264, with the speech."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        video = output.add_stream("libx264", rate=5, width=32, height=32)
        picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
        packets = track_packets(output, SPEECH, codec, start=sound_at)
        for index in range(60):
            picture.pts = 5 * picture_at + index
            packets += video.encode(picture)
        output.mux(sorted(packets + video.encode(None), key=lambda each: each.dts * each.time_base))
    return file.getvalue()


@pytest.mark.parametrize(
    ("container", "picture_at", "sound_at"),
    [("matroska", 0, 1), ("matroska", 500, 507), ("nut", 1, 2), ("avi", 0, 0)],
)
def test_zero_is_where_the_picture_starts_and_it_may_outlast_the_sound(
    container, picture_at, sound_at
):
    chunks, recording = read(with_video(container, "pcm_s16le", picture_at, sound_at))
    delay = sound_at - picture_at
    assert find_offset(chunks, recording.length, SPEECH) == pytest.approx(delay, abs=0.005)
    assert to_seconds(recording.length - len(SPEECH)) == pytest.approx(delay, abs=0.005)
    assert warning_codes(recording) == []
