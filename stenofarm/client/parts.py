"""Puts the parts of a file into the object store, a few at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import httpx2

from stenofarm.client.connection import TIMEOUT_SECONDS, http_client
from stenofarm.schemas.responses import UploadPart

# Each costs the store about 8 MB of memory. Two keep the line busy while one is acknowledged.
PARTS_AT_ONCE = 2
BLOCK_BYTES = 256 * 2**10
CONNECT_SECONDS = 10
REPORT_SECONDS = 0.1


class _CutShortError(Exception):
    pass


class Round:
    """One try at each part. After a failure no more are begun, as their URLs may have expired."""

    def __init__(self, path: Path, parts: Sequence[UploadPart]) -> None:
        self._path = path
        self._waiting = deque(parts)
        self._sent = dict.fromkeys((part.number for part in parts), 0)
        self._abandoned = False
        self._fault: Exception | None = None

    def send(self, report: Callable[[int], None]) -> str | None:
        """Give what went wrong, if anything. `report` gets the bytes sent, on this thread."""
        timeout = httpx2.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS)
        with http_client(timeout=timeout) as store:
            # Daemons, so that Ctrl-C does not wait for a store that hangs.
            senders = [
                threading.Thread(target=self._work, args=[store], daemon=True)
                for _ in range(PARTS_AT_ONCE)
            ]
            try:
                for sender in senders:
                    sender.start()
                for sender in senders:
                    while sender.is_alive():
                        sender.join(REPORT_SECONDS)
                        report(sum(self._sent.values()))
            finally:
                self._abandoned = True
        if isinstance(self._fault, httpx2.HTTPStatusError):
            # Its own message holds the signed URL.
            return f"it answered {self._fault.response.status_code}"
        if isinstance(self._fault, httpx2.HTTPError | _CutShortError | None):
            return str(self._fault) if self._fault else None
        raise self._fault

    def _work(self, store: httpx2.Client) -> None:
        try:
            with suppress(IndexError):
                while not (self._fault or self._abandoned):
                    part = self._waiting.popleft()
                    length = {"Content-Length": str(part.size)}
                    store.put(part.url, content=self._read(part), headers=length).raise_for_status()
        except Exception as error:
            self._fault = self._fault or error

    def _read(self, part: UploadPart) -> Iterator[bytes]:
        with self._path.open("rb", buffering=0) as file:
            file.seek(part.offset)
            while left := part.size - self._sent[part.number]:
                block = file.read(min(left, BLOCK_BYTES))
                if self._abandoned or not block:
                    raise _CutShortError("the part was cut short")
                yield block
                self._sent[part.number] += len(block)
