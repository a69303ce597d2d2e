"""Uvicorn's HTTP protocol, with limits on the size of a request's head and on the time it takes.

Uvicorn has neither, and the application only hears of a request once its head is whole.
`bodies` times a body while the application reads it.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stenofarm.api.limits import PROGRESS_BYTES

# Room for a live stream's context and hotwords, percent-encoded.
MAX_HEAD_BYTES = 64 * 2**10
MAX_QUERY_PARAMETERS = 1000
MAX_PIPELINED = 100
_TOO_LONG = f"The URL and the headers are over {MAX_HEAD_BYTES} bytes."


class Connection(HttpToolsProtocol):
    def __init__(self, *arguments: Any, idle_seconds: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._idle_seconds = idle_seconds
        self._deadline: asyncio.TimerHandle | None = None
        self._fault: str | None = None
        # Since the parser last gave a head or some of a body, and since the deadline was set.
        self._unparsed_bytes = self._dropped_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._deadline is None and self.cycle and self.cycle.response_complete:
            self._set_deadline()
        self._unparsed_bytes += len(data)
        super().data_received(data)
        if self._unparsed_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(_TOO_LONG)

    def on_headers_complete(self) -> None:
        self._clear_deadline()
        self._unparsed_bytes = 0
        size = len(self.url) + sum(len(b"%b: %b\r\n" % header) for header in self.headers)
        if size > MAX_HEAD_BYTES:
            self._fault = _TOO_LONG
        elif self.url.count(b"&") >= MAX_QUERY_PARAMETERS:
            self._fault = f"The URL has over {MAX_QUERY_PARAMETERS} query parameters."
        elif len(self.pipeline) >= MAX_PIPELINED:
            self._fault = f"Over {MAX_PIPELINED} requests are pipelined."
        if self._fault:
            # It stops the parser, and Uvicorn then answers 400.
            raise ValueError(self._fault)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Most clients read a refusal only once they have sent the whole body, so let them."""
        self._unparsed_bytes = 0
        if self._deadline:
            self._dropped_bytes += len(body)
            if self._dropped_bytes >= PROGRESS_BYTES:
                self._set_deadline()
        super().on_body(body)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and self.cycle.more_body:
            self._set_deadline()

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(self._fault or msg)

    def _set_deadline(self) -> None:
        self._clear_deadline()
        self._dropped_bytes = 0
        self._deadline = self.loop.call_later(self._idle_seconds, self.transport.close)

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None
