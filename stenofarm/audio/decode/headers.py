"""Reads the boxes of an MP4 or MOV file (ISO/IEC 14496-12), for what FFmpeg does not tell."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

import av
from av.audio.stream import AudioStream

from stenofarm.audio.decode.io import Cursor, Part, Patched

_NAME = re.compile(rb"[ -~\xa9]{4}")
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_HEADER, _WIDE_HEADER = 8, 16
_HANDLER_TYPE = slice(8, 12)
_SAMPLE_TABLES = (b"stts", b"ctts", b"stss", b"stsc", b"stsz", b"stz2", b"stco", b"co64")
# No box of the header has more children.
_MAX_CHILDREN = 256


class _Box(NamedTuple):
    name: bytes
    start: int
    body: range


def is_mp4(part: Part) -> bool:
    return part.read(0, _HEADER)[4:] in _FIRST_BOXES


def size(part: Part) -> int:
    """Give the end of the top-level boxes that belong to the first file, or zero if it is cut."""
    end, has_movie = 0, False
    for box in _boxes(part, range(part.size)):
        if box.name == b"ftyp" and has_movie:
            break
        has_movie |= box.name == b"moov"
        end = box.body.stop
    # What a box that was cut off holds is no other file.
    is_cut = part.read(end, _HEADER)[4:] in (b"mdat", b"moov", b"moof")
    return end if has_movie and not is_cut else 0


def indexing_only(part: Part, number: int) -> Cursor | None:
    """Give a cursor at which only that audio track has samples, if there are several.

    FFmpeg indexes every track on opening, at 10 MB an hour each. With a demuxer for each track,
    that would grow with the square of their number.
    """
    tracks = list(_found(part, range(part.size), b"moov", b"trak")) if is_mp4(part) else []
    audio = [track for track in tracks if _handler(part, track) == b"soun"]
    if len(audio) < max(2, number + 1):
        return None
    tables = (
        table
        for track in tracks
        if track != audio[number]
        for parent in _found(part, track.body, b"mdia", b"minf", b"stbl")
        for table in islice(_boxes(part, parent.body), _MAX_CHILDREN)
    )
    # Every reader skips a box named `free`.
    names = [table.start + 4 for table in tables if table.name in _SAMPLE_TABLES]
    return Patched(Cursor(part), dict.fromkeys(names, b"free"))


def _handler(part: Part, track: _Box) -> bytes | None:
    box = next(_found(part, track.body, b"mdia", b"hdlr"), None)
    return part.read(box.body.start, _HANDLER_TYPE.stop)[_HANDLER_TYPE] if box else None


def _found(part: Part, within: range, name: bytes, *path: bytes) -> Iterator[_Box]:
    for box in islice(_boxes(part, within), _MAX_CHILDREN):
        if box.name == name:
            yield from _found(part, box.body, *path) if path else [box]


def _boxes(part: Part, within: range) -> Iterator[_Box]:
    """Give the boxes in these bytes, up to the first that is none or does not fit."""
    position = within.start
    while len(header := part.read(position, _WIDE_HEADER)) >= _HEADER:
        length, name, skipped = int.from_bytes(header[:4]), header[4:_HEADER], _HEADER
        if length == 1:
            length, skipped = int.from_bytes(header[_HEADER:]), _WIDE_HEADER
        if not (_NAME.fullmatch(name) and _HEADER <= length <= within.stop - position):
            return
        yield _Box(name, position, range(position + skipped, position + length))
        position += length


# MERGED FROM avi:
# AVI stores no timestamps. FFmpeg counts the chunks that it finds, so damage leaves no hole.

_AVI_CHUNK_HEADER_BYTES = 8
# A packet that FFmpeg has parsed out of a chunk may start a frame away from it.
_LEAST_SHIFT_SECONDS = 0.1


def timed_by_index(
    packets: Iterable["av.Packet[AudioStream] | None"], track: AudioStream
) -> Iterator["av.Packet[AudioStream] | None"]:
    """The index still lists the chunks that were lost."""
    entries, tick = track.index_entries, float(track.time_base or 0)
    number = shift = 0
    # At a constant bit rate the index counts bytes, and the packets count blocks of this many.
    unit = 0
    for packet in packets:
        if packet is not None and packet.pts:
            start = (packet.pos or 0) - _AVI_CHUNK_HEADER_BYTES
            while number < len(entries) and entries[number].pos < start:
                number += 1
            if number < len(entries) and (entry := entries[number]).pos == start:
                unit = unit or max(round(entry.timestamp / packet.pts), 1)
                late = entry.timestamp // unit - packet.pts
                if abs(late - shift) * tick >= _LEAST_SHIFT_SECONDS:
                    shift = max(late, 0)
            packet.pts = packet.dts = packet.pts + shift
        yield packet


# MERGED FROM tags:
# Tags, which programs put before, between and after audio without telling the container.

MARKS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
_ID3_HEADER = _ID3_FOOTER = _FRAME_HEADER = 10
_ID3_FLAGS, _HAS_EXTENDED_HEADER, _HAS_FOOTER = 5, 0x40, 0x10
# The first frame's size starts at one of these two bytes, by the tag's version.
_FIRST_FRAME_SIZE = 13
_BYTE_ORDERS: dict[bytes, Literal["little", "big"]] = {b"RIFF": "little", b"FORM": "big"}
_FILE_HEADER, _TAG_CHUNK_HEADER = 12, 8
_MOST_TAGS_OR_CHUNKS = 64


def id3_length(data: bytes) -> int:
    """Give the bytes of the ID3v2 tag that `data` starts with, or zero."""
    if not data.startswith(b"ID3"):
        return 0
    digits = reversed(data[6:_ID3_HEADER])
    return _ID3_HEADER + sum((digit & 0x7F) << (7 * place) for place, digit in enumerate(digits))


def without_id3(file: Cursor) -> Cursor:
    """Make FFmpeg skip the ID3v2 tags at a file's start, and in the chunks of WAV and AIFF.

    It would hold their pictures in memory, and first inflate those that are compressed.
    """
    patches = dict(_leading_tags(file)) or dict(_tag_chunks(file))
    return Patched(file, patches) if patches else file


def _leading_tags(file: Cursor) -> Iterator[tuple[int, bytes]]:
    """A reader goes to the end of a tag whose first frame is larger than the tag."""
    position = 0
    for _ in range(_MOST_TAGS_OR_CHUNKS):
        file.seek(position)
        header = file.read(_ID3_HEADER)
        if len(header) < _ID3_HEADER or not (length := id3_length(header)):
            return
        flags = header[_ID3_FLAGS]
        if length >= _ID3_HEADER + _FRAME_HEADER:
            yield position + _ID3_FLAGS, bytes([flags & ~_HAS_EXTENDED_HEADER])
            yield position + _FIRST_FRAME_SIZE, b"\x7f\x7f"
        position += length + _ID3_FOOTER * bool(flags & _HAS_FOOTER)


def _tag_chunks(file: Cursor) -> Iterator[tuple[int, bytes]]:
    file.seek(0)
    if not (order := _BYTE_ORDERS.get(file.read(_FILE_HEADER)[:4])):
        return
    for _ in range(_MOST_TAGS_OR_CHUNKS):
        position = file.tell()
        if len(header := file.read(_TAG_CHUNK_HEADER)) < _TAG_CHUNK_HEADER:
            return
        if header[:4].lower() == b"id3 ":
            yield position, b"JUNK"
        length = int.from_bytes(header[4:], order)
        file.seek(position + _TAG_CHUNK_HEADER + length + length % 2)


# MERGED FROM wav:
# Checks the size in a WAV header, which a recorder that stops short never gets to correct.

_RIFF_HEADER = 12
_CHUNK_HEADER = struct.Struct("<4sI")
_MAX_CHUNKS_BEFORE_DATA = 64
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w .-]{3}")
# Some writers pad the file to a whole sector.
_MAX_PADDING = 4096


def understates_length(file: Cursor) -> bool:
    """Say if the samples of a WAV file go on after the end that its header gives."""
    size = file.seek(0, os.SEEK_END)
    if not (data := _declared_data(file)) or size - data.stop <= _MAX_PADDING:
        return False
    # An odd size should be followed by a byte of padding, and is not always.
    return not any(
        _starts_metadata(file, at, size) for at in (data.stop, data.stop + len(data) % 2)
    )


def _declared_data(file: Cursor) -> range | None:
    file.seek(0)
    head = file.read(_RIFF_HEADER)
    if not (head.startswith(b"RIFF") and head.endswith(b"WAVE")):
        return None
    for _ in range(_MAX_CHUNKS_BEFORE_DATA):
        if len(header := file.read(_CHUNK_HEADER.size)) < _CHUNK_HEADER.size:
            break
        name, length = _CHUNK_HEADER.unpack(header)
        if name == b"data":
            return range(file.tell(), file.tell() + length)
        file.seek(length + length % 2, os.SEEK_CUR)
    return None


def _starts_metadata(file: Cursor, position: int, size: int) -> bool:
    file.seek(position)
    if len(header := file.read(_CHUNK_HEADER.size)) < _CHUNK_HEADER.size:
        return False
    name, length = _CHUNK_HEADER.unpack(header)
    is_chunk = _CHUNK_NAME.fullmatch(name) and position + length <= size
    return bool(is_chunk) or header.startswith((b"RIFF", *MARKS))


# MERGED FROM priming:
# The samples that an encoder puts before the sound, where the container does not mark them.

# The least that any encoder adds, so that no sound is taken for it.
_PRIMING_SAMPLES = {"aac": 1024, "aac_latm": 1024, "mp3": 1105, "mp2": 481, "ac3": 256, "eac3": 256}
# WMA's is one frame, whose length goes by the rate: the highest rate of each, and its samples.
_WMA_FRAMES = {
    "wmav1": ((16000, 512), (32000, 1024), (48000, 2048)),
    "wmav2": ((16000, 512), (22050, 1024), (48000, 2048)),
}
_LAYER_BITS, _LAYER_TWO = 0b110, 0b100


def unmarked_priming(track: AudioStream, first: "av.Packet[AudioStream]") -> float:
    """Give it in seconds. FFmpeg drops the priming that is marked."""
    if first.has_sidedata("skip_samples") or first.is_discard or not track.sample_rate:
        return 0.0
    codec = track.codec_context.codec.canonical_name
    # A transport stream calls every layer of MPEG audio MP3.
    if codec == "mp3" and int.from_bytes(bytes(first)[:2]) & _LAYER_BITS == _LAYER_TWO:
        codec = "mp2"
    for highest_rate, samples in _WMA_FRAMES.get(codec, ()):
        if track.sample_rate <= highest_rate:
            return samples / track.sample_rate
    return _PRIMING_SAMPLES.get(codec, 0) / track.sample_rate
