"""Takes the samples out of a Deepgram stream's bytes, which are raw audio or WAV files."""

import struct
from collections.abc import Generator, Iterator
from typing import NamedTuple

from stenofarm.errors import FarmError
from stenofarm.options import LiveEncoding

ENCODINGS: dict[str, LiveEncoding] = {
    "linear16": "pcm_s16le",
    "linear32": "pcm_f32le",
    "mulaw": "pcm_mulaw",
    "alaw": "pcm_alaw",
}
_WAY_OUT = (
    f"Send raw audio with encoding ({', '.join(ENCODINGS)}) and sample_rate in the URL, or WAV of "
    "those without them. POST /v1/listen takes a recording in any format."
)

_SIGNATURE_BYTES = 4
_WAV_SIGNATURES = (b"RIFF", b"RF64")
# These are refused even if the URL says that the audio is raw.
_OTHER_CONTAINERS = {b"\x1aE\xdf\xa3": "WebM or Matroska", b"OggS": "Ogg", b"fLaC": "FLAC"}

_FILE_HEADER, _CHUNK_HEADER = struct.Struct("<4xI4s"), struct.Struct("<4sI")
# The format tag, channels, sample rate and bits of a sample.
_FORMAT = struct.Struct("<HHI6xH")
_EXTENSIBLE_TAG, _SUBFORMAT_TAG = 0xFFFE, slice(24, 26)
_WAV_ENCODINGS: dict[tuple[int, int], LiveEncoding] = {
    (1, 16): "pcm_s16le",
    (3, 32): "pcm_f32le",
    (6, 8): "pcm_alaw",
    (7, 8): "pcm_mulaw",
}
# A writer that cannot seek back states a size of zero, or one near 2 or 4 GiB.
_MIN_PLACEHOLDER_SIZE = 0x7F00_0000
# Bounds on the work for one frame, and on the memory and the wait for one chunk of a header.
_MAX_CHUNKS_IN_FRAME, _MAX_CHUNK_BYTES = 1000, 2**22


class AudioFormat(NamedTuple):
    encoding: LiveEncoding
    sample_rate: int
    channels: int

    def __str__(self) -> str:
        return f"{self.encoding} at {self.sample_rate} Hz in {self.channels} channel(s)"


class AudioReader:
    """An incremental parser. Its generators yield samples, or None when they need more bytes.

    Some recorders send each piece as a WAV file of its own, and some state only the first piece's
    size. So what follows a file is another file if it starts like one, and otherwise more samples.
    """

    def __init__(self, raw_format: AudioFormat | None) -> None:
        # Without a raw format, it is None until the first header has come.
        self.format = raw_format
        self._unread = bytearray()
        self._chunks_in_frame = 0
        self._has_bytes = False
        self._parser = self._parse()

    def feed(self, frame: bytes) -> bytes:
        """Return the samples that a frame brings. Frames may split the stream anywhere."""
        self._unread += frame
        self._chunks_in_frame, self._has_bytes = 0, True
        return b"".join(iter(lambda: next(self._parser), None))

    def close(self) -> None:
        if self._has_bytes and self.format is None:
            raise _undecodable("The stream ended within its header.")

    def _parse(self) -> Iterator[bytes | None]:
        while (signature := (yield from self._peek(_SIGNATURE_BYTES))) in _WAV_SIGNATURES:
            yield from self._wav_file()
        if name := _OTHER_CONTAINERS.get(signature):
            raise _undecodable(f"The audio is {name}, which a stream cannot be.")
        if self.format is None:
            raise _undecodable("The URL has no encoding, and the audio is not WAV.")
        yield from self._pieces(None)

    def _wav_file(self) -> Iterator[bytes | None]:
        left, form = _FILE_HEADER.unpack((yield from self._read(_FILE_HEADER.size)))
        if form != b"WAVE":
            raise _undecodable("The audio is a RIFF file, but not WAV.")
        is_sized, stated = left < _MIN_PLACEHOLDER_SIZE, None
        left -= len(form)
        while True:
            name, size = _CHUNK_HEADER.unpack((yield from self._read(_CHUNK_HEADER.size)))
            left -= _CHUNK_HEADER.size + size
            if name == b"data":
                break
            self._chunks_in_frame += 1
            if size > _MAX_CHUNK_BYTES or self._chunks_in_frame > _MAX_CHUNKS_IN_FRAME:
                raise _undecodable("The WAV header is damaged, or too large.")
            body = yield from self._read(size + size % 2)
            left -= size % 2
            if name == b"fmt ":
                stated = _wav_format(body)
        self._set_format(stated)
        yield from self._pieces(size if size < _MIN_PLACEHOLDER_SIZE else None)
        if size and is_sized and left > 0:
            # Tags and the like follow the samples.
            yield from (None for piece in self._pieces(left) if piece is None)

    def _set_format(self, stated: AudioFormat | None) -> None:
        if stated is None:
            raise _undecodable("The WAV header states no format.")
        if self.format not in (None, stated):
            raise _undecodable(f"A WAV header states {stated}, and the stream is {self.format}.")
        self.format = stated

    def _peek(self, size: int) -> Generator[None, None, bytes]:
        while len(self._unread) < size:
            yield None
        return bytes(self._unread[:size])

    def _read(self, size: int) -> Generator[None, None, bytes]:
        data = yield from self._peek(size)
        del self._unread[:size]
        return data

    def _pieces(self, size: int | None) -> Iterator[bytes | None]:
        """Yield the next `size` bytes as they come, or with None all the rest."""
        while size != 0:
            piece = bytes(self._unread[:size])
            del self._unread[:size]
            size = size and size - len(piece)
            yield piece or None


def _wav_format(chunk: bytes) -> AudioFormat | None:
    if len(chunk) < _FORMAT.size:
        return None
    tag, channels, sample_rate, bits = _FORMAT.unpack_from(chunk)
    if tag == _EXTENSIBLE_TAG:
        tag = int.from_bytes(chunk[_SUBFORMAT_TAG], "little")
    if (encoding := _WAV_ENCODINGS.get((tag, bits))) is None:
        raise _undecodable(f"A stream cannot be WAV of format {tag} with {bits}-bit samples.")
    return AudioFormat(encoding, sample_rate, channels)


def _undecodable(cause: str) -> FarmError:
    return FarmError("malformed_frame", f"{cause} {_WAY_OUT}")
