"""A job's recording, with the byte ranges that players need."""

import mimetypes
import re
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from stenofarm.api.access import Bearer, TheFarm, admit, admit_by_ticket, key_of, own_job
from stenofarm.api.dialects import problem
from stenofarm.errors import PermanentError
from stenofarm.models.tables import Job

router = APIRouter(prefix="/v1/jobs")

_ONE_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")


@router.head("/{job_id}/audio", include_in_schema=False)
@router.get("/{job_id}/audio", response_class=StreamingResponse)
def get_audio(
    request: Request,
    farm: TheFarm,
    bearer: Bearer,
    job_id: str,
    ticket: Annotated[str, Query(description="From POST /v1/tickets, in place of a key.")] = "",
    range: Annotated[str, Header()] = "",
) -> Response:
    caller = admit_by_ticket(farm, ticket, job_id) if ticket else admit(farm, key_of(bearer))
    with farm.database.transaction() as session:
        job = own_job(session, caller.tenant, job_id)
    if job.audio_key is None or job.audio_bytes is None:
        raise PermanentError("not_ready", f"The job is {job.status}, with no recording fetched.")
    size, part = job.audio_bytes, _wanted(range, job.audio_bytes)
    headers = {"Accept-Ranges": "bytes", "X-Content-Type-Options": "nosniff"}
    if part is not None:
        if not part:
            detail = f"The recording has {size} bytes. Ask for a range within them."
            return problem(request, 416, "bad_range", detail, {"Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
    headers["Content-Length"] = str(len(part) if part else size)
    blocks = () if request.method == "HEAD" else farm.storage.read(job.audio_key, part)
    return StreamingResponse(blocks, 206 if part else 200, headers, _media_type(job))


def _wanted(header: str, size: int) -> range | None:
    """HTTP lets a server ignore a header that it does not follow, and send everything."""
    match = _ONE_RANGE.fullmatch(header)
    if match is None or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    return range(int(first), min(int(last) + 1, size) if last else size)


def _media_type(job: Job) -> str:
    """Never a type that a browser would run."""
    name = job.filename or urlsplit(job.audio_url or "").path
    guess = mimetypes.guess_type(f"recording{PurePosixPath(name).suffix}")[0] or ""
    return guess if guess.startswith(("audio/", "video/")) else "application/octet-stream"
