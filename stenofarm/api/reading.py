"""Reads a job's transcript from the store, a little at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import ijson  # type: ignore[import-untyped]
from fastapi.responses import StreamingResponse

from stenofarm import objects
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import chunks
from stenofarm.models.stitching import media_of, wording_of
from stenofarm.models.tables import Job
from stenofarm.schemas import ACTIVE
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.document import in_blocks, json_source, read_segments
from stenofarm.transcript.formats import MEDIA_TYPES, TextFormat, write_text
from stenofarm.transcript.stitch import Stitching
from stenofarm.transcript.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.types import Notice, Segment, TranscriptFormat


class Reading:
    """One download and one parse of a transcript: its segments, and then its text and warnings.

    Asking for either of those passes over the segments that are left.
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


class Stored:
    """A completed job's transcript. Each call reads it again, so that none holds all of it."""

    def __init__(self, farm: Farm, job: Job) -> None:
        if job.transcript_key is None:
            raise _absence(job)
        self.job, self.duration = job, to_seconds(job.length or 0)
        self._storage, self._key = farm.storage, job.transcript_key

    def blocks(self) -> Iterator[bytes]:
        return self._storage.read(self._key)

    def segments(self) -> Iterator[Segment]:
        return read_segments(self.blocks())

    def read(self) -> Reading:
        return Reading(self.blocks())

    def as_text(self, format: TextFormat, limits: CueLimits = DEFAULT_LIMITS) -> Iterator[bytes]:
        return as_text(self.segments(), self.duration, format, limits)


def as_text(
    segments: Iterable[Segment], duration: float, format: TextFormat, limits: CueLimits
) -> Iterator[bytes]:
    return in_blocks(map(str.encode, write_text(segments, duration, format, limits)))


def streamed(blocks: Iterator[bytes], format: TranscriptFormat = "json") -> StreamingResponse:
    # Until the first block is in hand, a failure can still set the status. A later one drops the
    # connection, so that a part is not taken for the whole.
    first = next(blocks, b"")
    return StreamingResponse(
        chain([first], blocks),
        media_type=MEDIA_TYPES[format],
        headers={"X-Content-Type-Options": "nosniff"},
    )


def so_far(farm: Farm, job: Job) -> Stitching:
    with farm.database.transaction() as session:
        keys = chunks.result_keys(session, job.id)
        reached = chunks.reach(session, job, len(keys))
        wording = wording_of(session.merge(job, load=False))
    message = f"This is the first {to_seconds(reached)} s of a job that has not completed."
    return Stitching(
        objects.read_results(farm.storage, keys),
        length=reached,
        damaged=[Span(start, min(end, reached)) for start, end in job.damaged if start < reached],
        model=job.model,
        word_timestamps=job.options["word_timestamps"],
        notices=[Notice(code="partial", message=message)],
        media=media_of(job),
        wording=wording,
        is_partial=True,
        turns=objects.read_turns(farm.storage, job.speakers_key),
    )


def _absence(job: Job) -> PermanentError:
    way_out = "Add partial=true for what is done so far."
    if job.status in ACTIVE:
        message = f"The job is {job.status}. Wait with GET /v1/jobs/{job.id}?wait=60. {way_out}"
        return PermanentError("not_ready", message)
    cause = f"failed: {job.error_message}" if job.status == "failed" else "was cancelled."
    return PermanentError("no_transcript", f"The job {cause} {way_out}")
