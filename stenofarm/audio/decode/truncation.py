"""Detects from a file's bytes that it is truncated, which FFmpeg mostly does not report."""

import re

from stenofarm.audio.decode.headers import id3_length
from stenofarm.audio.decode.io import FileSlice

_HEAD_BYTES = 256
# A writer that cannot seek back leaves a size at about one of these.
_PLACEHOLDER_SIZES = (2**31, 2**32)
_PLACEHOLDER_SPREAD = 2**25
# Writers disagree on whether the size counts headers, padding and tags.
_SLACK_BYTES = 1024
# Where WAV's successors keep a size of 64 bits. Their placeholders are larger than any file.
_WIDE_SIZES = {b"RF64": slice(20, 28), b"BW64": slice(20, 28), b"riff": slice(16, 24)}
_LARGEST_SIZE = 2**48
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
# An unfinished download can have its full size, and zeros where these formats never do.
_NEVER_END_IN_ZEROS = frozenset(
    {"asf", "avi", "flv", "matroska,webm", "mpeg", "mpegts", "nut", "ogg", "rm"}
)
_ZERO_TAIL_BYTES = 4096
# Of other formats, FFmpeg gives the length of whatever is left.
DURATION_IN_HEADER = frozenset({"asf", "avi", "flv", "matroska,webm", "mp3"})
# When these are truncated, FFmpeg replaces the header's length with a guess from the size.
DURATION_LOST_IF_TRUNCATED = frozenset({"asf", "avi"})
# Their headers count the samples, so a track that ends early has lost its end.
DURATION_IS_EXACT = frozenset({"ape", "tak", "tta", "wv"})
_XING_HAS_FRAMES_AND_BYTES = 0b11
# An Ogg page's header ends with the length of a table, which sums to the length of its body.
_OGG_PAGE_HEADER, _OGG_MAX_PAGE = 27, 2**16
# An FLV tag's header has the size of its body, and the size of both follows the tag.
_FLV_TAG_HEADER, _FLV_BODY_SIZE, _FLV_TAG_FOOTER = 11, slice(1, 4), 4
# In ASF, the sizes come this far into the object that starts with these bytes.
_ASF_PROPERTIES = b"\xa1\xdc\xab\x8c"
_ASF_FILE_SIZE, _ASF_PACKET_SIZE = slice(36, 44), slice(92, 96)
# Tags may come before that object.
_ASF_HEAD_BYTES = _MAX_PACKET = 2**16
_ASF = b"\x30\x26\xb2\x75"
_RIFF_HEADER = _CAF_HEADER = 8
_CAF_CHUNK_HEADER, _MAX_CAF_CHUNKS = 12, 64
_CAF_CHUNK = re.compile(rb"[a-z]{3}[a-z ]\0\0|data")
# A transport stream's packets have 188 bytes, and 16 more if they carry error correction.
_TS_SYNC, _TS_PACKETS = b"\x47", (188, 204)
# A programme stream's pack holds packets, each of which states its length.
_PS_PACK, _PS_PACKET = b"\0\0\x01\xba", re.compile(rb"\0\0\x01[\xbb-\xff](..)", re.DOTALL)
# A cluster holds a timestamp, blocks and groups of blocks, perhaps with a checksum or padding.
_CLUSTER, _CLUSTER_ELEMENTS, _MAX_CLUSTER = b"\x1f\x43\xb6\x75", b"\xe7\xa3\xa0\xbf\xec", 2**21
_VOC_TERMINATOR = b"\0"


def is_truncated(source: FileSlice, format_name: str) -> bool:
    """Return whether the file is shorter than its header, or last Ogg page or FLV tag, says."""
    if format_name == "ogg":
        return _ends_mid_ogg_page(_tail(source, _OGG_MAX_PAGE))
    if format_name == "flv":
        return _ends_mid_flv_tag(source)
    return _size_in_header(source, format_name) > source.size + _SLACK_BYTES


def has_declared_size(source: FileSlice, format_name: str) -> bool:
    """Return whether the header states the file's true size, and so describes all of it."""
    size = _size_in_header(source, format_name)
    return size > 0 and abs(size - source.size) <= _SLACK_BYTES


def ends_mid_packet(source: FileSlice, format_name: str) -> bool:
    """Return whether a file that declares neither size nor duration ends inside a packet.

    Truncation between two packets cannot be detected.
    """
    if format_name == "mpegts":
        last = _tail(source, max(_TS_PACKETS))
        return not any(last[-size:].startswith(_TS_SYNC) for size in _TS_PACKETS)
    if format_name == "mpeg":
        return _ends_mid_ps_pack(_tail(source, _MAX_PACKET))
    if format_name == "matroska,webm" and not declared_size(source):
        return _ends_mid_matroska_cluster(_tail(source, _MAX_CLUSTER))
    return format_name == "voc" and _tail(source, 1) != _VOC_TERMINATOR


def ends_in_zeros(source: FileSlice, format_name: str) -> bool:
    """Return whether the file ends in zeros, as an unfinished, preallocated download does.

    Zeros after the size that the header declares are only padding.
    """
    if format_name not in _NEVER_END_IN_ZEROS:
        return False
    size = _ZERO_TAIL_BYTES
    if format_name == "asf":
        # Its last packet is filled up with zeros.
        size = max(size, min(_asf_field(source, _ASF_PACKET_SIZE), _MAX_PACKET))
    ends = source.size, min(declared_size(source) or source.size, source.size)
    return not any(any(source.read(max(end - size, 0), size)) for end in ends)


def declared_size(source: FileSlice) -> int:
    """Return the size of the whole file as its header declares it, or zero."""
    head = source.read(0, _HEAD_BYTES)
    if head.startswith(_MATROSKA) and _SEGMENT in head:
        field = head.partition(_SEGMENT)[2]
        size = _ebml_size(field)
        return size and len(head) - len(field) + _vint_width(field) + size
    if head.startswith(_ASF):
        return _asf_field(source, _ASF_FILE_SIZE)
    if head.startswith(b"caff"):
        return _caf_size(source)
    if wide_field := _WIDE_SIZES.get(head[:4]):
        size = int.from_bytes(head[wide_field], "little")
        # Only Wave64's counts the header too.
        return size + _RIFF_HEADER * (head[:4] != b"riff") if 0 < size < _LARGEST_SIZE else 0
    if head.startswith((b"RIFF", b"FORM", b".snd")):
        size = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
        header = _RIFF_HEADER
        if head.startswith(b".snd"):
            size, header = int.from_bytes(head[8:12]), size
        if size and all(abs(size - each) > _PLACEHOLDER_SPREAD for each in _PLACEHOLDER_SIZES):
            return header + size
    return 0


def _size_in_header(source: FileSlice, format_name: str) -> int:
    return _xing_size(source) if format_name == "mp3" else declared_size(source)


def _tail(source: FileSlice, size: int) -> bytes:
    return source.read(max(source.size - size, 0), size)


def _ends_mid_flv_tag(source: FileSlice) -> bool:
    if not (size := int.from_bytes(_tail(source, _FLV_TAG_FOOTER))):
        return False
    header = source.read(max(source.size - _FLV_TAG_FOOTER - size, 0), _FLV_TAG_HEADER)
    return int.from_bytes(header[_FLV_BODY_SIZE]) + _FLV_TAG_HEADER != size


def _ends_mid_ogg_page(last: bytes) -> bool:
    page = last[last.rfind(b"OggS\0") :]
    if len(page) <= _OGG_PAGE_HEADER:
        return True
    body = _OGG_PAGE_HEADER + page[_OGG_PAGE_HEADER - 1]
    return len(page) < body + sum(page[_OGG_PAGE_HEADER:body])


def _ends_mid_ps_pack(last: bytes) -> bool:
    end = 0
    for packet in _PS_PACKET.finditer(last, max(last.rfind(_PS_PACK), 0)):
        if packet.start() >= end:
            end = packet.end() + int.from_bytes(packet[1])
    return end > len(last)


def _ends_mid_matroska_cluster(last: bytes) -> bool:
    if (position := last.rfind(_CLUSTER)) < 0:
        return False
    position += len(_CLUSTER)
    position += _vint_width(last[position:][:1])
    # Chrome ends a whole recording with the first byte of a block that never comes.
    while position + 1 < len(last) and last[position] in _CLUSTER_ELEMENTS:
        field = last[position + 1 : position + 9]
        position += 1 + _vint_width(field) + _ebml_size(field)
    return position > len(last)


def _caf_size(source: FileSlice) -> int:
    position = _CAF_HEADER
    for _ in range(_MAX_CAF_CHUNKS):
        header = source.read(position, _CAF_CHUNK_HEADER)
        if len(header) < _CAF_CHUNK_HEADER or not _CAF_CHUNK.match(header):
            return position
        if (size := int.from_bytes(header[4:])) >= _LARGEST_SIZE:
            break
        position += _CAF_CHUNK_HEADER + size
    return 0


def _asf_field(source: FileSlice, field: slice) -> int:
    properties = source.read(0, _ASF_HEAD_BYTES).partition(_ASF_PROPERTIES)[2]
    return int.from_bytes(properties[field], "little")


def _xing_size(source: FileSlice) -> int:
    """Return the size that an MP3's Xing or Info header declares, or zero."""
    first_frame = source.read(id3_length(source.read(0, _HEAD_BYTES)), _HEAD_BYTES)
    fields = first_frame.replace(b"Info", b"Xing", 1).partition(b"Xing")[2]
    if ~int.from_bytes(fields[:4]) & _XING_HAS_FRAMES_AND_BYTES:
        return 0
    return int.from_bytes(fields[8:12])


def _vint_width(field: bytes) -> int:
    """Return the width of an EBML variable-length integer, from its leading zeros."""
    return 9 - int.from_bytes(field[:1]).bit_length()


def _ebml_size(field: bytes) -> int:
    """Return an element's size, or zero for "unknown" (all ones), which live recorders write."""
    unknown = 2 ** (7 * _vint_width(field)) - 1
    size = int.from_bytes(field[: _vint_width(field)]) & unknown
    return 0 if size == unknown else size
