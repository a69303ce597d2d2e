"""Reads a request's body: JSON, or a form that becomes a job."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, closing, nullcontext
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, from_thread, to_thread
from fastapi import Request
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool

from stenofarm import schemas
from stenofarm.api.access import Account
from stenofarm.api.admission import Admission
from stenofarm.api.arrival import Arrival
from stenofarm.api.form import MAX_FIELDS_BYTES, FormReader
from stenofarm.api.options import JobRequest
from stenofarm.api.pool import pool_of
from stenofarm.api.texts import parse_json
from stenofarm.api.turns import turn_of
from stenofarm.errors import LimitError, PermanentError
from stenofarm.sources import check_size
from stenofarm.storage import Upload

T = TypeVar("T")

ONE_RECORDING = "Give a file or an audio_url, not both. An upload_id stands in for either."
# Checking options of up to this size takes milliseconds. Larger ones go to the `pool`.
SMALL_OPTIONS_BYTES = 32 * 2**10
# For each tenant's bodies. They wait for the store, so they keep off the threads of other requests.
UPLOAD_THREADS = 16
# Within the 30 s that clients commonly wait.
UPLOAD_WAIT_SECONDS = 20
UPLOAD_RETRY_SECONDS = 2
_MAX_PATH_BYTES = 255
_MAX_CONTENT_TYPE_LENGTH = 1000


class Uploads:
    """The places and the threads of each tenant that has bodies under way at this API."""

    def __init__(self) -> None:
        self.places: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self.threads: WeakValueDictionary[str, CapacityLimiter] = WeakValueDictionary()


class InThread(Protocol):
    def __call__(self, function: Callable[[], T], /) -> Awaitable[T]: ...


@asynccontextmanager
async def under_way(http: Request, caller: Account) -> AsyncIterator[InThread]:
    """Take one of the tenant's places for a body, and give the way to run what stores it.

    It waits a while for one, with the body unread, since AssemblyAI's SDKs never try again.
    """
    uploads: Uploads = http.app.state.uploads
    tenant, most = caller.tenant, caller.limits.uploads
    places = uploads.places.setdefault(tenant, asyncio.Semaphore(most or sys.maxsize))
    threads = uploads.threads.setdefault(tenant, CapacityLimiter(UPLOAD_THREADS))
    if places.locked():
        turn_of(http).end()
    try:
        async with asyncio.timeout(UPLOAD_WAIT_SECONDS):
            await places.acquire()
    except TimeoutError:
        message = (
            f"This tenant may have {most} uploads under way (STENOFARM_TENANT_UPLOADS). Try again "
            "when one has ended."
        )
        raise LimitError("too_many_uploads", message, UPLOAD_RETRY_SECONDS) from None
    try:
        yield partial(to_thread.run_sync, limiter=threads)
    finally:
        places.release()


def media_type_of(http: Request) -> bytes:
    return _content_type(http)[0].lower()


def _content_type(http: Request) -> tuple[bytes, dict[bytes, bytes]]:
    return parse_options_header(http.headers.get("content-type", "")[:_MAX_CONTENT_TYPE_LENGTH])


async def read_json(
    http: Request, caller: Account, read_options: Callable[[dict[str, Any]], T], advice: str
) -> T:
    body = bytearray()
    is_small = int(http.headers.get("content-length", MAX_FIELDS_BYTES)) <= SMALL_OPTIONS_BYTES
    try:
        async with nullcontext() if is_small else under_way(http, caller):
            async for block in http.stream():
                body += block
                if len(body) > MAX_FIELDS_BYTES:
                    message = f"The JSON is over {MAX_FIELDS_BYTES} bytes. {advice}"
                    raise PermanentError("too_large", message)
            read = partial(_options_in, body, read_options, advice)
            return await _checked(http, caller, read, len(body))
    finally:
        # An error's traceback would hold it until the next collection of garbage.
        body.clear()


def _options_in(body: bytearray, read_options: Callable[[dict[str, Any]], T], advice: str) -> T:
    try:
        fields = parse_json(body.decode(json.detect_encoding(body), "surrogatepass"))
    except ValueError as error:
        message = f"The body cannot be read as JSON: {error}. {advice}"
        raise PermanentError("malformed_request", message) from None
    if not isinstance(fields, dict):
        raise PermanentError("malformed_request", f"The JSON is not an object. {advice}")
    return read_options(fields)


async def _checked(http: Request, caller: Account, read: Callable[[], T], size: int) -> T:
    if size <= SMALL_OPTIONS_BYTES:
        return await run_in_threadpool(read)
    turn_of(http).end()
    return await pool_of(http).call(caller.tenant, read)


async def submit_form(
    admission: Admission,
    http: Request,
    read_options: Callable[[dict[str, Any]], JobRequest],
    lists: Collection[str] = (),
) -> tuple[schemas.Job | JobRequest, dict[str, Any]]:
    """Give the job, or its options if the form has no file, and the form's fields.

    The fields in `lists` may be repeated. `read_options` may run in another process.
    """
    least_size = max(int(http.headers.get("content-length", 0)) - MAX_FIELDS_BYTES, 0)
    check_size(admission.farm.settings, least_size)
    arrival = Arrival(admission.farm, admission.caller)
    checked: dict[int, JobRequest] = {}

    async def options_so_far() -> JobRequest:
        if (size := form.fields_bytes) not in checked:
            read = partial(read_options, form.fields)
            checked[size] = await _checked(http, admission.caller, read, size)
        return checked[size]

    def begin_file(_: dict[str, Any]) -> Callable[[bytes], None]:
        # So that a mistake costs no upload.
        admission.check_start(from_thread.run(options_so_far))
        admission.check_room()
        arrival.begin(least_size, admission.idempotency_key)
        return arrival.write

    form = FormReader(_content_type(http)[1].get(b"boundary", b""), begin_file, lists)
    async with under_way(http, admission.caller) as in_thread, arrival.discarded_on(Exception):
        with closing(form):
            async for block in http.stream():
                await in_thread(partial(form.feed, block))
            form.finish()
            request, fields = await options_so_far(), form.fields
            if not form.has_file:
                return request, fields
            _require_one_recording(request, form, arrival.upload)
            resolved = await run_in_threadpool(admission.resolve, request)
            audio = await in_thread(partial(arrival.finish, form.filename))
    # After any other error the audio stays: the commit may still have happened.
    async with arrival.discarded_on(PermanentError):
        job = await run_in_threadpool(admission.record, request, resolved, audio)
    if job.id != arrival.job_id:
        await run_in_threadpool(arrival.discard)
    return job, fields


def _require_one_recording(request: JobRequest, form: FormReader, upload: Upload) -> None:
    if request.audio_url or request.upload_id:
        raise PermanentError("invalid_option", ONE_RECORDING)
    if not form.sent_as_file and 0 < upload.size <= _MAX_PATH_BYTES:
        message = "`file` holds a short text, not a file. With curl, write -F file=@PATH."
        raise PermanentError("no_recording", message)
