"""Tells from a file's bytes that its end is missing, which FFmpeg mostly passes over."""

import re
from collections import deque

import av
from av.audio.stream import AudioStream

from stenofarm.audio.decode import headers
from stenofarm.audio.decode.headers import id3_length
from stenofarm.audio.decode.io import Part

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
# Their headers count the samples, so a track that ends early has lost its end.
LENGTH_IS_EXACT = frozenset({"ape", "tak", "tta", "wv"})
_XING_HAS_FRAMES_AND_BYTES = 0b11
# An Ogg page's header ends with the length of a table, which sums to the length of its body.
_PAGE_HEADER, _MAX_PAGE = 27, 2**16
# An FLV tag's header has the size of its body, and the size of both follows the tag.
_TAG_HEADER, _BODY_SIZE, _TAG_FOOTER = 11, slice(1, 4), 4
# In ASF, the sizes come this far into the object that starts with these bytes.
_FILE_PROPERTIES, _FILE_SIZE, _PACKET_SIZE = b"\xa1\xdc\xab\x8c", slice(36, 44), slice(92, 96)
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


def is_blank(source: Part, format_name: str) -> bool:
    """Zeros after the size that the header promises are only padding."""
    if format_name not in _NEVER_BLANK:
        return False
    size = _BLANK_BYTES
    if format_name == "asf":
        # Its last packet is filled up with zeros.
        size = max(size, min(_asf_field(source, _PACKET_SIZE), _MAX_PACKET))
    ends = source.size, min(promised_size(source) or source.size, source.size)
    return not any(any(source.read(max(end - size, 0), size)) for end in ends)


def is_truncated(source: Part, format_name: str) -> bool:
    if format_name == "ogg":
        return _ends_inside_a_page(_last(source, _MAX_PAGE))
    if format_name == "flv":
        return _ends_inside_a_tag(source)
    size = _xing_size(source) if format_name == "mp3" else promised_size(source)
    return size > source.size + _SLACK_BYTES


def ends_inside_a_packet(source: Part, format_name: str) -> bool:
    """For formats that state neither a size nor a length. A cut between two packets is unseen."""
    if format_name == "mpegts":
        last = _last(source, max(_TS_PACKETS))
        return not any(last[-size:].startswith(_TS_SYNC) for size in _TS_PACKETS)
    if format_name == "mpeg":
        return _ends_inside_a_pack(_last(source, _MAX_PACKET))
    if format_name == "matroska,webm" and not promised_size(source):
        return _ends_inside_a_cluster(_last(source, _MAX_CLUSTER))
    return format_name == "voc" and _last(source, 1) != _VOC_TERMINATOR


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


def _ends_inside_a_pack(last: bytes) -> bool:
    end = 0
    for packet in _PS_PACKET.finditer(last, max(last.rfind(_PS_PACK), 0)):
        if packet.start() >= end:
            end = packet.end() + int.from_bytes(packet[1])
    return end > len(last)


def _ends_inside_a_cluster(last: bytes) -> bool:
    if (position := last.rfind(_CLUSTER)) < 0:
        return False
    position += len(_CLUSTER)
    position += _width(last[position:][:1])
    # Chrome ends a whole recording with the first byte of a block that never comes.
    while position + 1 < len(last) and last[position] in _CLUSTER_ELEMENTS:
        field = last[position + 1 : position + 9]
        position += 1 + _width(field) + _element_size(field)
    return position > len(last)


def promised_size(source: Part) -> int:
    """Give the size of the whole file as its header states it, or zero."""
    head = source.read(0, _HEAD_BYTES)
    if head.startswith(_MATROSKA) and _SEGMENT in head:
        field = head.partition(_SEGMENT)[2]
        size = _element_size(field)
        return size and len(head) - len(field) + _width(field) + size
    if head.startswith(_ASF):
        return _asf_field(source, _FILE_SIZE)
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
        if size and all(abs(size - each) > _PLACEHOLDER_SPREAD for each in _PLACEHOLDERS):
            return header + size
    return 0


def _caf_size(source: Part) -> int:
    position = _CAF_HEADER
    for _ in range(_MAX_CAF_CHUNKS):
        header = source.read(position, _CAF_CHUNK_HEADER)
        if len(header) < _CAF_CHUNK_HEADER or not _CAF_CHUNK.match(header):
            return position
        if (size := int.from_bytes(header[4:])) >= _LARGEST_SIZE:
            break
        position += _CAF_CHUNK_HEADER + size
    return 0


def _asf_field(source: Part, field: slice) -> int:
    properties = source.read(0, _ASF_HEAD_BYTES).partition(_FILE_PROPERTIES)[2]
    return int.from_bytes(properties[field], "little")


def _xing_size(source: Part) -> int:
    first_frame = source.read(id3_length(source.read(0, _HEAD_BYTES)), _HEAD_BYTES)
    fields = first_frame.replace(b"Info", b"Xing", 1).partition(b"Xing")[2]
    if ~int.from_bytes(fields[:4]) & _XING_HAS_FRAMES_AND_BYTES:
        return 0
    return int.from_bytes(fields[8:12])


def _width(field: bytes) -> int:
    """The leading zeros of a number in Matroska give its bytes."""
    return 9 - int.from_bytes(field[:1]).bit_length()


def _element_size(field: bytes) -> int:
    """All ones, as live recorders write, is unknown, and gives zero."""
    unknown = 2 ** (7 * _width(field)) - 1
    size = int.from_bytes(field[: _width(field)]) & unknown
    return 0 if size == unknown else size


# MERGED FROM trail:
# Follows the bytes that decode. Where a stream has no timestamps, they say how much was lost.

# The first byte of every frame. FFmpeg's parsers hand over junk as the start of the next one.
_SYNC_BYTES = {"mp3": 0xFF, "aac": 0xFF, "ac3": 0x0B, "eac3": 0x0B, "loas": 0x56, "dts": 0x7F}
# These bytes of a frame's header decide its size. Their decoders accept a part of a frame.
_SIZE_FIELDS = {"mp3": slice(1, 3), "ac3": slice(4, 5), "eac3": slice(2, 4)}
_TS_PACKET_SIZES = (188, 192, 204)
_TAG_SEARCH_BYTES = 256
_WINDOW_BYTES = 2**18
# Less than this at the end of a file is padding.
_MIN_LOST_END_BYTES = 2048


class ByteTrail:
    def __init__(self, source: Part, format_name: str, codec: str) -> None:
        self._source = source
        # WAV has no timestamps either, and does not say exactly where its frames are.
        self._wrapped_sync = _SYNC_BYTES.get(codec) if format_name == "wav" else None
        self._is_transport_stream = format_name == "mpegts"
        self._sync = _SYNC_BYTES.get(format_name)
        # This demuxer skips junk by itself, and numbers the bytes as if there had been none.
        self._must_search = format_name == "aac"
        self._window, self._window_start = b"", 0
        self._bytes = self._packets = self._end = self._tag_end = 0
        self._seconds = 0.0
        self._last: av.Packet[AudioStream] | None = None
        self._last_start: int | None = None
        # In a container, where the latest packets begin. Those of an Ogg page share its start.
        self.latest_starts: deque[int] = deque(maxlen=3)
        # In a container, where the first packet that decoded begins.
        self.first_byte = 0
        self._size_field = _SIZE_FIELDS.get(format_name)
        self._frame_sizes: dict[bytes, int] = {}
        self._is_last_partial = False

    @property
    def last_packet(self) -> range | None:
        """The bytes of the last packet that decoded. A container's own come on top."""
        if self._last is None or self._last_start is None:
            return None
        return range(self._last_start, self._last_start + self._last.size)

    def follow(
        self, packet: "av.Packet[AudioStream]", seconds: float, lost: float | None
    ) -> float | None:
        """Take a packet that gave `seconds`, and correct the figure for those `lost` before it.

        That is None if the packet follows straight on, and zero after a break of unknown length.
        """
        if self._sync is None:
            if self._is_out_of_step(packet):
                lost = lost or 0.0
            if packet.pos is not None:
                if packet.pos != self._last_start:
                    self.latest_starts.append(packet.pos)
                self._last, self._last_start = packet, packet.pos
                self.first_byte = self.first_byte or packet.pos
            return lost
        data = bytes(packet)
        if (position := self._found(data) if self._must_search else packet.pos) is None:
            return lost
        last_end, self._end = self._end, position + len(data)
        if (position == last_end or not self._packets) and data and data[0] == self._sync:
            self._bytes += len(data)
            self._seconds += seconds
            self._packets += 1
            self._last, self._last_start = packet, position
            if field := self._size_field:
                whole = self._frame_sizes.setdefault(data[field], len(data))
                self._is_last_partial = len(data) < whole
            return None
        if not self._packets or self._is_tag(last_end):
            return None
        frames = round((self._end - last_end) * self._packets / self._bytes) - 1
        return frames * self._seconds / self._packets if frames > 0 else 0.0

    def lost_end(self) -> float:
        """Give the seconds that the bytes after the last good packet would have held."""
        rest = self._source.size - self._end
        if not self._packets or rest < _MIN_LOST_END_BYTES or self._is_tag(self._end):
            return 0.0
        if self._is_tag(self._source.size - _TAG_SEARCH_BYTES):
            return 0.0
        return rest * self._seconds / self._bytes

    def has_bytes_left(self) -> bool:
        """Say if more than padding follows the last packet that decoded."""
        last = self.last_packet
        return last is not None and self._source.size - last.stop >= _MIN_LOST_END_BYTES

    def ends_inside_a_frame(self) -> bool:
        if not self._packets:
            return False
        return self._is_last_partial or list(self._source.read(self._end, 1)) == [self._sync]

    def _is_out_of_step(self, packet: "av.Packet[AudioStream]") -> bool:
        if self._last_start is None:
            return False
        if self._is_transport_stream and packet.pos is not None:
            return all((packet.pos - self._last_start) % size for size in _TS_PACKET_SIZES)
        return self._wrapped_sync is not None and list(bytes(packet)[:1]) != [self._wrapped_sync]

    def _found(self, data: bytes) -> int | None:
        start = self._end
        while (at := self._window.find(data, start - self._window_start)) < 0:
            window_end = self._window_start + len(self._window)
            self._window_start = start = max(start, window_end - len(data))
            self._window = self._source.read(start, _WINDOW_BYTES)
            if start + len(self._window) <= window_end:
                self._must_search, self._sync, self._packets = False, None, 0
                return None
        return self._window_start + at

    def _is_tag(self, position: int) -> bool:
        """A picture in a tag can hold what passes for frames, so its end is remembered."""
        if position < self._tag_end:
            return True
        data = self._source.read(position, _TAG_SEARCH_BYTES)
        if (start := data.find(b"ID3")) >= 0:
            self._tag_end = position + start + headers.id3_length(data[start:])
        return any(mark in data for mark in headers.MARKS)
