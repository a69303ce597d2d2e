"""AVI stores no timestamps. FFmpeg counts the chunks that it finds, so damage leaves no hole."""

from collections.abc import Iterable, Iterator

import av
from av.audio.stream import AudioStream

_CHUNK_HEADER = 8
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
            start = (packet.pos or 0) - _CHUNK_HEADER
            while number < len(entries) and entries[number].pos < start:
                number += 1
            if number < len(entries) and (entry := entries[number]).pos == start:
                unit = unit or max(round(entry.timestamp / packet.pts), 1)
                late = entry.timestamp // unit - packet.pts
                if abs(late - shift) * tick >= _LEAST_SHIFT_SECONDS:
                    shift = max(late, 0)
            packet.pts = packet.dts = packet.pts + shift
        yield packet
