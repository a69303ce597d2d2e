"""Tags, which programs put before, between and after audio without telling the container."""

from collections.abc import Iterator
from typing import Literal

from stenofarm.audio.source import Cursor, Patched

MARKS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
_ID3_HEADER = _ID3_FOOTER = _FRAME_HEADER = 10
_ID3_FLAGS, _HAS_EXTENDED_HEADER, _HAS_FOOTER = 5, 0x40, 0x10
# The first frame's size starts at one of these two bytes, by the tag's version.
_FIRST_FRAME_SIZE = 13
_BYTE_ORDERS: dict[bytes, Literal["little", "big"]] = {b"RIFF": "little", b"FORM": "big"}
_FILE_HEADER, _CHUNK_HEADER = 12, 8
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
        if len(header := file.read(_CHUNK_HEADER)) < _CHUNK_HEADER:
            return
        if header[:4].lower() == b"id3 ":
            yield position, b"JUNK"
        length = int.from_bytes(header[4:], order)
        file.seek(position + _CHUNK_HEADER + length + length % 2)
