"""Tells from a file's bytes that its end is missing, which FFmpeg mostly passes over."""

from stenofarm.audio.source import Part
from stenofarm.audio.tags import id3_length

_HEAD_BYTES = 256
# A writer that cannot seek back leaves a size at about one of these.
_PLACEHOLDERS = (2**31, 2**32)
_PLACEHOLDER_SPREAD = 2**25
# Writers disagree on whether the size counts headers, padding and tags.
_SLACK_BYTES = 1024
# Where WAV's successors keep a size of 64 bits. Their placeholders are larger than any file.
_WIDE_SIZES = {b"RF64": slice(20, 28), b"BW64": slice(20, 28), b"riff": slice(16, 24)}
_LARGEST_SIZE = 2**48
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
# An unfinished download can have its full size, and zeros where these formats never do.
_NEVER_BLANK = frozenset(
    {"asf", "avi", "flv", "matroska,webm", "mpeg", "mpegts", "nut", "ogg", "rm"}
)
_BLANK_BYTES = 4096
# Of other formats, FFmpeg gives the length of whatever is left.
LENGTH_IN_THE_HEADER = frozenset({"asf", "avi", "flv", "matroska,webm", "mp3"})
# When these are truncated, FFmpeg replaces the header's length with a guess from the size.
LENGTH_LOST_WITH_THE_END = frozenset({"asf", "avi"})
_XING_HAS_FRAMES_AND_BYTES = 0b11
# An Ogg page's header ends with the length of a table, which sums to the length of its body.
_PAGE_HEADER, _MAX_PAGE = 27, 2**16
# An FLV tag's header has the size of its body, and the size of both follows the tag.
_TAG_HEADER, _BODY_SIZE, _TAG_FOOTER = 11, slice(1, 4), 4
# In ASF, the sizes come this far into the object that starts with these bytes.
_FILE_PROPERTIES, _FILE_SIZE, _PACKET_SIZE = b"\xa1\xdc\xab\x8c", slice(36, 44), slice(92, 96)
# Tags may come before that object.
_ASF_HEAD_BYTES = _MAX_PACKET = 2**16


def is_blank(source: Part, format_name: str) -> bool:
    """Zeros after the size that the header promises are only padding."""
    if format_name not in _NEVER_BLANK:
        return False
    size = _BLANK_BYTES
    if format_name == "asf":
        # Its last packet is filled up with zeros.
        size = max(size, min(_asf_field(source, _PACKET_SIZE), _MAX_PACKET))
    ends = source.size, min(_promised_size(source, format_name) or source.size, source.size)
    return not any(any(source.read(max(end - size, 0), size)) for end in ends)


def is_truncated(source: Part, format_name: str) -> bool:
    if format_name == "ogg":
        return _ends_inside_a_page(_last(source, _MAX_PAGE))
    if format_name == "flv":
        return _ends_inside_a_tag(source)
    return _promised_size(source, format_name) > source.size + _SLACK_BYTES


def _last(source: Part, size: int) -> bytes:
    return source.read(max(source.size - size, 0), size)


def _ends_inside_a_tag(source: Part) -> bool:
    if not (size := int.from_bytes(_last(source, _TAG_FOOTER))):
        return False
    header = source.read(max(source.size - _TAG_FOOTER - size, 0), _TAG_HEADER)
    return int.from_bytes(header[_BODY_SIZE]) + _TAG_HEADER != size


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
        return _asf_field(source, _FILE_SIZE)
    if field := _WIDE_SIZES.get(head[:4]):
        size = int.from_bytes(head[field], "little")
        return size if size < _LARGEST_SIZE else 0
    if head.startswith((b"RIFF", b"FORM", b".snd")):
        field = slice(8, 12) if head.startswith(b".snd") else slice(4, 8)
        size = int.from_bytes(head[field], "little" if head.startswith(b"RIFF") else "big")
        if all(abs(size - placeholder) > _PLACEHOLDER_SPREAD for placeholder in _PLACEHOLDERS):
            return size
    return 0


def _asf_field(source: Part, field: slice) -> int:
    properties = source.read(0, _ASF_HEAD_BYTES).partition(_FILE_PROPERTIES)[2]
    return int.from_bytes(properties[field], "little")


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
