"""Reads a request's body: JSON, or a form that becomes a job."""

import json
from collections.abc import Callable, Collection
from typing import Any

from fastapi import Request
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool

from stenofarm import schemas
from stenofarm.api.admission import Admission
from stenofarm.api.arrival import Arrival
from stenofarm.api.form import MAX_FIELDS_BYTES, FormReader
from stenofarm.api.options import JobRequest
from stenofarm.errors import PermanentError
from stenofarm.sources import check_size
from stenofarm.storage import Upload

ONE_RECORDING = "Give a file or an audio_url, not both. An upload_id stands in for either."
_MAX_PATH_BYTES = 255


def media_type_of(http: Request) -> bytes:
    return parse_options_header(http.headers.get("content-type"))[0].lower()


async def read_json(http: Request, advice: str) -> dict[str, Any]:
    body = bytearray()
    async for block in http.stream():
        body += block
        if len(body) > MAX_FIELDS_BYTES:
            message = f"The JSON is over {MAX_FIELDS_BYTES} bytes. {advice}"
            raise PermanentError("too_large", message)
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        message = f"The body is not JSON: {error}. {advice}"
        raise PermanentError("malformed_request", message) from None
    if not isinstance(fields, dict):
        raise PermanentError("malformed_request", f"The JSON is not an object. {advice}")
    return fields


async def submit_form(
    admission: Admission,
    http: Request,
    read_options: Callable[[dict[str, Any]], JobRequest],
    lists: Collection[str] = (),
) -> tuple[schemas.Job | None, dict[str, Any]]:
    """Give the job, unless the form has no file, and the form's fields. `lists` may be repeated."""
    least_size = max(int(http.headers.get("content-length", 0)) - MAX_FIELDS_BYTES, 0)
    check_size(admission.farm.settings, least_size)
    arrival = Arrival(admission.farm, admission.caller)

    def begin_file(fields_so_far: dict[str, Any]) -> Callable[[bytes], None]:
        # So that a mistake costs no upload.
        admission.check_start(read_options(fields_so_far))
        admission.check_room()
        arrival.begin(least_size)
        return arrival.write

    _, parameters = parse_options_header(http.headers.get("content-type"))
    form = FormReader(parameters.get(b"boundary", b""), begin_file, lists)
    async with arrival.discarded_on(Exception):
        async for block in http.stream():
            await run_in_threadpool(form.feed, block)
        form.finish()
        if not form.has_file:
            return None, form.fields
        request = read_options(form.fields)
        _require_one_recording(request, form, arrival.upload)
        resolved = await run_in_threadpool(admission.resolve, request)
        audio = await run_in_threadpool(arrival.finish, form.filename)
    # After any other error the audio stays: the commit may still have happened.
    async with arrival.discarded_on(PermanentError):
        job = await run_in_threadpool(admission.record, request, resolved, audio)
    if job.id != arrival.job_id:
        await run_in_threadpool(arrival.discard)
    return job, form.fields


def _require_one_recording(request: JobRequest, form: FormReader, upload: Upload) -> None:
    if request.audio_url or request.upload_id:
        raise PermanentError("invalid_option", ONE_RECORDING)
    if not form.sent_as_file and 0 < upload.size <= _MAX_PATH_BYTES:
        message = "`file` holds a short text, not a file. With curl, write -F file=@PATH."
        raise PermanentError("no_recording", message)
