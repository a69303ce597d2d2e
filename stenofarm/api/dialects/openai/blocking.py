"""Keeps a request open until its job ends, since OpenAI's clients cannot poll."""

import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from fastapi import Request, Response

from stenofarm.api.auth import get_caller, load_job
from stenofarm.api.dialects.openai import DIALECT
from stenofarm.api.dialects.openai.options import ResponseOptions
from stenofarm.api.dialects.openai.responses import (
    DeltaStream,
    sse_event,
    transcript_format,
    write_body,
)
from stenofarm.api.errors import error_response
from stenofarm.api.jobs.read import TranscriptReader, export, export_partial, streaming_response
from stenofarm.api.jobs.wait import JobWatch, abandon_on_disconnect, get_notifier, wait_for_change
from stenofarm.errors import FarmError, error_kind, is_farm_fault
from stenofarm.farm import Farm
from stenofarm.services.outages import OUTAGE_TYPES
from stenofarm.transcript.export.subtitles.markup import VTT_HEADER

# Well within the minute after which proxies drop a silent connection.
KEEP_ALIVE_SECONDS = 20
# Leading bytes that each format's parsers ignore. In WebVTT that is after the header.
_PADDING = {"json": b" ", "txt": b" ", "srt": b"\n", "vtt": b"\n"}
# The share of a stream's time that may be spent stitching partial transcripts.
_MAX_STITCHING_SHARE = 0.1


class _NoTranscriptError(FarmError):
    """No transcript will come. After the status is sent, this drops the connection instead.

    Only that makes the SDK retry, and so learn the error.
    """

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(code, message)
        # A cancelled job has no status in the table.
        self.status = status or error_kind(code).status or HTTPStatus.CONFLICT


@dataclass(frozen=True)
class BlockingResponse:
    """The response to one request: keep-alive padding or deltas, and then the transcript."""

    request: Request
    farm: Farm
    tenant: str
    job_id: str
    options: ResponseOptions

    async def respond(self) -> Response:
        request_id = {"x-request-id": self.job_id}
        headers = {**request_id, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        if self.options.stream:
            headers["Content-Type"] = "text/event-stream; charset=utf-8"
        blocks = self._stream() if self.options.stream else self._padded_body()
        try:
            return await streaming_response(blocks, transcript_format(self.options), headers)
        except _NoTranscriptError as error:
            return error_response(self.request, error, request_id, error.status)

    async def _padded_body(self) -> AsyncGenerator[bytes, None]:
        format, sent_ahead = transcript_format(self.options), b""
        with self._watch_job() as watch:
            while not await self._has_completed(watch, KEEP_ALIVE_SECONDS):
                if format == "vtt" and not sent_ahead:
                    yield (sent_ahead := VTT_HEADER.encode())
                else:
                    yield _PADDING[format]
        write = partial(write_body, options=self.options)
        async with aclosing(await self._export(write)) as blocks:
            async for block in blocks:
                yield block.removeprefix(sent_ahead)
                sent_ahead = b""

    async def _stream(self) -> AsyncGenerator[bytes, None]:
        has_begun = False
        try:
            async with aclosing(self._events()) as blocks:
                async for block in blocks:
                    has_begun = True
                    yield block
        except _NoTranscriptError as error:
            if not has_begun:
                raise
            body = DIALECT.format_error(error.status, error.code, error.message).body
            yield b"".join(sse_event(body))

    async def _events(self) -> AsyncGenerator[bytes, None]:
        deltas, stitched, stitch_at = DeltaStream(self.options), 0, 0.0
        ping_at = time.monotonic() + KEEP_ALIVE_SECONDS
        with self._watch_job() as watch:
            while True:
                is_behind = watch.samples_transcribed != stitched
                wake_at = min(ping_at, stitch_at) if is_behind else ping_at
                if await self._has_completed(watch, wake_at - time.monotonic()):
                    break
                if (start := time.monotonic()) >= ping_at:
                    yield b": ping\n\n"
                    ping_at = start + KEEP_ALIVE_SECONDS
                if (samples := watch.samples_transcribed) == stitched or start < stitch_at:
                    continue
                # The text comes later. The job may have just ended and lost its chunks, or be
                # withholding them until they are redacted.
                with suppress(FarmError, *OUTAGE_TYPES):
                    job = await load_job(self.farm, self.tenant, self.job_id)
                    async with aclosing(export_partial(self.request, job, deltas.settled)) as steps:
                        async for block, deltas in steps:  # noqa: B007
                            yield block
                    stitched = samples
                pause = (time.monotonic() - start) / _MAX_STITCHING_SHARE
                stitch_at = start + min(max(pause, 1), KEEP_ALIVE_SECONDS)
        async with aclosing(await self._export(deltas.rest)) as blocks:
            async for block in blocks:
                yield block

    async def _export(
        self, write: Callable[[TranscriptReader], Iterator[bytes]]
    ) -> AsyncGenerator[bytes, None]:
        return export(self.request, await load_job(self.farm, self.tenant, self.job_id), write)

    @contextmanager
    def _watch_job(self) -> Iterator[JobWatch]:
        """Watch the job through any outage: the job outlives one, and an SDK retries twice."""
        notifier, key_id = get_notifier(self.request), get_caller(self.request).key_id
        with (
            notifier.watch(self.job_id, key_id, self.options.stream) as watch,
            abandon_on_disconnect(self.request, watch),
        ):
            # It may have ended already.
            notifier.check_soon(self.job_id)
            yield watch

    async def _has_completed(self, watch: JobWatch, seconds: float) -> bool:
        """Wait for a change, and return whether the job completed. Raise if it never will."""
        await wait_for_change(self.request, watch, seconds)
        job = watch.ended
        if watch.key_error:
            raise _NoTranscriptError(watch.key_error.code, watch.key_error.message)
        if watch.is_deleted:
            raise _NoTranscriptError("not_found", "The job was deleted.")
        if job and job.error:
            is_ours = is_farm_fault(job.error.code)
            status = HTTPStatus.INTERNAL_SERVER_ERROR if is_ours else HTTPStatus.BAD_REQUEST
            raise _NoTranscriptError(job.error.code, job.error.message, status)
        if job and job.status == "cancelled":
            raise _NoTranscriptError("cancelled", "The job was cancelled.")
        if job is None and watch.is_abandoned:
            message = "This API is stopping. Send the request again, and it joins the same job."
            raise _NoTranscriptError("unavailable", message)
        return job is not None
