"""A job's transcript."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from stenofarm import objects
from stenofarm.api.access import Tenant, TheFarm, own_job
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import chunks
from stenofarm.models.tables import Job
from stenofarm.schemas import ACTIVE
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.formats import MEDIA_TYPES, render
from stenofarm.transcript.stitch import stitch
from stenofarm.transcript.types import Notice, Transcript, TranscriptFormat

router = APIRouter(prefix="/v1/jobs")


class View(BaseModel, extra="forbid"):
    format: TranscriptFormat = "json"
    partial: bool = False


@router.get("/{job_id}/transcript", response_model=Transcript)
def get_transcript(
    farm: TheFarm,
    tenant: Tenant,
    job_id: str,
    view: Annotated[View, Query()],
) -> Response:
    with farm.database.transaction() as session:
        job = own_job(session, tenant, job_id)
    if job.transcript_key:
        transcript = Transcript.model_validate_json(farm.storage.get(job.transcript_key))
    elif view.partial:
        transcript = _so_far(farm, job)
    else:
        raise _absence(job)
    return Response(
        render(transcript, view.format),
        media_type=MEDIA_TYPES[view.format],
        headers={"X-Content-Type-Options": "nosniff"},
    )


def _so_far(farm: Farm, job: Job) -> Transcript:
    with farm.database.transaction() as session:
        keys = chunks.result_keys(session, job.id)
    results = list(objects.read_results(farm.storage, keys))
    reached = results[-1][0].end if results else 0
    transcript = stitch(
        results,
        length=reached,
        damaged=[Span(start, min(end, reached)) for start, end in job.damaged if start < reached],
        model=job.model,
        word_timestamps=job.options["word_timestamps"],
    )
    message = f"This is the first {to_seconds(reached)} s of a job that has not completed."
    transcript.warnings.append(Notice(code="partial", message=message))
    return transcript


def _absence(job: Job) -> PermanentError:
    way_out = "Add partial=true for what is done so far."
    if job.status in ACTIVE:
        message = f"The job is {job.status}. Wait with GET /v1/jobs/{job.id}?wait=60. {way_out}"
        return PermanentError("not_ready", message)
    cause = f"failed: {job.error_message}" if job.status == "failed" else "was cancelled."
    return PermanentError("no_transcript", f"The job {cause} {way_out}")
