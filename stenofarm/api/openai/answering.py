"""Keeps a request open until its job ends, since OpenAI's clients cannot poll."""

import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from fastapi import Request, Response

from stenofarm.api.auth import key_revoked
from stenofarm.api.errors import openai_error, problem
from stenofarm.api.jobs.read import (
    TranscriptReader,
    export,
    export_partial,
    load_job,
    streaming_response,
)
from stenofarm.api.jobs.wait import Watch, abandoned_on_disconnect, endings_of, wait_for_news
from stenofarm.api.openai.bodies import body, format_of
from stenofarm.api.openai.events import Deltas, event
from stenofarm.api.openai.options import Asked
from stenofarm.errors import FarmError, is_farm_fault
from stenofarm.farm import Farm
from stenofarm.services.outages import OUTAGE_TYPES
from stenofarm.transcript.export.formats import VTT_HEADER

# Well within the minute after which proxies drop a silent connection.
KEEP_ALIVE_SECONDS = 20
# What readers of each format pass over at its start. In WebVTT that is after the header.
_PADDING = {"json": b" ", "txt": b" ", "srt": b"\n", "vtt": b"\n"}
# Of a stream's time, what may go on stitching the transcript so far.
_MAX_STITCHING_SHARE = 0.1


class _NoTranscriptError(FarmError):
    """Once the status is sent, only a dropped connection has the SDK ask again and learn more."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(code, message)
        self.fields = (status, code, message)


@dataclass(frozen=True)
class Answer:
    request: Request
    farm: Farm
    tenant: str
    job_id: str
    asked: Asked

    async def respond(self) -> Response:
        named = {"x-request-id": self.job_id}
        headers = {**named, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        if self.asked.stream:
            headers["Content-Type"] = "text/event-stream; charset=utf-8"
        blocks = self._stream() if self.asked.stream else self._whole()
        try:
            return await streaming_response(blocks, format_of(self.asked), headers)
        except _NoTranscriptError as error:
            return problem(self.request, *error.fields, named)

    async def _whole(self) -> AsyncGenerator[bytes, None]:
        format, sent_ahead = format_of(self.asked), b""
        with self._watching() as watch:
            while not await self._has_completed(watch, KEEP_ALIVE_SECONDS):
                if format == "vtt" and not sent_ahead:
                    yield (sent_ahead := VTT_HEADER.encode())
                else:
                    yield _PADDING[format]
        async with aclosing(await self._export(partial(body, asked=self.asked))) as blocks:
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
            yield b"".join(event(openai_error(*error.fields)))

    async def _events(self) -> AsyncGenerator[bytes, None]:
        deltas, stitched, stitch_at = Deltas(self.asked), 0, 0.0
        ping_at = time.monotonic() + KEEP_ALIVE_SECONDS
        with self._watching() as watch:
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
                # The text comes later. The job may also have just ended, and lost its chunks.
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
    def _watching(self) -> Iterator[Watch]:
        """A watch sits out an outage. The job outlives it, and an SDK has two retries at most."""
        endings = endings_of(self.request)
        with (
            endings.watch(self.job_id, self.request.state.key_id, self.asked.stream) as watch,
            abandoned_on_disconnect(self.request, watch),
        ):
            # It may have ended already.
            endings.look_soon(self.job_id)
            yield watch

    async def _has_completed(self, watch: Watch, seconds: float) -> bool:
        """Wait for news, and raise if no transcript will come."""
        await wait_for_news(self.request, watch, seconds)
        job = watch.ended
        if watch.is_revoked:
            raise _NoTranscriptError(HTTPStatus.UNAUTHORIZED, "unauthorized", key_revoked().message)
        if watch.is_deleted:
            raise _NoTranscriptError(HTTPStatus.NOT_FOUND, "not_found", "The job was deleted.")
        if job and job.error:
            is_ours = is_farm_fault(job.error.code)
            status = HTTPStatus.INTERNAL_SERVER_ERROR if is_ours else HTTPStatus.BAD_REQUEST
            raise _NoTranscriptError(status, job.error.code, job.error.message)
        if job and job.status == "cancelled":
            raise _NoTranscriptError(HTTPStatus.CONFLICT, "cancelled", "The job was cancelled.")
        if job is None and watch.is_abandoned:
            message = "This API is stopping. Send the request again, and it joins the same job."
            raise _NoTranscriptError(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", message)
        return job is not None
