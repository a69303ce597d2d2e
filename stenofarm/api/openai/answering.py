"""Keeps a request open until its job ends, since OpenAI's clients cannot poll."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import iterate_in_threadpool
from starlette.types import Send

from stenofarm import schemas
from stenofarm.api.access import own_job
from stenofarm.api.dialects import openai_error, problem
from stenofarm.api.openai.bodies import body, format_of
from stenofarm.api.openai.events import Deltas, event
from stenofarm.api.openai.options import Asked
from stenofarm.api.problems import is_fault_of_the_farm
from stenofarm.api.reading import Stored
from stenofarm.api.waiting import LOOK_AGAIN_SECONDS, is_over, wait_for_end
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models.tables import Job
from stenofarm.outages import OUTAGE_TYPES, outage
from stenofarm.transcript.formats import MEDIA_TYPES

# Well within the minute after which proxies drop a silent connection.
KEEP_ALIVE_SECONDS = 20
# Of a stream's time, what may go on stitching the transcript so far.
_MAX_STITCHING_SHARE = 0.1


class _NoTranscriptError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.fields = (status, code, message)


class _Breakable(StreamingResponse):
    """Once the status is sent, only a dropped connection has the SDK ask again and learn more."""

    async def stream_response(self, send: Send) -> None:
        with suppress(_NoTranscriptError, PermanentError):
            await super().stream_response(send)


@dataclass(frozen=True)
class Answer:
    request: Request
    farm: Farm
    tenant: str
    job_id: str
    asked: Asked

    async def respond(self) -> Response:
        blocks = self._events() if self.asked.stream else self._whole()
        headers = {"x-request-id": self.job_id, "X-Content-Type-Options": "nosniff"}
        try:
            first = await anext(blocks, b"")
        except _NoTranscriptError as error:
            return problem(self.request, *error.fields, headers)

        async def all_blocks() -> AsyncIterator[bytes]:
            yield first
            try:
                async for block in blocks:
                    yield block
            except _NoTranscriptError as error:
                if not self.asked.stream:
                    raise
                yield b"".join(event(openai_error(*error.fields)))

        kind = "text/event-stream" if self.asked.stream else MEDIA_TYPES[format_of(self.asked)]
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return _Breakable(all_blocks(), headers=headers | unbuffered, media_type=kind)

    async def _whole(self) -> AsyncIterator[bytes]:
        while not ((job := await self._wait(KEEP_ALIVE_SECONDS)) and job.ended):
            # Only JSON may begin with spaces.
            if format_of(self.asked) == "json":
                yield b" "
        async for block in self._written(lambda job: body(Stored(self.farm, job), self.asked)):
            yield block

    async def _events(self) -> AsyncIterator[bytes]:
        deltas, progress, pause = Deltas(self.farm, self.asked), 0.0, 0.0
        last_sent = time.monotonic()
        while not ((job := await self._wait(max(pause, LOOK_AGAIN_SECONDS))) and job.ended):
            start = time.monotonic()
            if start - last_sent > KEEP_ALIVE_SECONDS:
                yield b": ping\n\n"
                last_sent = start
            if job and (job.progress > progress or job.duration is None):
                # The text comes later. The job may also have just ended, and lost its chunks.
                with suppress(PermanentError, *OUTAGE_TYPES):
                    async for block in self._written(deltas.settled):
                        yield block
                    progress = job.progress
            pause = min((time.monotonic() - start) / _MAX_STITCHING_SHARE, KEEP_ALIVE_SECONDS)
        async for block in self._written(lambda job: deltas.rest(Stored(self.farm, job))):
            yield block

    def _written(self, write: Callable[[Job], Iterator[bytes]]) -> AsyncIterator[bytes]:
        def blocks() -> Iterator[bytes]:
            with self.farm.database.transaction() as session:
                job = own_job(session, self.tenant, self.job_id)
            yield from write(job)

        return iterate_in_threadpool(blocks())

    async def _wait(self, seconds: float) -> schemas.Job | None:
        """Give the job, which has completed or is still under way, or nothing in an outage."""
        job = await self._look(seconds)
        if job and job.error:
            is_ours = is_fault_of_the_farm(job.error.code)
            status = HTTPStatus.INTERNAL_SERVER_ERROR if is_ours else HTTPStatus.BAD_REQUEST
            raise _NoTranscriptError(status, job.error.code, job.error.message)
        if job and job.status == "cancelled":
            raise _NoTranscriptError(HTTPStatus.CONFLICT, "cancelled", "The job was cancelled.")
        if not (job and job.ended) and await is_over(self.request):
            message = "This API is stopping. Send the request again, and it joins the same job."
            raise _NoTranscriptError(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", message)
        return job

    async def _look(self, seconds: float) -> schemas.Job | None:
        """The job outlives an outage, and an SDK has two retries at most, so we sit it out."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                left = deadline - time.monotonic()
                return await wait_for_end(self.request, self.tenant, self.job_id, left)
            except PermanentError as error:
                message = "The job was deleted."
                raise _NoTranscriptError(HTTPStatus.NOT_FOUND, error.code, message) from None
            except Exception as error:
                if not outage(error):
                    raise
            await asyncio.sleep(LOOK_AGAIN_SECONDS)
            if time.monotonic() > deadline or await is_over(self.request):
                return None
