"""/v1/jobs/{id}/transcript: a revision of a transcript, in any format."""

import re
from collections.abc import AsyncGenerator
from functools import partial
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool

from stenofarm.api.auth import (
    FarmDep,
    TenantName,
    audit_transcript_read,
    load_job,
)
from stenofarm.api.fair_queue import get_permit
from stenofarm.api.jobs.read import (
    StoredTranscript,
    TranscriptReader,
    export,
    export_partial,
    streaming_response,
)
from stenofarm.errors import FarmError
from stenofarm.models import corrections
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.export.subtitles.limits import SUBTITLE_FORMATS, CueLimits
from stenofarm.transcript.export.text import file_stem
from stenofarm.transcript.types import Transcript, TranscriptFormat

router = APIRouter(prefix="/v1/jobs")


class TranscriptQuery(CueLimits, frozen=True):
    format: TranscriptFormat = "json"
    partial: bool = False
    revision: int | None = Field(
        None, ge=0, description="By default the newest. 0 is the machine's."
    )


@router.get("/{job_id}/transcript", response_model=Transcript)
async def get_transcript(
    farm: FarmDep,
    tenant: TenantName,
    job_id: str,
    view: Annotated[TranscriptQuery, Query()],
    request: Request,
) -> Response:
    given = CueLimits.model_fields.keys() & request.query_params.keys()
    if given and view.format not in SUBTITLE_FORMATS:
        choices = " or ".join(f"format={each}" for each in SUBTITLE_FORMATS)
        message = f"{min(given)} is for subtitles, and not {view.format}. Add {choices}."
        raise FarmError("invalid_parameter", message)
    job = await load_job(farm, tenant, job_id)
    revision = job.revision if view.revision is None else view.revision
    corrections.require_revision(job, revision, "revision")
    write = partial(TranscriptReader.write, format=view.format, limits=view)
    if view.partial and not job.transcript_key:
        blocks = export_partial(request, job, write)
    elif view.format == "json" and not revision:
        blocks = _stream_stored(request, StoredTranscript(farm, job, revision))
    else:
        blocks = export(request, job, write, revision)
    name = file_stem(job.filename or job.id) + FORMATS[view.format].suffix
    return await streaming_response(blocks, view.format, {"Content-Disposition": _attachment(name)})


def _attachment(name: str) -> str:
    """Name a download (RFC 6266), also in plain ASCII for the clients that read nothing else."""
    plain = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}"
    return f'attachment; filename="{plain}"{exact}'


async def _stream_stored(request: Request, stored: StoredTranscript) -> AsyncGenerator[bytes, None]:
    """Stream the stored JSON, with a permit for each block so that downloads queue fairly."""
    blocks = await run_in_threadpool(stored.blocks)
    await audit_transcript_read(request, stored.job)
    async for block in iterate_in_threadpool(blocks):
        yield block
        await get_permit(request).acquire()
