"""Reads and patches the headers that FFmpeg would misread or spend too much memory on.

These are MP4 boxes (ISO/IEC 14496-12), ID3v2 tags and the size of a WAV file's data.
"""

import os
import re
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from stenofarm.audio.decode.io import FileCursor, FileSlice, PatchedCursor

# MP4 and MOV
_BOX_NAME = re.compile(rb"[ -~\xa9]{4}")
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_BOX_HEADER, _WIDE_BOX_HEADER = 8, 16
_HANDLER_TYPE = slice(8, 12)
_SAMPLE_TABLES = (b"stts", b"ctts", b"stss", b"stsc", b"stsz", b"stz2", b"stco", b"co64")
# No box of the header has more children.
_MAX_CHILDREN = 256

# Tags, which programs put before, between and after audio without telling the container.
TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
_ID3_HEADER = _ID3_FOOTER = _ID3_FRAME_HEADER = 10
_ID3_FLAGS, _HAS_EXTENDED_HEADER, _HAS_FOOTER = 5, 0x40, 0x10
# The first frame's size starts at one of these two bytes, by the tag's version.
_FIRST_FRAME_SIZE = 13
_BYTE_ORDERS: dict[bytes, Literal["little", "big"]] = {b"RIFF": "little", b"FORM": "big"}
_FILE_HEADER, _TAG_CHUNK_HEADER = 12, 8
_MAX_TAGS_OR_CHUNKS = 64

# WAV
_RIFF_HEADER = 12
_CHUNK_HEADER = struct.Struct("<4sI")
_MAX_CHUNKS_BEFORE_DATA = 64
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w .-]{3}")
# Some writers pad the file to a whole sector.
_MAX_PADDING = 4096


class _Mp4Box(NamedTuple):
    name: bytes
    start: int
    body: range


def is_mp4(source: FileSlice) -> bool:
    return source.read(0, _BOX_HEADER)[4:] in _FIRST_BOXES


def mp4_size(source: FileSlice) -> int:
    """Return the end of the top-level boxes of the first MP4 file, or zero if it is truncated."""
    end, has_movie = 0, False
    for box in _boxes(source, range(source.size)):
        if box.name == b"ftyp" and has_movie:
            break
        has_movie |= box.name == b"moov"
        end = box.body.stop
    # The contents of a truncated box are no other file.
    is_truncated = source.read(end, _BOX_HEADER)[4:] in (b"mdat", b"moov", b"moof")
    return end if has_movie and not is_truncated else 0


def single_track_cursor(source: FileSlice, number: int) -> FileCursor | None:
    """Return a cursor on an MP4 in which only that audio track has samples, if it has several.

    FFmpeg indexes every track on opening, at 10 MB an hour each. With a demuxer for each track,
    that would grow with the square of their number.
    """
    tracks = (
        list(_find_boxes(source, range(source.size), b"moov", b"trak")) if is_mp4(source) else []
    )
    audio = [track for track in tracks if _handler_type(source, track) == b"soun"]
    if len(audio) < max(2, number + 1):
        return None
    tables = (
        table
        for track in tracks
        if track != audio[number]
        for parent in _find_boxes(source, track.body, b"mdia", b"minf", b"stbl")
        for table in islice(_boxes(source, parent.body), _MAX_CHILDREN)
    )
    # Every reader skips a box named `free`.
    names = [table.start + 4 for table in tables if table.name in _SAMPLE_TABLES]
    return PatchedCursor(FileCursor(source), dict.fromkeys(names, b"free"))


def _handler_type(source: FileSlice, track: _Mp4Box) -> bytes | None:
    box = next(_find_boxes(source, track.body, b"mdia", b"hdlr"), None)
    return source.read(box.body.start, _HANDLER_TYPE.stop)[_HANDLER_TYPE] if box else None


def _find_boxes(source: FileSlice, within: range, name: bytes, *path: bytes) -> Iterator[_Mp4Box]:
    """Yield the boxes at a path of nested names."""
    for box in islice(_boxes(source, within), _MAX_CHILDREN):
        if box.name == name:
            yield from _find_boxes(source, box.body, *path) if path else [box]


def _boxes(source: FileSlice, within: range) -> Iterator[_Mp4Box]:
    """Yield the boxes in these bytes, up to the first that is invalid or does not fit."""
    position = within.start
    while len(header := source.read(position, _WIDE_BOX_HEADER)) >= _BOX_HEADER:
        length, name, skipped = int.from_bytes(header[:4]), header[4:_BOX_HEADER], _BOX_HEADER
        if length == 1:
            length, skipped = int.from_bytes(header[_BOX_HEADER:]), _WIDE_BOX_HEADER
        if not (_BOX_NAME.fullmatch(name) and _BOX_HEADER <= length <= within.stop - position):
            return
        yield _Mp4Box(name, position, range(position + skipped, position + length))
        position += length


def id3_length(data: bytes) -> int:
    """Return the size of the ID3v2 tag that `data` starts with, or zero."""
    if not data.startswith(b"ID3"):
        return 0
    digits = reversed(data[6:_ID3_HEADER])
    return _ID3_HEADER + sum((digit & 0x7F) << (7 * place) for place, digit in enumerate(digits))


def hide_id3_tags(file: FileCursor) -> FileCursor:
    """Make FFmpeg skip the ID3v2 tags at a file's start, and in the chunks of WAV and AIFF.

    It would hold their pictures in memory, and first inflate those that are compressed.
    """
    patches = dict(_leading_tag_patches(file)) or dict(_tag_chunk_patches(file))
    return PatchedCursor(file, patches) if patches else file


def _leading_tag_patches(file: FileCursor) -> Iterator[tuple[int, bytes]]:
    """Yield patches that make each tag's first frame larger than the tag, so that it is skipped."""
    position = 0
    for _ in range(_MAX_TAGS_OR_CHUNKS):
        file.seek(position)
        header = file.read(_ID3_HEADER)
        if len(header) < _ID3_HEADER or not (length := id3_length(header)):
            return
        flags = header[_ID3_FLAGS]
        if length >= _ID3_HEADER + _ID3_FRAME_HEADER:
            yield position + _ID3_FLAGS, bytes([flags & ~_HAS_EXTENDED_HEADER])
            yield position + _FIRST_FRAME_SIZE, b"\x7f\x7f"
        position += length + _ID3_FOOTER * bool(flags & _HAS_FOOTER)


def _tag_chunk_patches(file: FileCursor) -> Iterator[tuple[int, bytes]]:
    """Yield patches that rename the ID3 chunks of WAV and AIFF to JUNK."""
    file.seek(0)
    if not (order := _BYTE_ORDERS.get(file.read(_FILE_HEADER)[:4])):
        return
    for _ in range(_MAX_TAGS_OR_CHUNKS):
        position = file.tell()
        if len(header := file.read(_TAG_CHUNK_HEADER)) < _TAG_CHUNK_HEADER:
            return
        if header[:4].lower() == b"id3 ":
            yield position, b"JUNK"
        length = int.from_bytes(header[4:], order)
        file.seek(position + _TAG_CHUNK_HEADER + length + length % 2)


def wav_understates_length(file: FileCursor) -> bool:
    """Return whether a WAV file's samples go on after the end that its header declares.

    A recorder that stops short never gets to correct the header.
    """
    size = file.seek(0, os.SEEK_END)
    if not (data := _wav_data_range(file)) or size - data.stop <= _MAX_PADDING:
        return False
    # An odd size should be followed by a byte of padding, and is not always.
    return not any(
        _starts_metadata(file, at, size) for at in (data.stop, data.stop + len(data) % 2)
    )


def _wav_data_range(file: FileCursor) -> range | None:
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


def _starts_metadata(file: FileCursor, position: int, size: int) -> bool:
    file.seek(position)
    if len(header := file.read(_CHUNK_HEADER.size)) < _CHUNK_HEADER.size:
        return False
    name, length = _CHUNK_HEADER.unpack(header)
    is_chunk = _CHUNK_NAME.fullmatch(name) and position + length <= size
    return bool(is_chunk) or header.startswith((b"RIFF", *TAG_SIGNATURES))
