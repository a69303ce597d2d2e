"""Keeps a request open until its job ends, for the dialects whose clients cannot poll."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus

from fastapi import Request

from stenofarm.api.auth import get_caller, load_job
from stenofarm.api.jobs.read import TranscriptReader, export
from stenofarm.api.jobs.wait import JobWatch, abandon_on_disconnect, get_notifier, wait_for_change
from stenofarm.errors import FarmError, error_kind, is_farm_fault
from stenofarm.models.tables import Job
from stenofarm.transcript.export.subtitles.markup import VTT_HEADER
from stenofarm.transcript.types import TranscriptFormat

# Well within the minute after which proxies drop a silent connection.
KEEP_ALIVE_SECONDS = 20
# Without these, a proxy may hold the keep-alive bytes back.
UNBUFFERED_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
# Leading bytes that each format's parsers ignore. In WebVTT that is after the header.
_PADDING = {"json": b" ", "txt": b" ", "srt": b"\n", "vtt": b"\n"}

Writer = Callable[[TranscriptReader], Iterator[bytes]]


class NoTranscriptError(FarmError):
    """No transcript will come. After the status is sent, this drops the connection instead.

    Only that makes an SDK retry, and so learn the error.
    """

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(code, message)
        # A cancelled job has no status in the table.
        self.status = status or error_kind(code).status or HTTPStatus.CONFLICT


@dataclass(frozen=True)
class AwaitedJob:
    """A job that an open request waits for."""

    request: Request
    id: str

    async def padded_body(
        self, write: Writer, format: TranscriptFormat = "json"
    ) -> AsyncGenerator[bytes, None]:
        """Yield keep-alive padding until the job completes, and then what `write` makes of it."""
        sent_ahead = b""
        with self.watch() as watch:
            while not await self.has_completed(watch, KEEP_ALIVE_SECONDS):
                if format == "vtt" and not sent_ahead:
                    yield (sent_ahead := VTT_HEADER.encode())
                else:
                    yield _PADDING[format]
        async with aclosing(export(self.request, await self.load(), write)) as blocks:
            async for block in blocks:
                yield block.removeprefix(sent_ahead)
                sent_ahead = b""

    async def load(self) -> Job:
        return await load_job(self.request.app.state.farm, get_caller(self.request).tenant, self.id)

    @contextmanager
    def watch(self, follows_progress: bool = False) -> Iterator[JobWatch]:
        """Watch the job through any outage: the job outlives one, and an SDK retries twice."""
        notifier, key_id = get_notifier(self.request), get_caller(self.request).key_id
        with (
            notifier.watch(self.id, key_id, follows_progress) as watch,
            abandon_on_disconnect(self.request, watch),
        ):
            # It may have ended already.
            notifier.check_soon(self.id)
            yield watch

    async def has_completed(self, watch: JobWatch, seconds: float) -> bool:
        """Wait for a change, and return whether the job completed. Raise if it never will."""
        await wait_for_change(self.request, watch, seconds)
        job = watch.ended
        if watch.key_error:
            raise NoTranscriptError(watch.key_error.code, watch.key_error.message)
        if watch.is_deleted:
            raise NoTranscriptError("not_found", "The job was deleted.")
        if job and job.error:
            is_ours = is_farm_fault(job.error.code)
            status = HTTPStatus.INTERNAL_SERVER_ERROR if is_ours else HTTPStatus.BAD_REQUEST
            raise NoTranscriptError(job.error.code, job.error.message, status)
        if job and job.status == "cancelled":
            raise NoTranscriptError("cancelled", "The job was cancelled.")
        if job is None and watch.is_abandoned:
            message = "This API is stopping. Send the request again, and it joins the same job."
            raise NoTranscriptError("unavailable", message)
        return job is not None
