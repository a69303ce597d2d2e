"""/v1/jobs/{id}/revisions: correct a transcript's words and speakers, and list the corrections."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import ValidationError

from stenofarm.api.aio import run_query
from stenofarm.api.auth import Caller, FarmDep, require_job, requires_scope
from stenofarm.api.fair_queue import get_permit
from stenofarm.api.jobs.read import no_transcript_error
from stenofarm.api.jobs.receive import openapi_body, read_json
from stenofarm.api.process_pool import get_pool
from stenofarm.errors import FarmError, describe_validation_errors
from stenofarm.farm import Farm
from stenofarm.models import audit, corrections, revisions, search
from stenofarm.models.database import Session
from stenofarm.models.tables import Job
from stenofarm.schemas.archive import Revision, RevisionPage, RevisionRequest
from stenofarm.schemas.responses import ACTIVE
from stenofarm.timebase import to_samples

router = APIRouter(prefix="/v1/jobs")

MAX_PAGE = 1000
# For a transcript from before the search index, which is then indexed first.
INDEX_WAIT_SECONDS = 20
INDEX_POLL_SECONDS = 0.2
# A request within these takes some milliseconds, and needs no child process.
SMALL_EDITS = 10
SMALL_CHARACTERS = 1000
SMALL_RESTORE_BYTES = 64 * 2**10
SMALL_REPLACEMENT_SAMPLES = to_samples(3600)

_EXAMPLE = {"base": 0, "edits": [{"start": 0.3, "end": 0.5, "text": "This"}]}
_HOW_TO_SEND = (
    'Send JSON such as {"base": 0, "edits": [{"start": 1.2, "end": 1.6, "text": "Ada"}]}.'
)


def _documented_body() -> dict[str, Any]:
    schema = RevisionRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    # The response brings these into the document.
    del schema["$defs"]
    return openapi_body({"application/json": {"schema": schema, "example": _EXAMPLE}})


@router.post("/{job_id}/revisions", status_code=201, openapi_extra=_documented_body())
@requires_scope("submit")
async def add_revision(request: Request, farm: FarmDep, caller: Caller, job_id: str) -> Revision:
    """Correct the transcript. Exports and search follow at once."""
    body = await read_json(request, caller, _parse_body, _HOW_TO_SEND)
    get_permit(request).release()
    deadline = time.monotonic() + INDEX_WAIT_SECONDS
    while not search.is_indexed(job := await run_query(farm, _find, caller.tenant, job_id, body)):
        if time.monotonic() > deadline:
            message = "The transcript is still waiting to be indexed. Try again shortly."
            raise FarmError("not_ready", message)
        await asyncio.sleep(INDEX_POLL_SECONDS)
    work = partial(_correct, job, caller.actor, body)
    is_small = await run_query(farm, _is_small, job, body)
    results = get_pool(request).stream(caller.tenant, work, is_small)
    (revision,) = [each async for each in results]
    return revision


@router.get("/{job_id}/revisions")
def list_revisions(
    farm: FarmDep,
    caller: Caller,
    job_id: str,
    cursor: Annotated[str, Query(pattern="^[0-9]{1,10}$")] = "0",
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
) -> RevisionPage:
    """The corrections, oldest first. A `cursor` of N starts after revision N."""
    with farm.database.transaction() as session:
        job = require_job(session, caller.tenant, job_id)
        if found := revisions.list_page(session, job.id, int(cursor), limit):
            caller.audit_poll(session, "transcript.read", job.id, "revisions")
    has_more = found and found[-1].revision < job.revision
    return RevisionPage(revisions=found, next_cursor=str(found[-1].revision) if has_more else None)


def _parse_body(fields: dict[str, Any]) -> RevisionRequest:
    try:
        return RevisionRequest.model_validate({k: v for k, v in fields.items() if v is not None})
    except ValidationError as error:
        errors = [{**each, "loc": each["loc"] or ["body"]} for each in error.errors()]
        is_unknown = errors[0]["type"] == "extra_forbidden"
        code = "unknown_option" if is_unknown else "invalid_option"
        raise FarmError(code, f"{describe_validation_errors(errors)} {_HOW_TO_SEND}") from None


def _find(session: Session, tenant: str, job_id: str, body: RevisionRequest) -> Job:
    """Return a job whose transcript the request may correct, and have it indexed if it is not."""
    job = require_job(session, tenant, job_id, lock=True)
    if job.transcript_key is None or job.status in ACTIVE:
        raise no_transcript_error(job)
    corrections.require_base(job, body.base)
    search.enqueue_indexing(session, [job])
    return job


def _is_small(session: Session, job: Job, body: RevisionRequest) -> bool:
    if body.restore is not None:
        return revisions.stored_bytes(session, job.id) <= SMALL_RESTORE_BYTES
    if body.replacements and (job.length or 0) > SMALL_REPLACEMENT_SAMPLES:
        return False
    characters = sum(len(edit.text or "") for edit in body.edits)
    return max(len(body.edits), len(body.replacements)) <= SMALL_EDITS and (
        characters <= SMALL_CHARACTERS
    )


def _correct(job: Job, actor: audit.Actor, body: RevisionRequest, farm: Farm) -> Iterator[Revision]:
    yield corrections.correct(farm.database, job, actor, body)
