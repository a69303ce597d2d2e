"""Measures packet loss where timestamps do not show it: in bare streams such as MP3, and in AVI."""

from collections import deque
from collections.abc import Iterable, Iterator

import av
from av.audio.stream import AudioStream

from stenofarm.audio.decode.headers import TAG_SIGNATURES, id3_length
from stenofarm.audio.decode.io import FileSlice

# The first byte of every frame. FFmpeg's parsers hand over junk as the start of the next one.
_SYNC_BYTES = {"mp3": 0xFF, "aac": 0xFF, "ac3": 0x0B, "eac3": 0x0B, "loas": 0x56, "dts": 0x7F}
# These bytes of a frame's header decide its size. Their decoders accept a part of a frame.
_SIZE_FIELDS = {"mp3": slice(1, 3), "ac3": slice(4, 5), "eac3": slice(2, 4)}
_TS_PACKET_SIZES = (188, 192, 204)
_TAG_SEARCH_BYTES = 256
_WINDOW_BYTES = 2**18
# Less than this at the end of a file is padding.
_MIN_LOST_TAIL_BYTES = 2048

_AVI_CHUNK_HEADER_BYTES = 8
# A packet that FFmpeg has parsed out of a chunk may start a frame away from it.
_MIN_SHIFT_SECONDS = 0.1


class PacketLossEstimator:
    """Tracks the byte offsets of the packets that decode.

    Where a stream has no timestamps, the bytes skipped and the mean bit rate say how much was lost.
    """

    def __init__(self, source: FileSlice, format_name: str, codec: str) -> None:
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
        """The bytes of the last packet that decoded, not counting the container's overhead."""
        if self._last is None or self._last_start is None:
            return None
        return range(self._last_start, self._last_start + self._last.size)

    def update(
        self, packet: "av.Packet[AudioStream]", seconds: float, lost: float | None
    ) -> float | None:
        """Record a packet that decoded to `seconds`, and return the seconds lost just before it.

        `lost` is the decoder's own figure. The result is None if nothing was lost, and zero after a
        loss of unknown length.
        """
        if self._sync is None:
            if self._has_lost_sync(packet):
                lost = lost or 0.0
            if packet.pos is not None:
                if packet.pos != self._last_start:
                    self.latest_starts.append(packet.pos)
                self._last, self._last_start = packet, packet.pos
                self.first_byte = self.first_byte or packet.pos
            return lost
        data = bytes(packet)
        if (position := self._locate(data) if self._must_search else packet.pos) is None:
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

    def lost_tail_seconds(self) -> float:
        """Estimate the duration of the bytes after the last good packet."""
        rest = self._source.size - self._end
        if not self._packets or rest < _MIN_LOST_TAIL_BYTES or self._is_tag(self._end):
            return 0.0
        if self._is_tag(self._source.size - _TAG_SEARCH_BYTES):
            return 0.0
        return rest * self._seconds / self._bytes

    def has_trailing_bytes(self) -> bool:
        """Return whether more than padding follows the last packet that decoded."""
        last = self.last_packet
        return last is not None and self._source.size - last.stop >= _MIN_LOST_TAIL_BYTES

    def ends_mid_frame(self) -> bool:
        if not self._packets:
            return False
        return self._is_last_partial or list(self._source.read(self._end, 1)) == [self._sync]

    def _has_lost_sync(self, packet: "av.Packet[AudioStream]") -> bool:
        if self._last_start is None:
            return False
        if self._is_transport_stream and packet.pos is not None:
            return all((packet.pos - self._last_start) % size for size in _TS_PACKET_SIZES)
        return self._wrapped_sync is not None and list(bytes(packet)[:1]) != [self._wrapped_sync]

    def _locate(self, data: bytes) -> int | None:
        """Search the file for a packet's true offset. If it is not found, stop estimating."""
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
        """Return whether a metadata tag lies at `position`.

        A picture in a tag can hold what passes for frames, so the tag's end is remembered.
        """
        if position < self._tag_end:
            return True
        data = self._source.read(position, _TAG_SEARCH_BYTES)
        if (start := data.find(b"ID3")) >= 0:
            self._tag_end = position + start + id3_length(data[start:])
        return any(signature in data for signature in TAG_SIGNATURES)


def retime_from_avi_index(
    packets: Iterable["av.Packet[AudioStream] | None"], track: AudioStream
) -> Iterator["av.Packet[AudioStream] | None"]:
    """Shift an AVI track's timestamps to match its index, which still lists the lost chunks.

    AVI stores no timestamps. FFmpeg counts the chunks that it finds, so damage would leave no gap.
    """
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
                if abs(late - shift) * tick >= _MIN_SHIFT_SECONDS:
                    shift = max(late, 0)
            packet.pts = packet.dts = packet.pts + shift
        yield packet
