"""GET /v2/transcript."""

from datetime import date, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request

from stenofarm.api.assemblyai.access import Caller, PatientRoute
from stenofarm.api.assemblyai.transcripts import audio_url_of
from stenofarm.api.auth import TheFarm
from stenofarm.models import jobs, tables
from stenofarm.models.assemblyai import Status, error_of, has_status, status_of
from stenofarm.models.tables import Job
from stenofarm.transcript.stitching.segments import Fields

router = APIRouter(prefix="/v2/transcript", tags=["AssemblyAI"], route_class=PatientRoute)

MAX_PAGE = 200
_Id = Annotated[str | None, Query(pattern=tables.ID_PATTERN)]


@router.get("")
def list_transcripts(
    request: Request,
    farm: TheFarm,
    caller: Caller,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 10,
    status: Status | None = None,
    created_on: date | None = None,
    before_id: _Id = None,
    after_id: _Id = None,
    throttled_only: Annotated[bool, Query(description="No job is ever throttled.")] = False,
) -> Fields:
    wanted = jobs.JobFilter(caller.tenant, has_status(status) if status else None, created_on)
    with farm.database.transaction() as session:
        page = [] if throttled_only else jobs.list_page(session, wanted, limit, before_id, after_id)
        has_older = page and jobs.list_page(session, wanted, 1, before=page[-1].id)
        has_newer = page and jobs.list_page(session, wanted, 1, after=page[0].id)
    url = request.url.remove_query_params(["before_id", "after_id"])
    return {
        "page_details": {
            "limit": limit,
            "result_count": len(page),
            "current_url": str(request.url),
            "prev_url": str(url.include_query_params(before_id=page[-1].id)) if has_older else None,
            "next_url": str(url.include_query_params(after_id=page[0].id)) if has_newer else None,
        },
        "transcripts": [_item(request, job) for job in page],
    }


def _item(request: Request, job: Job) -> Fields:
    return {
        "id": job.id,
        "resource_url": f"{request.base_url}v2/transcript/{job.id}",
        "status": status_of(job),
        "created": _without_zone(job.created_at),
        "completed": job.ended_at and _without_zone(job.ended_at),
        "audio_url": audio_url_of(job),
        "error": error_of(job),
    }


def _without_zone(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds")
