"""The I/O between FFmpeg and a file whose reads may fail or block, as in an object store."""

import errno
import io
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO

_lock = threading.Lock()
_thread = threading.local()


class SharedFile:
    """A seekable file that any number of cursors share. It keeps the first I/O error.

    FFmpeg takes a failed read for damage or for the end, and reads on. So a cursor only ever
    reports the end, and nothing that FFmpeg returns may be used before `raise_if_failed` has
    passed.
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
            with _decode_lock_released():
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
        """Raise any I/O error on leaving the block, in place of the block's result or exception."""
        try:
            yield
        finally:
            self.raise_if_failed()


class FileSlice:
    """A file's bytes from `start` on, or `size` of them, as if they were a file."""

    def __init__(self, source: SharedFile, start: int = 0, size: int | None = None) -> None:
        self._source = source
        self.start, self.size = start, source.size - start if size is None else size

    def read(self, position: int, size: int) -> bytes:
        if position >= self.size:
            return b""
        return self._source.read(self.start + position, min(size, self.size - position))

    def until(self, end: int) -> "FileSlice":
        return FileSlice(self._source, self.start, end)

    def after(self, start: int) -> "FileSlice":
        return FileSlice(self._source, self.start + start, self.size - start)


class FileCursor(io.RawIOBase):
    """A file object with its own position. It has no name, so FFmpeg probes only its content."""

    def __init__(self, source: SharedFile | FileSlice) -> None:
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
        """Return the new position, or a negative errno for an impossible one, as FFmpeg expects."""
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._source.size}
        position = origins[whence] + offset
        if position < 0:
            return -errno.EINVAL
        self._position = position
        return position


class PatchedCursor(FileCursor):
    """Reads through another cursor, with the bytes at some positions replaced."""

    def __init__(self, file: FileCursor, patches: Mapping[int, bytes]) -> None:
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


@contextmanager
def decode_lock() -> Iterator[None]:
    """Let one thread decode at a time.

    PyAV releases the GIL twice for each packet. Threads that decode at once spend more time handing
    it to each other than decoding.
    """
    with _lock:
        _thread.holds_lock = True
        try:
            yield
        finally:
            _thread.holds_lock = False


@contextmanager
def _decode_lock_released() -> Iterator[None]:
    """Release the decode lock, if this thread holds it, for a read that may wait on the network.

    A long search through junk thus holds up no other thread either.
    """
    if not getattr(_thread, "holds_lock", False):
        yield
        return
    _lock.release()
    try:
        yield
    finally:
        _lock.acquire()
