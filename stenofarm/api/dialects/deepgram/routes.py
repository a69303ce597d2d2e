"""Deepgram's route for recordings."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool

from stenofarm.api.auth import Account, FarmDep, authenticator, requires_scope
from stenofarm.api.dialects.deepgram import DIALECT
from stenofarm.api.dialects.deepgram.options import RecordingOptions, translate
from stenofarm.api.dialects.deepgram.query import parse_query
from stenofarm.api.dialects.deepgram.results import write_result
from stenofarm.api.errors import error_response
from stenofarm.api.jobs.blocking import UNBUFFERED_HEADERS, AwaitedJob, NoTranscriptError
from stenofarm.api.jobs.read import TranscriptReader, streaming_response
from stenofarm.api.jobs.receive import (
    RAW_BODY,
    SMALL_OPTIONS_BYTES,
    openapi_body,
    read_json,
    request_media_type,
    submit_body,
)
from stenofarm.api.jobs.retries import UnmarkedRetrySubmitter
from stenofarm.api.jobs.submit import JobSubmitter
from stenofarm.api.request_limits import CHECKS_OWN_QUERY
from stenofarm.errors import FarmError
from stenofarm.schemas import responses
from stenofarm.schemas.request import JobRequest

router = APIRouter(prefix="/v1", tags=["Deepgram"])

Caller = Annotated[Account, Depends(authenticator(DIALECT))]
_HOW_TO_SEND = (
    'Send the recording itself as the body (curl --data-binary @PATH), or the JSON {"url": URL}.'
)
_JSON_BODY = {
    "schema": {"type": "object", "properties": {"url": {"type": "string"}}, "required": ["url"]},
    "example": {"url": "https://example.com/recording.mp3"},
}
_OPENAPI = {
    **openapi_body({"application/json": _JSON_BODY, **RAW_BODY}),
    "parameters": [
        {
            "name": name,
            "in": "query",
            "schema": schema,
            "description": schema.get("description", ""),
        }
        for name, schema in RecordingOptions.model_json_schema()["properties"].items()
    ],
    CHECKS_OWN_QUERY: True,
}
_URL_AS_JSON = re.compile(rb'\s*\{\s*"url"\s*:')


@router.post("/listen", openapi_extra=_OPENAPI)
@requires_scope("submit")
async def listen(http: Request, farm: FarmDep, caller: Caller) -> Response:
    """Answer with the result once it is ready, or with `callback` at once with the job's id."""
    options = parse_query(RecordingOptions, http.query_params)
    data: dict[str, Any] = {"views": asdict(options.views())}
    if options.callback:
        data["callback"] = {"method": options.callback_method, "key_id": caller.key_id}
    # Their SDKs retry by themselves, with no idempotency key and no sign that it is a retry.
    submitter = UnmarkedRetrySubmitter(farm, caller, DIALECT, data)
    job = await _submit(submitter, http, options)
    request_id = {"dg-request-id": job.id}
    if options.callback:
        return JSONResponse({"request_id": job.id}, headers=request_id)
    blocks = submitter.track_answer(job.id, AwaitedJob(http, job.id).padded_body(_write))
    try:
        return await streaming_response(blocks, headers=request_id | UNBUFFERED_HEADERS)
    except NoTranscriptError as error:
        return error_response(http, error, request_id, error.status, {"request_id": job.id})


async def _submit(
    submitter: JobSubmitter, http: Request, options: RecordingOptions
) -> responses.Job:
    media_type = request_media_type(http)
    if media_type.startswith(b"multipart/"):
        raise FarmError("unsupported_media_type", f"This route takes no form. {_HOW_TO_SEND}")
    if media_type == b"application/json":
        read = partial(_url_request, options)
        request = await read_json(http, submitter.caller, read, _HOW_TO_SEND)
        return await run_in_threadpool(submitter.submit_url, request)
    is_small = 0 < int(http.headers.get("content-length", 0)) <= SMALL_OPTIONS_BYTES
    if is_small and _URL_AS_JSON.match(await http.body()):
        message = "The body is JSON. Send it with the header Content-Type: application/json."
        raise FarmError("unsupported_media_type", message)
    try:
        return await submit_body(submitter, http, await run_in_threadpool(translate, options))
    except FarmError as error:
        if error.code != "empty_file":
            raise
    raise FarmError(
        "empty_file",
        f"The body is empty. {_HOW_TO_SEND} An SDK's retry is empty if it was given an iterator or "
        "an open file, which hides the first error: give it bytes.",
    )


def _url_request(options: RecordingOptions, body: Mapping[str, Any]) -> JobRequest:
    # An option in the body, such as `redact`, must not be ignored.
    if others := body.keys() - {"url"}:
        message = f"Give {min(others)[:100]!r} in the URL's query. The body has only url."
        raise FarmError("unknown_option", message)
    if not body.get("url"):
        raise FarmError("no_recording", f"The request has no recording. {_HOW_TO_SEND}")
    return translate(options, body["url"])


def _write(reader: TranscriptReader) -> Iterator[bytes]:
    return write_result(reader.job, reader.segment_fields)
