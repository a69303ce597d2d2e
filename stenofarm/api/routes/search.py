"""/v1/search: find a word or a phrase in all of a tenant's transcripts."""

from typing import Annotated

from fastapi import APIRouter, Query

from stenofarm.api.auth import Caller, FarmDep, require_job
from stenofarm.errors import FarmError
from stenofarm.models import search, tables
from stenofarm.schemas.archive import MAX_QUERY_LENGTH, HitPage
from stenofarm.text.folding import search_tokens

router = APIRouter(prefix="/v1")

MAX_PAGE = 100
_CURSOR = r"^job_[0-9a-f]{30}\.[0-9]{1,8}\.[0-9]{1,8}$"


@router.get("/search")
def search_transcripts(
    farm: FarmDep,
    caller: Caller,
    q: Annotated[str, Query(max_length=MAX_QUERY_LENGTH, description="A word or a phrase.")],
    job_id: Annotated[str | None, Query(pattern=tables.ID_PATTERN)] = None,
    cursor: Annotated[str | None, Query(pattern=_CURSOR)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 20,
) -> HitPage:
    """Hits come newest job first, and by time within a job."""
    if not (phrase := search_tokens(q)):
        raise FarmError("invalid_parameter", "q: it has no letter or digit. Give a word to find.")
    start = _parse_cursor(cursor) if cursor else None
    with farm.database.transaction() as session:
        if job_id:
            require_job(session, caller.tenant, job_id)
        hits, following = search.find_hits(session, caller.tenant, phrase, limit, start, job_id)
    with farm.database.transaction() as session:
        # In one order, as each takes a lock.
        for read in sorted({hit.job_id for hit in hits}):
            caller.audit_poll(session, "transcript.read", read, "search")
        unindexed = search.count_unindexed(session, caller.tenant)
    next_cursor = ".".join(map(str, following)) if following else None
    return HitPage(hits=hits, next_cursor=next_cursor, unindexed_jobs=unindexed)


def _parse_cursor(cursor: str) -> search.Position:
    job_id, number, skipped = cursor.split(".")
    return search.Position(job_id, int(number), int(skipped))
