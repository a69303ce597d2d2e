"""An object in the store as a file that can seek, so that decoding needs no disk."""

import hashlib
import io
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from stenofarm.storage import Storage

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BLOCK_BYTES = 2 * 2**20
# A demuxer may go to and fro between an index and its data.
_BLOCKS_KEPT = 3
# The demuxers of several tracks are up to a second apart, which is 50 MB of a camera's video.
_BLOCKS_KEPT_FOR_TRACKS = 32


class StoredFile(io.RawIOBase):
    def __init__(self, storage: Storage, key: str, size: int) -> None:
        self._storage, self._key, self._size = storage, key, size
        self._position = self._blocks_hashed = 0
        self._digest = hashlib.sha256()
        self._block = lru_cache(_BLOCKS_KEPT)(self._fetch)

    def share(self) -> None:
        """Keep enough that the demuxers of several tracks fetch each block once between them."""
        self._block = lru_cache(_BLOCKS_KEPT_FOR_TRACKS)(self._fetch)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._position >= self._size:
            return 0
        number, start = divmod(self._position, BLOCK_BYTES)
        target = memoryview(buffer)
        data = memoryview(self._block(number))[start : start + len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._block.cache_clear()
        super().close()

    def sha256(self, on_progress: Callable[[], None]) -> str:
        """What has been read in order is not read again."""
        while self._blocks_hashed * BLOCK_BYTES < self._size:
            self._fetch(self._blocks_hashed)
            on_progress()
        return self._digest.hexdigest()

    def _fetch(self, number: int) -> bytes:
        start = number * BLOCK_BYTES
        block = self._storage.get(self._key, range(start, min(start + BLOCK_BYTES, self._size)))
        if number == self._blocks_hashed:
            self._digest.update(block)
            self._blocks_hashed += 1
        return block
