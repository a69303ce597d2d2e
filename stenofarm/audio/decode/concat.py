"""Finds where another file starts in files that were joined end to end, as by `cat`.

FFmpeg stops at the end of the first, or takes the next for damage or for noise.
"""

import re

from stenofarm.audio.decode import headers
from stenofarm.audio.decode.damage import promised_size
from stenofarm.audio.decode.demux import own_format
from stenofarm.audio.decode.io import Cursor, Part

_FLAC, _AMR = rb"fLaC[\0\x80]\0\0\x22", rb"#!AMR(?:-WB)?\n"
# These state their size.
_SIZED = (
    rb"(?:RIFF|RF64|BW64)....(?:WAVE|AVI )",
    rb"riff\x2e\x91\xcf\x11",
    rb"FORM....AIF[FC]",
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    rb"\0\0\0.ftyp",
    rb"\x1a\x45\xdf\xa3.{1,8}\x42\x86",
    rb"caff\0\x01\0\0",
)
_SIZED_STARTS = [re.compile(each, re.DOTALL) for each in _SIZED]
_FILE_START = re.compile(
    b"|".join(
        [
            *_SIZED,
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
_RUNS_ON = ((re.compile(_FLAC), re.compile(_FLAC)), (re.compile(_AMR), _FILE_START))
_MARK_BYTES = 32
# Room for a page or a frame, and a tag with a picture.
_SEARCHED_BYTES = 2**20
# Less than this is padding or a tag.
_MIN_FILE_BYTES = 512
_FLAC_LARGEST_FRAME = slice(15, 18)
_FLAC_POLYNOMIAL = 0x18005


def first_file(part: Part) -> tuple[Part, bool]:
    """Cut `part` off where its header says it ends, if another file starts there.

    Also say if its end is thus known, so that there is no need to search for the next file.
    """
    is_mp4 = headers.is_mp4(part)
    size = headers.size(part) if is_mp4 else promised_size(part)
    if size and part.size - size >= _MIN_FILE_BYTES:
        # An odd size should be followed by a byte of padding, and is not always.
        for end in (size, size + size % 2):
            if _FILE_START.match(part.read(end, _MARK_BYTES)):
                return part.until(end), True
        if restart := _restart(part, size):
            return part.until(restart), True
        if own_format(Cursor(part.after(size))):
            return part.until(size), True
    return part, is_mp4 or 0 <= part.size - size < _MIN_FILE_BYTES


def _restart(part: Part, size: int) -> int | None:
    """Give the byte at which another file starts within the `size` that a truncated one promises.

    That is so where a download started again, or a recorder went on after a crash.
    """
    head = part.read(0, _MARK_BYTES)
    mark = next((each for each in _SIZED_STARTS if each.match(head)), None)
    # A tag may follow a whole file, and an AVI of over a gigabyte goes on in further RIFF chunks.
    if mark is None or part.read(size, _MARK_BYTES).startswith((b"ID3", b"RIFF")):
        return None
    for start in range(1, size, _SEARCHED_BYTES):
        if found := mark.search(part.read(start, min(_SEARCHED_BYTES, size - start) + _MARK_BYTES)):
            return start + found.start()
    return None


def marked_start(part: Part, start: int, end: int) -> int | None:
    """Give the first byte from `start` to `end` at which a file's signature begins."""
    found = _FILE_START.search(part.read(start, max(min(end - start, _SEARCHED_BYTES), 0)))
    return start + found.start() if found else None


def unmarked_start(part: Part, last_packet: range, format_name: str) -> int | None:
    """Give the byte from which a stream without a signature, such as MP3, follows the last packet.

    The file must have no other stream, which could pass for one.
    """
    start = last_packet.stop
    if format_name == "flac":
        # Its last packet takes in whatever follows, and is then too large for a frame.
        largest = int.from_bytes(part.read(0, _MARK_BYTES)[_FLAC_LARGEST_FRAME])
        if 0 < largest < len(last_packet):
            frame = part.read(last_packet.start, min(largest, _SEARCHED_BYTES))
            start = last_packet.start + _flac_frame_size(frame)
    if part.size - start < _MIN_FILE_BYTES:
        return None
    return None if own_format(Cursor(part.after(start))) in (None, format_name) else start


def _flac_frame_size(data: bytes) -> int:
    """A frame ends with its own CRC-16, so the CRC of a whole frame is zero (RFC 9639, 9.3)."""
    crc = 0
    for size, byte in enumerate(data, 1):
        crc ^= byte << 8
        for _ in range(8):
            crc = crc << 1 ^ (_FLAC_POLYNOMIAL if crc & 0x8000 else 0)
        if not crc:
            return size
    return len(data)


def cursor_for(part: Part) -> Cursor:
    head = part.read(0, _MARK_BYTES)
    mark = next((stop for start, stop in _RUNS_ON if start.match(head)), None)
    return _UntilMark(part, mark) if mark else Cursor(part)


class _UntilMark(Cursor):
    def __init__(self, part: Part, mark: re.Pattern[bytes]) -> None:
        super().__init__(part)
        self._mark = mark

    def read(self, size: int = -1) -> bytes:
        position = self.tell()
        data = super().read(size + _MARK_BYTES)
        found = self._mark.search(data, 0 if position else 1)
        data = data[: min(found.start(), size) if found else size]
        self.seek(position + len(data))
        return data
