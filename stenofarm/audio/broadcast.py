"""A transport stream's sound may move to another stream, as it can between two programmes."""

import re
from collections.abc import Iterator

from stenofarm.audio.source import Part

# About a second of a broadcast, in which every stream of sound has a turn.
_SEARCHED_BYTES = 2**21
# The header of a packet in which a stream's next unit starts.
_UNIT_START = re.compile(rb"\x47(?=([\x40-\x5f].)(.)(.))", re.DOTALL)
_HEADER, _HAS_ADAPTATION = 4, 0x20
_AUDIO_UNIT = re.compile(rb"\0\0\x01[\xc0-\xdf]")


def next_sound(source: Part, last_packet: int) -> int | None:
    """Give the byte at which a stream of sound begins that was not there before `last_packet`."""
    start = max(last_packet - _SEARCHED_BYTES, 0)
    data = source.read(start, last_packet - start + _SEARCHED_BYTES)
    known = set()
    for offset, stream in _audio_units(data):
        # Some recorders put a header of their own before each packet.
        if start + offset <= last_packet + _HEADER:
            known.add(stream)
        elif stream not in known:
            return start + offset
    return None


def _audio_units(data: bytes) -> Iterator[tuple[int, bytes]]:
    for found in _UNIT_START.finditer(data):
        stream, flags, length = found.groups()
        skipped = 1 + length[0] if flags[0] & _HAS_ADAPTATION else 0
        if _AUDIO_UNIT.match(data, found.start() + _HEADER + skipped):
            yield found.start(), stream
