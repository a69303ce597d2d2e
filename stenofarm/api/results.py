"""A job's transcript."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from stenofarm.api.access import Tenant, TheFarm, own_job
from stenofarm.api.reading import Stored, as_text, so_far, streamed
from stenofarm.errors import PermanentError
from stenofarm.transcript.document import in_blocks, write_json
from stenofarm.transcript.stitch import Stitching
from stenofarm.transcript.subtitles.limits import SUBTITLE_FORMATS, CueLimits
from stenofarm.transcript.types import Segment, Transcript, TranscriptFormat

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
    is_partial = view.partial and not job.transcript_key
    blocks = _partial(so_far(farm, job), view) if is_partial else _whole(Stored(farm, job), view)
    return streamed(blocks, view.format)


def _whole(stored: Stored, view: View) -> Iterator[bytes]:
    return stored.blocks() if view.format == "json" else stored.as_text(view.format, view)


def _partial(stitching: Stitching, view: View) -> Iterator[bytes]:
    if view.format == "json":
        return in_blocks(write_json(stitching))
    segments = map(Segment.model_validate, stitching.segments)
    return as_text(segments, stitching.duration, view.format, view)
