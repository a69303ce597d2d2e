"""Streaming encoders for FLAC, MP3 and WAV at 16 kHz.

FFmpeg's muxers state a file's duration by seeking back to its header, which a stream cannot do.
So the length must be known beforehand, and the headers are written here.
"""

import struct
from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.audio.codeccontext import AudioCodecContext

from stenofarm.audio.pcm import Channels, Pcm, to_pcm
from stenofarm.options import MaskedFormat
from stenofarm.timebase import SAMPLE_RATE

_MAX_CHANNELS: dict[MaskedFormat, int] = {"flac": 8, "mp3": 2, "wav": 64}
# FLAC's channel orders. With these, FFmpeg's encoder stores channels in the order given.
_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
_MAX_UINT32 = 2**32 - 1

_MP3_CHANNEL_BIT_RATE = 48_000
_MP3_FRAME = 576
# In samples. Players skip it if the LAME tag states it.
_MP3_ENCODER_DELAY = 576


def encode(
    blocks: Iterable[Channels], format: MaskedFormat, channels: int, length: int
) -> Iterator[bytes]:
    """Yield a file of the blocks, which have `length` samples and at most `channels` channels.

    Channels beyond what the format can hold are mixed into the others.
    """
    count = min(channels, _MAX_CHANNELS[format])
    interleaved = (to_pcm(_fold(block, channels, count).T.ravel()) for block in blocks)
    write = {"flac": _flac, "mp3": _mp3, "wav": _wav}[format]
    return filter(None, write(interleaved, count, length))


def _fold(block: Channels, channels: int, count: int) -> Channels:
    """Return `count` channels: each is the mean of every `count`th of the `channels`."""
    if len(block) == channels == count:
        return block
    padded = np.pad(block, ((0, channels - len(block)), (0, 0)))
    return np.stack([padded[first::count].mean(axis=0) for first in range(count)])


def _wav(blocks: Iterable[Pcm], channels: int, length: int) -> Iterator[bytes]:
    """Write 16-bit WAV, or from 4 GiB its 64-bit form, RF64 (EBU Tech 3306)."""
    stride = 2 * channels
    size = length * stride
    fmt = struct.pack(
        "<4sIHHIIHH", b"fmt ", 16, 1, channels, SAMPLE_RATE, SAMPLE_RATE * stride, stride, 16
    )
    if (riff_size := len(b"WAVE") + len(fmt) + 8 + size) < _MAX_UINT32:
        yield struct.pack("<4sI4s", b"RIFF", riff_size, b"WAVE") + fmt
        yield struct.pack("<4sI", b"data", size)
    else:
        ds64 = struct.pack("<4sIQQQI", b"ds64", 28, riff_size + 36, size, length, 0)
        yield struct.pack("<4sI4s", b"RF64", _MAX_UINT32, b"WAVE") + ds64 + fmt
        yield struct.pack("<4sI", b"data", _MAX_UINT32)
    for block in blocks:
        yield block.astype("<i2", copy=False).tobytes()


def _flac(blocks: Iterable[Pcm], channels: int, length: int) -> Iterator[bytes]:
    """Write FLAC (RFC 9639) whose only metadata is STREAMINFO."""
    encoder = _encoder("flac", "s16", channels)
    encoder.open()
    info = bytearray(encoder.extradata or b"")
    # The length is the last 36 bits of these 64. An MD5 signature of zero stands for none.
    info[10:18] = (int.from_bytes(info[10:18]) >> 36 << 36 | length).to_bytes(8)
    # The smallest and largest frame sizes are unknown.
    info[4:10] = bytes(6)
    yield b"fLaC\x80" + len(info).to_bytes(3) + info
    yield from _packets(encoder, blocks)


def _mp3(blocks: Iterable[Pcm], channels: int, length: int) -> Iterator[bytes]:
    """Write MP3 at a constant bit rate, in which seeking is exact."""
    encoder = _encoder("libmp3lame", "s16p", channels)
    encoder.bit_rate = _MP3_CHANNEL_BIT_RATE * channels
    # Joint stereo would leak each party into the other's channel.
    encoder.options = {"joint_stereo": "0", "compression_level": "7"}
    packets = filter(None, _packets(encoder, blocks))
    first = next(packets, b"")
    yield _mp3_info_frame(first[:4], channels, length) + first
    yield from packets


def _mp3_info_frame(header: bytes, channels: int, length: int) -> bytes:
    """Return the Info frame with its LAME tag, which state the duration and the encoder's delay."""
    size = _MP3_FRAME * _MP3_CHANNEL_BIT_RATE * channels // SAMPLE_RATE // 8
    # LAME ends with a frame of padding or more.
    frames = -(-(_MP3_ENCODER_DELAY + length) // _MP3_FRAME) + 1
    padding = frames * _MP3_FRAME - _MP3_ENCODER_DELAY - length
    side_information = bytes(9 if channels == 1 else 17)
    has_frames_and_bytes = 3
    file_size = min((frames + 1) * size, _MAX_UINT32)
    info = struct.pack(">4sIII", b"Info", has_frames_and_bytes, frames, file_size)
    tag = b"LAME3.100" + bytes(12) + (_MP3_ENCODER_DELAY << 12 | padding).to_bytes(3)
    return (header + side_information + info + tag).ljust(size, b"\0")


def _encoder(codec: str, sample_format: str, channels: int) -> AudioCodecContext:
    encoder = av.CodecContext.create(codec, "w")
    assert isinstance(encoder, AudioCodecContext)
    encoder.sample_rate, encoder.thread_count = SAMPLE_RATE, 1
    encoder.format, encoder.layout = sample_format, _LAYOUTS[channels - 1]
    return encoder


def _packets(encoder: AudioCodecContext, blocks: Iterable[Pcm]) -> Iterator[bytes]:
    for block in blocks:
        frame = av.AudioFrame.from_ndarray(block[None], format="s16", layout=encoder.layout.name)
        frame.sample_rate = SAMPLE_RATE
        yield b"".join(map(bytes, encoder.encode(frame)))
    yield b"".join(map(bytes, encoder.encode(None)))
