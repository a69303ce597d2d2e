"""Tells from a file's bytes that its end is missing, which FFmpeg mostly passes over."""

from stenofarm.audio.source import Part
from stenofarm.audio.tags import id3_length

_HEAD_BYTES = 256
# A writer that cannot seek back leaves a size at about one of these.
_PLACEHOLDERS = (2**31, 2**32)
_PLACEHOLDER_SPREAD = 2**25
# Writers disagree on whether the size counts headers, padding and tags.
_SLACK_BYTES = 1024
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
# An unfinished download can have its full size, and zeros where these formats never do.
_NEVER_BLANK = frozenset({"flv", "matroska,webm", "mpegts", "ogg"})
_BLANK_BYTES = 4096
_XING_HAS_FRAMES_AND_BYTES = 0b11
# An Ogg page's header ends with the length of a table, which sums to the length of its body.
_PAGE_HEADER, _MAX_PAGE = 27, 2**16
# In ASF, the size comes this far into the object that starts with these bytes.
_FILE_PROPERTIES, _FILE_SIZE = b"\xa1\xdc\xab\x8c", slice(36, 44)


def is_cut_short(source: Part, format_name: str) -> bool:
    if format_name in _NEVER_BLANK:
        last = source.read(max(source.size - _BLANK_BYTES, 0), _BLANK_BYTES)
        if not any(last):
            return True
    if format_name == "ogg":
        return _ends_inside_a_page(source.read(max(source.size - _MAX_PAGE, 0), _MAX_PAGE))
    return _promised_size(source, format_name) > source.size + _SLACK_BYTES


def _ends_inside_a_page(last: bytes) -> bool:
    page = last[last.rfind(b"OggS\0") :]
    if len(page) <= _PAGE_HEADER:
        return True
    body = _PAGE_HEADER + page[_PAGE_HEADER - 1]
    return len(page) < body + sum(page[_PAGE_HEADER:body])


def _promised_size(source: Part, format_name: str) -> int:
    head = source.read(0, _HEAD_BYTES)
    if format_name == "mp3":
        start = id3_length(head)
        return _xing_size(source.read(start, _HEAD_BYTES) if start else head)
    if head.startswith(_MATROSKA) and _SEGMENT in head:
        return _segment_size(head.partition(_SEGMENT)[2])
    if format_name == "asf":
        return int.from_bytes(head.partition(_FILE_PROPERTIES)[2][_FILE_SIZE], "little")
    if head.startswith((b"RIFF", b"FORM")):
        size = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
        if all(abs(size - placeholder) > _PLACEHOLDER_SPREAD for placeholder in _PLACEHOLDERS):
            return size
    return 0


def _xing_size(first_frame: bytes) -> int:
    fields = first_frame.replace(b"Info", b"Xing", 1).partition(b"Xing")[2]
    if ~int.from_bytes(fields[:4]) & _XING_HAS_FRAMES_AND_BYTES:
        return 0
    return int.from_bytes(fields[8:12])


def _segment_size(field: bytes) -> int:
    """The field's leading zeros give its width. All ones, as live recorders write, is unknown."""
    width = 9 - int.from_bytes(field[:1]).bit_length()
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(field[:width]) & unknown
    return 0 if size == unknown else size
