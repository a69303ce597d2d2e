"""Checks the size in a WAV header, which a recorder that stops short never gets to correct."""

import os
import re
import struct

from stenofarm.audio import tags
from stenofarm.audio.source import Cursor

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
    return bool(is_chunk) or header.startswith((b"RIFF", *tags.MARKS))
