"""A job's transcript."""

from collections.abc import AsyncGenerator, Iterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool

from stenofarm.api.access import Tenant, TheFarm
from stenofarm.api.reading import Stored, as_text, export, export_so_far, load_job, streamed
from stenofarm.api.turns import Turn, turn_of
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
async def get_transcript(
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
    job = await load_job(farm, tenant, job_id)
    if view.partial and not job.transcript_key:
        blocks = export_so_far(request, job, partial(_partial, view))
    elif view.format == "json":
        blocks = _as_stored(Stored(farm, job), turn_of(request))
    else:
        blocks = export(request, job, partial(Stored.as_text, format=view.format, limits=view))
    return await streamed(blocks, view.format)


async def _as_stored(stored: Stored, turn: Turn) -> AsyncGenerator[bytes, None]:
    """It is only copied, but many fast downloads at once would still fill the event loop."""
    async for block in iterate_in_threadpool(await run_in_threadpool(stored.blocks)):
        yield block
        await turn.take()


def _partial(view: View, stitching: Stitching) -> Iterator[bytes]:
    if view.format == "json":
        return in_blocks(write_json(stitching))
    segments = map(Segment.model_validate, stitching.segments)
    return as_text(segments, stitching.duration, view.format, view)
