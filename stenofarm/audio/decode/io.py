"""Stands between FFmpeg and a file whose reads may fail, such as one in an object store."""

import errno
import io
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO

# MERGED FROM turns:
# Threads take turns to decode.
# PyAV lets go of the GIL twice for each packet. Threads that decode at once spend more time handin
# it to each other than decoding.

_lock = threading.Lock()
_thread = threading.local()


@contextmanager
def decoding() -> Iterator[None]:
    with _lock:
        _thread.has_turn = True
        try:
            yield
        finally:
            _thread.has_turn = False


@contextmanager
def stepping_aside() -> Iterator[None]:
    """For a read, which may wait on the network. A search through junk thus holds up no other."""
    if not getattr(_thread, "has_turn", False):
        yield
        return
    _lock.release()
    try:
        yield
    finally:
        _lock.acquire()


# MERGED FROM source:


class Source:
    """Lends a seekable file to any number of cursors, and keeps the first exception that it raises.

    FFmpeg takes a failed read for damage or for the end, and reads on. So a cursor only ever tells
    it of the end, and nothing that FFmpeg gives may be used before `raise_if_failed` has passed.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = self._position = file.seek(0, os.SEEK_END)
        self._failure: BaseException | None = None

    def read(self, position: int, size: int) -> bytes:
        # A damaged index can point anywhere, which is no fault of the file object's.
        if self._failure is not None or position >= self.size:
            return b""
        try:
            if position != self._position:
                self._file.seek(position)
            with stepping_aside():
                data = self._file.read(size)
        except BaseException as failure:
            self._failure = failure
            return b""
        self._position = position + len(data)
        return data

    def raise_if_failed(self) -> None:
        if self._failure is not None:
            raise self._failure

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Let the file's failure overrule whatever the block made of it."""
        try:
            yield
        finally:
            self.raise_if_failed()


class Part:
    """A source's bytes from `start` on, or `size` of them, as if they were a file."""

    def __init__(self, source: Source, start: int = 0, size: int | None = None) -> None:
        self._source = source
        self.start, self.size = start, source.size - start if size is None else size

    def read(self, position: int, size: int) -> bytes:
        if position >= self.size:
            return b""
        return self._source.read(self.start + position, min(size, self.size - position))

    def until(self, end: int) -> "Part":
        return Part(self._source, self.start, end)

    def after(self, start: int) -> "Part":
        return Part(self._source, self.start + start, self.size - start)


class Cursor(io.RawIOBase):
    """A read position of its own. It has no name, so FFmpeg judges by content alone."""

    def __init__(self, source: Source | Part) -> None:
        self._source = source
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._source.read(self._position, size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Refuse a position that cannot exist as FFmpeg expects: with a negative error number."""
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._source.size}
        position = origins[whence] + offset
        if position < 0:
            return -errno.EINVAL
        self._position = position
        return position


class Patched(Cursor):
    """Reads through another cursor, with other bytes laid over the file's at some positions."""

    def __init__(self, file: Cursor, patches: Mapping[int, bytes]) -> None:
        self._file, self._patches = file, patches

    def read(self, size: int = -1) -> bytes:
        position = self.tell()
        data = bytearray(self._file.read(size))
        for start, patch in self._patches.items():
            for at, byte in enumerate(patch, start - position):
                if 0 <= at < len(data):
                    data[at] = byte
        return bytes(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)
