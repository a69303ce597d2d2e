"""A job's transcript."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from stenofarm import objects
from stenofarm.api.access import Tenant, TheFarm, own_job
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import chunks
from stenofarm.models.stitching import media_of, wording_of
from stenofarm.models.tables import Job
from stenofarm.schemas import ACTIVE
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.document import in_blocks, read_segments, write_json
from stenofarm.transcript.formats import MEDIA_TYPES, TextFormat, write_text
from stenofarm.transcript.stitch import Stitching
from stenofarm.transcript.subtitles.limits import SUBTITLE_FORMATS, CueLimits
from stenofarm.transcript.types import Notice, Segment, Transcript, TranscriptFormat

router = APIRouter(prefix="/v1/jobs")


class View(CueLimits, frozen=True):
    format: TranscriptFormat = "json"
    partial: bool = False


@router.get("/{job_id}/transcript", response_model=Transcript)
def get_transcript(
    farm: TheFarm,
    tenant: Tenant,
    job_id: str,
    view: Annotated[View, Query()],
    request: Request,
) -> Response:
    given = CueLimits.model_fields.keys() & request.query_params.keys()
    if given and view.format not in SUBTITLE_FORMATS:
        message = (
            f"{min(given)} is for subtitles, and not {view.format}. Add format=srt or format=vtt."
        )
        raise PermanentError("invalid_parameter", message)
    with farm.database.transaction() as session:
        job = own_job(session, tenant, job_id)
    if job.transcript_key:
        blocks = _stored(farm, job, job.transcript_key, view)
    elif view.partial:
        blocks = _partial(_so_far(farm, job), view)
    else:
        raise _absence(job)
    # Until the first block is in hand, a failure can still set the status. A later one drops the
    # connection, so that a part is not taken for the whole.
    first = next(blocks, b"")
    return StreamingResponse(
        chain([first], blocks),
        media_type=MEDIA_TYPES[view.format],
        headers={"X-Content-Type-Options": "nosniff"},
    )


def _stored(farm: Farm, job: Job, key: str, view: View) -> Iterator[bytes]:
    blocks = farm.storage.read(key)
    if view.format == "json":
        return blocks
    return _as_text(read_segments(blocks), to_seconds(job.length or 0), view.format, view)


def _partial(stitching: Stitching, view: View) -> Iterator[bytes]:
    if view.format == "json":
        return in_blocks(write_json(stitching))
    segments = map(Segment.model_validate, stitching.segments)
    return _as_text(segments, stitching.duration, view.format, view)


def _as_text(
    segments: Iterable[Segment], duration: float, format: TextFormat, limits: CueLimits
) -> Iterator[bytes]:
    return in_blocks(map(str.encode, write_text(segments, duration, format, limits)))


def _so_far(farm: Farm, job: Job) -> Stitching:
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
    )


def _absence(job: Job) -> PermanentError:
    way_out = "Add partial=true for what is done so far."
    if job.status in ACTIVE:
        message = f"The job is {job.status}. Wait with GET /v1/jobs/{job.id}?wait=60. {way_out}"
        return PermanentError("not_ready", message)
    cause = f"failed: {job.error_message}" if job.status == "failed" else "was cancelled."
    return PermanentError("no_transcript", f"The job {cause} {way_out}")
