"""Reads a job's transcript for any route, stored or partial, and streams what is made of it.

Every route gets its words from a `TranscriptReader`, so whatever must hold for all that is served
belongs there.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar

import ijson  # type: ignore[import-untyped]
from botocore.exceptions import ClientError
from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import Send

from stenofarm.api.aio import run_query
from stenofarm.api.auth import audit_transcript_read
from stenofarm.api.fair_queue import get_permit
from stenofarm.api.process_pool import get_pool
from stenofarm.errors import FarmError, data_gone
from stenofarm.farm import Farm
from stenofarm.models import chunks, jobs
from stenofarm.models.stitching import build_stitcher
from stenofarm.models.tables import Job
from stenofarm.models.transcripts import TranscriptSource
from stenofarm.models.views import job_error
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services import objects
from stenofarm.services.s3 import is_missing
from stenofarm.timebase import to_samples, to_seconds
from stenofarm.transcript.export.document import (
    in_blocks,
    json_source,
    read_segment_fields,
    write_json,
)
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.export.formats import write_format
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.stitching.stitcher import Stitcher
from stenofarm.transcript.types import Segment, TranscriptFormat

T = TypeVar("T")

# Up to these sizes, about ten minutes of speech, an export takes a tenth of a second or less.
SMALL_TRANSCRIPT_BYTES = 128 * 2**10
SMALL_PARTIAL_SAMPLES = to_samples(600)
SMALL_SCRIPT_BYTES = 16 * 2**10
SMALL_REVISIONS = 50


class ParsedTranscript:
    """One download and one parse of a transcript: its segments, and then its text and warnings.

    Asking for either of those skips the segments that are left.
    """

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._text = ""
        self._warnings: list[str] = []
        self._items = ijson.items(self._events(blocks), "segments.item")
        self.segments: Iterator[Segment] = map(Segment.model_validate, self._items)

    def text(self) -> str:
        deque(self._items, maxlen=0)
        return self._text

    def warning_messages(self) -> list[str]:
        deque(self._items, maxlen=0)
        return self._warnings

    def _events(self, blocks: Iterable[bytes]) -> Iterator[tuple[str, str, Any]]:
        for event in ijson.parse(json_source(blocks), use_float=True):
            path, _, value = event
            if path == "text":
                self._text = value
            elif path == "warnings.item.message":
                self._warnings.append(value)
            yield event


class TranscriptReader(ABC):
    """A job's transcript. Each call reads it again, so that none holds all of it."""

    job: Job
    duration: float

    @abstractmethod
    def blocks(self) -> Iterator[bytes]:
        """Stream it as JSON."""

    def segment_fields(self) -> Iterator[Fields]:
        """Stream its segments unvalidated, for a caller that skips most of them."""
        return read_segment_fields(self.blocks())

    def segments(self) -> Iterator[Segment]:
        return map(Segment.model_validate, self.segment_fields())

    def parse(self) -> ParsedTranscript:
        return ParsedTranscript(self.blocks())

    def write(
        self, format: TranscriptFormat, limits: CueLimits = DEFAULT_LIMITS
    ) -> Iterator[bytes]:
        if format == "json":
            return self.blocks()
        name = self.job.filename or self.job.id
        return write_format(self.segments(), self.duration, format, limits, name=name)


class StoredTranscript(TranscriptReader):
    """A completed job's transcript. The arguments are those of `TranscriptSource`."""

    def __init__(
        self, farm: Farm, job: Job, revision: int | None = None, content: bytes | None = None
    ) -> None:
        if job.transcript_key is None:
            raise no_transcript_error(job, "Add partial=true for what is done so far.")
        self.job, self.duration = job, to_seconds(job.length or 0)
        self._source = TranscriptSource(farm.database, farm.storage, job, revision, content)

    def blocks(self) -> Iterator[bytes]:
        return self._source.json()

    def segment_fields(self) -> Iterator[Fields]:
        return self._source.segment_fields()

    def download_if_small(self) -> bytes | None:
        start = b"".join(self._source.download(range(SMALL_TRANSCRIPT_BYTES + 1)))
        return start if len(start) <= SMALL_TRANSCRIPT_BYTES else None


class PartialTranscript(TranscriptReader):
    """What has been transcribed of a job that has not completed, stitched as it is read."""

    def __init__(self, farm: Farm, job: Job) -> None:
        if job.options.redact:
            raise no_transcript_error(job)
        with farm.database.transaction() as session:
            self._keys = chunks.result_keys(session, job.id)
            self._length = chunks.end_of_batches(session, job, len(self._keys))
            self._script = session.merge(job, load=False).script
        self.job, self.duration, self._storage = job, to_seconds(self._length), farm.storage

    def blocks(self) -> Iterator[bytes]:
        return in_blocks(write_json(self._stitcher()))

    def segment_fields(self) -> Iterator[Fields]:
        return self._stitcher().segments

    def _stitcher(self) -> Stitcher:
        results = objects.iter_results(self._storage, self._keys)
        return build_stitcher(
            self._storage, self.job, self._script, results, partial_length=self._length
        )


async def export(
    request: Request,
    job: Job,
    write: Callable[[TranscriptReader], Iterator[bytes]],
    revision: int | None = None,
) -> AsyncGenerator[bytes, None]:
    """Yield what `write` makes of a completed job. It may run in a child process."""
    content = await run_in_threadpool(
        StoredTranscript(request.app.state.farm, job).download_if_small
    )
    await audit_transcript_read(request, job)
    get_permit(request).release()
    work = partial(_write_stored, write, job, revision, content)
    is_small = content is not None and job.revision <= SMALL_REVISIONS
    async with aclosing(get_pool(request).stream(job.tenant, work, is_small)) as blocks:
        async for block in blocks:
            yield block


async def export_partial(
    request: Request, job: Job, write: Callable[[TranscriptReader], Iterator[T]]
) -> AsyncGenerator[T, None]:
    """Yield what `write` makes of a job that has not completed, as `export` does."""
    # `PartialTranscript` refuses a job that is to be redacted.
    if not job.options.redact:
        await audit_transcript_read(request, job, is_partial=True)
    script_bytes = await run_query(request.app.state.farm, jobs.script_bytes, job.id)
    is_short = job.samples_transcribed <= SMALL_PARTIAL_SAMPLES
    is_small = is_short and script_bytes <= SMALL_SCRIPT_BYTES
    work = partial(_write_partial, write, job)
    items = get_pool(request).stream(job.tenant, work, is_small)
    get_permit(request).release()
    async with aclosing(items):
        async for item in items:
            yield item


def _write_stored(
    write: Callable[[TranscriptReader], Iterator[bytes]],
    job: Job,
    revision: int | None,
    content: bytes | None,
    farm: Farm,
) -> Iterator[bytes]:
    return write(StoredTranscript(farm, job, revision, content))


def _write_partial(
    write: Callable[[TranscriptReader], Iterator[T]], job: Job, farm: Farm
) -> Iterator[T]:
    try:
        yield from write(PartialTranscript(farm, job))
    except ClientError as error:
        if not is_missing(error):
            raise
        raise data_gone() from None


class _AbortingResponse(StreamingResponse):
    """Drops the connection on a failure, so that a part is not taken for the whole."""

    def __init__(
        self, first: bytes, rest: AsyncGenerator[bytes, None], headers: Mapping[str, str]
    ) -> None:
        super().__init__(rest, headers=headers)
        self._first, self._rest = first, rest

    async def stream_response(self, send: Send) -> None:
        def body(block: bytes, more_body: bool = True) -> dict[str, object]:
            return {"type": "http.response.body", "body": block, "more_body": more_body}

        async with aclosing(self._rest):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send(body(self._first))
            with suppress(FarmError):
                async for block in self._rest:
                    await send(body(block))
                await send(body(b"", more_body=False))


async def streaming_response(
    blocks: AsyncGenerator[bytes, None],
    format: TranscriptFormat = "json",
    headers: Mapping[str, str] | None = None,
) -> StreamingResponse:
    """Return a response once its first block is ready, so that a failure can set the status."""
    usual = {"Content-Type": FORMATS[format].media_type, "X-Content-Type-Options": "nosniff"}
    return _AbortingResponse(await anext(blocks, b""), blocks, {**usual, **(headers or {})})


def no_transcript_error(job: Job, advice: str = "") -> FarmError:
    if job.options.redact:
        advice = "With redact, no text is served until all of it is redacted."
    if job.status in ACTIVE:
        message = f"The job is {job.status}. Wait with GET /v1/jobs/{job.id}?wait=60. {advice}"
        return FarmError("not_ready", message)
    cause = f"failed: {error.message}" if (error := job_error(job)) else "was cancelled."
    return FarmError("no_transcript", f"The job {cause} {advice}")
