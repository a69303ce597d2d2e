"""The response to a request that stays open until its job ends: whole, or as server-sent events."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

from fastapi import Response

from stenofarm.api.dialects.openai import DIALECT
from stenofarm.api.dialects.openai.options import ResponseOptions
from stenofarm.api.dialects.openai.responses import (
    DeltaStream,
    sse_event,
    transcript_format,
    write_body,
)
from stenofarm.api.errors import error_response
from stenofarm.api.jobs.blocking import (
    KEEP_ALIVE_SECONDS,
    UNBUFFERED_HEADERS,
    AwaitedJob,
    NoTranscriptError,
)
from stenofarm.api.jobs.read import export, export_partial, streaming_response
from stenofarm.errors import FarmError
from stenofarm.services.outages import OUTAGE_TYPES

# The share of a stream's time that may be spent stitching partial transcripts.
_MAX_STITCHING_SHARE = 0.1


@dataclass(frozen=True)
class BlockingResponse:
    """The response to one request: keep-alive padding or deltas, and then the transcript."""

    job: AwaitedJob
    options: ResponseOptions

    async def respond(self) -> Response:
        request_id, format = {"x-request-id": self.job.id}, transcript_format(self.options)
        headers = request_id | UNBUFFERED_HEADERS
        if self.options.stream:
            headers["Content-Type"] = "text/event-stream; charset=utf-8"
            blocks = self._stream()
        else:
            blocks = self.job.padded_body(partial(write_body, options=self.options), format)
        try:
            return await streaming_response(blocks, format, headers)
        except NoTranscriptError as error:
            return error_response(self.job.request, error, request_id, error.status)

    async def _stream(self) -> AsyncGenerator[bytes, None]:
        has_begun = False
        try:
            async with aclosing(self._events()) as blocks:
                async for block in blocks:
                    has_begun = True
                    yield block
        except NoTranscriptError as error:
            if not has_begun:
                raise
            body = DIALECT.format_error(error.status, error.code, error.message).body
            yield b"".join(sse_event(body))

    async def _events(self) -> AsyncGenerator[bytes, None]:
        deltas, stitched, stitch_at = DeltaStream(self.options), 0, 0.0
        request, ping_at = self.job.request, time.monotonic() + KEEP_ALIVE_SECONDS
        with self.job.watch(follows_progress=True) as watch:
            while True:
                is_behind = watch.samples_transcribed != stitched
                wake_at = min(ping_at, stitch_at) if is_behind else ping_at
                if await self.job.has_completed(watch, wake_at - time.monotonic()):
                    break
                if (start := time.monotonic()) >= ping_at:
                    yield b": ping\n\n"
                    ping_at = start + KEEP_ALIVE_SECONDS
                if (samples := watch.samples_transcribed) == stitched or start < stitch_at:
                    continue
                # The text comes later. The job may have just ended and lost its chunks, or be
                # withholding them until they are redacted.
                with suppress(FarmError, *OUTAGE_TYPES):
                    job = await self.job.load()
                    async with aclosing(export_partial(request, job, deltas.settled)) as steps:
                        async for block, deltas in steps:  # noqa: B007
                            yield block
                    stitched = samples
                pause = (time.monotonic() - start) / _MAX_STITCHING_SHARE
                stitch_at = start + min(max(pause, 1), KEEP_ALIVE_SECONDS)
        async with aclosing(export(request, await self.job.load(), deltas.rest)) as blocks:
            async for block in blocks:
                yield block
