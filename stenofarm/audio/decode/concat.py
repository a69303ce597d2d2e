"""Concatenated files: finds where the next one starts, in files that were joined as by `cat`.

FFmpeg stops at the end of the first, or takes the next for damage or for noise.
"""

import re
from collections.abc import Iterator

from stenofarm.audio.decode import headers
from stenofarm.audio.decode.demux import detect_format
from stenofarm.audio.decode.io import FileCursor, FileSlice
from stenofarm.audio.decode.truncation import declared_size

_FLAC, _AMR = rb"fLaC[\0\x80]\0\0\x22", rb"#!AMR(?:-WB)?\n"
# The signatures of the formats whose header declares the file's size.
_SIZED_FORMATS = (
    rb"(?:RIFF|RF64|BW64)....(?:WAVE|AVI )",
    rb"riff\x2e\x91\xcf\x11",
    rb"FORM....AIF[FC]",
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    rb"\0\0\0.ftyp",
    rb"\x1a\x45\xdf\xa3.{1,8}\x42\x86",
    rb"caff\0\x01\0\0",
)
_SIZED_SIGNATURES = [re.compile(each, re.DOTALL) for each in _SIZED_FORMATS]
_ANY_SIGNATURE = re.compile(
    b"|".join(
        [
            *_SIZED_FORMATS,
            _FLAC,
            _AMR,
            rb"OggS\0\x02",
            rb"FLV\x01.\0\0\0\x09",
            rb"TTA1[\x01\x02]\0",
            rb"wvpk.{12}\0\0\0\0",
            rb"Creative Voice File",
        ]
    ),
    re.DOTALL,
)
# FFmpeg would read on from one of these into the next, and repeat, lose or garble its frames.
# Each comes with the signatures to stop at. AMR is so small that a search for all costs little.
_OVERRUN_FORMATS = ((re.compile(_FLAC), re.compile(_FLAC)), (re.compile(_AMR), _ANY_SIGNATURE))
_SIGNATURE_BYTES = 32
# Room for a page or a frame, and a tag with a picture.
_SEARCHED_BYTES = 2**20
# Less than this is padding or a tag.
_MIN_FILE_BYTES = 512
_FLAC_MAX_FRAME_SIZE = slice(15, 18)
_FLAC_POLYNOMIAL = 0x18005

# About a second of a broadcast, in which every audio stream has a packet.
_TS_SEARCH_BYTES = 2**21
# The header of an MPEG-TS packet in which a PES packet starts.
_TS_UNIT_START = re.compile(rb"\x47(?=([\x40-\x5f].)(.)(.))", re.DOTALL)
_TS_HEADER, _TS_HAS_ADAPTATION = 4, 0x20
_AUDIO_PES_START = re.compile(rb"\0\0\x01[\xc0-\xdf]")


def first_file(source: FileSlice) -> tuple[FileSlice, bool]:
    """Return `source` up to its declared end, if another file starts there, or else all of it.

    Also return whether its end is thus known, so that there is no need to search for the next file.
    """
    is_mp4 = headers.is_mp4(source)
    size = headers.mp4_size(source) if is_mp4 else declared_size(source)
    if size and source.size - size >= _MIN_FILE_BYTES:
        # An odd size should be followed by a byte of padding, and is not always.
        for end in (size, size + size % 2):
            if _ANY_SIGNATURE.match(source.read(end, _SIGNATURE_BYTES)):
                return source.until(end), True
        if restart := _find_restart(source, size):
            return source.until(restart), True
        if detect_format(FileCursor(source.after(size))):
            return source.until(size), True
    return source, is_mp4 or 0 <= source.size - size < _MIN_FILE_BYTES


def open_cursor(source: FileSlice) -> FileCursor:
    """Return a cursor that stops at the next file, if FFmpeg would otherwise overrun into it."""
    head = source.read(0, _SIGNATURE_BYTES)
    signature = next((stop for start, stop in _OVERRUN_FORMATS if start.match(head)), None)
    return _UntilSignatureCursor(source, signature) if signature else FileCursor(source)


def find_signature(source: FileSlice, start: int, end: int) -> int | None:
    """Return the first offset from `start` to `end` at which a file's signature begins."""
    found = _ANY_SIGNATURE.search(source.read(start, max(min(end - start, _SEARCHED_BYTES), 0)))
    return start + found.start() if found else None


def find_bare_stream(source: FileSlice, last_packet: range, format_name: str) -> int | None:
    """Return the offset of a stream without a signature, such as MP3, after the last packet.

    The file must have no other stream, which could pass for one.
    """
    start = last_packet.stop
    if format_name == "flac":
        # Its last packet takes in whatever follows, and is then too large for a frame.
        largest = int.from_bytes(source.read(0, _SIGNATURE_BYTES)[_FLAC_MAX_FRAME_SIZE])
        if 0 < largest < len(last_packet):
            frame = source.read(last_packet.start, min(largest, _SEARCHED_BYTES))
            start = last_packet.start + _flac_frame_size(frame)
    if source.size - start < _MIN_FILE_BYTES:
        return None
    return None if detect_format(FileCursor(source.after(start))) in (None, format_name) else start


def find_next_ts_stream(source: FileSlice, last_packet: int) -> int | None:
    """Return the offset of an MPEG-TS audio stream that first appears after `last_packet`.

    A broadcast's audio may move to another stream, as it can between two programmes.
    """
    start = max(last_packet - _TS_SEARCH_BYTES, 0)
    data = source.read(start, last_packet - start + _TS_SEARCH_BYTES)
    known = set()
    for offset, pid in _audio_pes_starts(data):
        # Some recorders put a header of their own before each packet.
        if start + offset <= last_packet + _TS_HEADER:
            known.add(pid)
        elif pid not in known:
            return start + offset
    return None


def _find_restart(source: FileSlice, size: int) -> int | None:
    """Return the offset of another file within the `size` that a truncated one declares.

    That happens where a download started again, or a recorder went on after a crash.
    """
    head = source.read(0, _SIGNATURE_BYTES)
    signature = next((each for each in _SIZED_SIGNATURES if each.match(head)), None)
    # A tag may follow a whole file, and an AVI of over a gigabyte goes on in further RIFF chunks.
    if signature is None or source.read(size, _SIGNATURE_BYTES).startswith((b"ID3", b"RIFF")):
        return None
    for start in range(1, size, _SEARCHED_BYTES):
        if found := signature.search(
            source.read(start, min(_SEARCHED_BYTES, size - start) + _SIGNATURE_BYTES)
        ):
            return start + found.start()
    return None


def _flac_frame_size(data: bytes) -> int:
    """Return the size of the FLAC frame that `data` starts with.

    A frame ends with its own CRC-16, so the CRC of a whole frame is zero (RFC 9639, 9.3).
    """
    crc = 0
    for size, byte in enumerate(data, 1):
        crc ^= byte << 8
        for _ in range(8):
            crc = crc << 1 ^ (_FLAC_POLYNOMIAL if crc & 0x8000 else 0)
        if not crc:
            return size
    return len(data)


class _UntilSignatureCursor(FileCursor):
    def __init__(self, source: FileSlice, signature: re.Pattern[bytes]) -> None:
        super().__init__(source)
        self._signature = signature

    def read(self, size: int = -1) -> bytes:
        position = self.tell()
        data = super().read(size + _SIGNATURE_BYTES)
        found = self._signature.search(data, 0 if position else 1)
        data = data[: min(found.start(), size) if found else size]
        self.seek(position + len(data))
        return data


def _audio_pes_starts(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and PID of each transport packet that starts an MPEG audio PES packet."""
    for found in _TS_UNIT_START.finditer(data):
        pid, flags, length = found.groups()
        skipped = 1 + length[0] if flags[0] & _TS_HAS_ADAPTATION else 0
        if _AUDIO_PES_START.match(data, found.start() + _TS_HEADER + skipped):
            yield found.start(), pid
