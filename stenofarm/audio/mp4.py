"""Reads the boxes of an MP4 or MOV file (ISO/IEC 14496-12), for what FFmpeg does not tell."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from stenofarm.audio.source import Cursor, Part, Patched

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
