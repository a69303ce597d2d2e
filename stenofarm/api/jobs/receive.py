"""Receives request bodies: options as JSON or a form, and recordings on their way to the store."""

import asyncio
import hashlib
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, from_thread, to_thread
from fastapi import Request
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool

from stenofarm.api.auth import Account
from stenofarm.api.fair_queue import get_permit
from stenofarm.api.jobs.enrol import Reference, embed_references
from stenofarm.api.jobs.form import FILE_FIELD, MAX_CLIPS_BYTES, MAX_FIELDS_BYTES, FormReader
from stenofarm.api.jobs.submit import JobSubmitter, StoredAudio
from stenofarm.api.process_pool import get_pool
from stenofarm.errors import FarmError, LimitError
from stenofarm.farm import Farm
from stenofarm.models import jobs, quotas, uploads
from stenofarm.models.tables import new_id
from stenofarm.schemas import responses
from stenofarm.schemas.request import JobRequest
from stenofarm.services import objects
from stenofarm.services.disk import require_free_space
from stenofarm.services.s3 import PART_BYTES, ObjectWriter
from stenofarm.services.sources import check_size
from stenofarm.text.user_input import parse_json

T = TypeVar("T")

ONE_RECORDING_MESSAGE = "Give a file or an audio_url, not both. An upload_id stands in for either."
# Checking options of up to this size takes milliseconds. Larger ones go to the process pool.
SMALL_OPTIONS_BYTES = 32 * 2**10
# Per tenant. Uploads block on the store, so they do not use the shared thread pool.
UPLOAD_THREADS = 16
# Within the 30 s that clients commonly wait.
UPLOAD_WAIT_SECONDS = 20
UPLOAD_RETRY_SECONDS = 2
# For `openapi_body`.
RAW_BODY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_MAX_PATH_BYTES = 255
_MAX_CONTENT_TYPE_LENGTH = 1000


def openapi_body(content: dict[str, Any]) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that reads its own body."""
    return {"requestBody": {"required": True, "content": content}}


def openapi_form(schema: dict[str, Any]) -> dict[str, Any]:
    """Describe a form with a file and the fields of `schema`.

    Swagger UI fills a field without a default with "string" or 0, unless it has an example.
    """
    fields: dict[str, Any] = {FILE_FIELD: {"type": "string", "format": "binary"}}
    for name, field in schema["properties"].items():
        fields[name] = field if field.get("default") is not None else {**field, "examples": [""]}
    return {"multipart/form-data": {"schema": {**schema, "properties": fields}}}


def request_media_type(http: Request) -> bytes:
    return _content_type(http)[0].lower()


def _content_type(http: Request) -> tuple[bytes, dict[bytes, bytes]]:
    return parse_options_header(http.headers.get("content-type", "")[:_MAX_CONTENT_TYPE_LENGTH])


def form_reader(
    http: Request,
    on_file: Callable[[], Callable[[bytes], None]],
    lists: Collection[str] = (),
    clips_field: str | None = None,
) -> FormReader:
    return FormReader(_content_type(http)[1].get(b"boundary", b""), on_file, lists, clips_field)


async def read_json(
    http: Request, caller: Account, read_options: Callable[[dict[str, Any]], T], advice: str
) -> T:
    """Read a JSON object, and return what `read_options` makes of it. `advice` ends errors."""
    body = bytearray()
    is_small = int(http.headers.get("content-length", MAX_FIELDS_BYTES)) <= SMALL_OPTIONS_BYTES
    try:
        async with nullcontext() if is_small else upload_slot(http, caller):
            async for block in http.stream():
                body += block
                if len(body) > MAX_FIELDS_BYTES:
                    message = f"The JSON is over {MAX_FIELDS_BYTES} bytes. {advice}"
                    raise FarmError("too_large", message)
            read = partial(_parse_json_options, body, read_options, advice)
            return await _run_validation(http, caller, read, len(body))
    finally:
        # An error's traceback would hold it until the next garbage collection.
        body.clear()


def _parse_json_options(
    body: bytearray, read_options: Callable[[dict[str, Any]], T], advice: str
) -> T:
    try:
        fields = parse_json(body.decode(json.detect_encoding(body), "surrogatepass"))
    except ValueError as error:
        message = f"The body cannot be read as JSON: {error}. {advice}"
        raise FarmError("malformed_request", message) from None
    if not isinstance(fields, dict):
        raise FarmError("malformed_request", f"The JSON is not an object. {advice}")
    return read_options(fields)


class ReferenceFields(NamedTuple):
    """How a form gives reference clips of its speakers."""

    # The repeated field that holds the clips. Its values are bytes, and are not among the options.
    clips: str
    # Given the form's other fields and those values.
    read: Callable[[Mapping[str, Any], Sequence[bytes]], list[Reference]]


async def submit_form(
    submitter: JobSubmitter,
    http: Request,
    read_options: Callable[[dict[str, Any]], JobRequest],
    lists: Collection[str] = (),
    references: ReferenceFields | None = None,
) -> tuple[responses.Job | JobRequest, dict[str, Any]]:
    """Return the new job, or the parsed request if the form has no file, and the form's fields.

    The fields in `lists` may be repeated. `read_options` may run in another process.
    """
    besides_file = MAX_FIELDS_BYTES + (MAX_CLIPS_BYTES if references else 0)
    min_size = max(int(http.headers.get("content-length", 0)) - besides_file, 0)
    check_size(submitter.farm.settings, min_size)
    incoming = IncomingUpload(submitter.farm, submitter.caller)
    checked: dict[int, JobRequest] = {}

    async def options_so_far() -> JobRequest:
        if (size := form.fields_bytes) not in checked:
            read = partial(read_options, form.fields)
            checked[size] = await _run_validation(http, submitter.caller, read, size)
        return checked[size]

    def begin_file() -> Callable[[bytes], None]:
        # Fail before the file is uploaded.
        submitter.check_leading_fields(from_thread.run(options_so_far))
        submitter.check_queue_limit()
        incoming.begin(min_size, submitter.idempotency_key)
        return incoming.write

    form = form_reader(http, begin_file, lists, references and references.clips)
    async with upload_slot(http, submitter.caller) as in_thread, incoming.discard_on(Exception):
        with closing(form):
            async for block in http.stream():
                await in_thread(partial(form.feed, block))
            form.finish()
            request, fields = await options_so_far(), form.fields
            if not form.has_file:
                return request, fields
            if request.audio_url or request.upload_id:
                raise FarmError("invalid_option", ONE_RECORDING_MESSAGE)
            require_file(form, incoming.upload)
            resolved = await run_in_threadpool(submitter.resolve, request)
            audio = await in_thread(partial(incoming.finish, form.filename))
            if references and (
                given := await in_thread(partial(references.read, fields, form.clips))
            ):
                audio = await _with_references(http, submitter.caller, audio, given)
    job = await incoming.become_job(partial(submitter.create_job, request, resolved, audio))
    return job, fields


async def submit_body(submitter: JobSubmitter, http: Request, request: JobRequest) -> responses.Job:
    """Return the new job for a recording that is the request's whole body."""
    resolved = await run_in_threadpool(submitter.resolve, request)
    incoming = IncomingUpload(submitter.farm, submitter.caller)
    audio = await incoming.receive_body(http, submitter.check_queue_limit)
    return await incoming.become_job(partial(submitter.create_job, request, resolved, audio))


async def _with_references(
    http: Request, caller: Account, audio: StoredAudio, references: Sequence[Reference]
) -> StoredAudio:
    """Embed the references now, so that a bad one is refused before anything is transcribed."""
    digests = [(name, hashlib.sha256(clip).hexdigest()) for name, clip in references]
    return replace(
        audio,
        identity=json.dumps([audio.identity, digests]),
        references=await embed_references(http, caller, references),
    )


def require_file(form: FormReader, upload: ObjectWriter) -> None:
    if not form.sent_as_file and 0 < upload.size <= _MAX_PATH_BYTES:
        message = "`file` holds a short text, not a file. With curl, write -F file=@PATH."
        raise FarmError("no_recording", message)


async def _run_validation(http: Request, caller: Account, read: Callable[[], T], size: int) -> T:
    """Run `read` in a thread, or in the process pool if the options are large."""
    if size <= SMALL_OPTIONS_BYTES:
        return await run_in_threadpool(read)
    get_permit(http).release()
    return await get_pool(http).call(caller.tenant, read)


class IncomingUpload:
    """A recording on its way into the store, for the job `job_id` that it may become."""

    def __init__(self, farm: Farm, caller: Account) -> None:
        self.job_id = new_id("job")
        self.upload = ObjectWriter(farm.storage, objects.audio_key(self.job_id))
        self._farm, self._caller = farm, caller
        self._quota_bytes = 0.0

    def begin(self, declared_size: int, idempotency_key: str | None = None) -> None:
        """Refuse a recording that cannot fit, before any of it is stored."""
        require_free_space(self._farm.settings, declared_size)
        tenant, limit = self._caller.tenant, self._caller.limits.stored_bytes
        with self._farm.database.transaction() as session:
            if jobs.find_by_idempotency_key(session, tenant, idempotency_key):
                # The recording of a repeated request is only compared, and then discarded.
                limit = None
            self._quota_bytes = quotas.check_storage(session, tenant, limit, declared_size)
            uploads.register_orphan(session, self.job_id, self._farm.settings.upload_expiry_seconds)

    def write(self, data: bytes) -> None:
        settings, size = self._farm.settings, self.upload.size
        check_size(settings, size + len(data))
        require_free_space(settings, size % PART_BYTES + len(data))
        if size + len(data) > self._quota_bytes:
            raise quotas.storage_limit_error(self._caller.limits.stored_bytes)
        self.upload.write(data)

    def finish(self, filename: str | None) -> StoredAudio:
        upload = self.upload
        if upload.size == 0:
            message = f"{filename or 'The file'} is empty (0 bytes). Check it, and send it again."
            raise FarmError("empty_file", message)
        upload.finish()
        return StoredAudio(self.job_id, filename, upload.size, upload.sha256, upload.sha256)

    async def receive_body(self, http: Request, check_limits: Callable[[], None]) -> StoredAudio:
        """Store a request's raw body, unless `check_limits` refuses it first."""
        declared_size = int(http.headers.get("content-length", 0))
        check_size(self._farm.settings, declared_size)
        async with upload_slot(http, self._caller) as in_thread:
            await run_in_threadpool(check_limits)
            await run_in_threadpool(self.begin, declared_size)
            async with self.discard_on(Exception):
                async for block in http.stream():
                    await in_thread(partial(self.write, block))
                return await in_thread(partial(self.finish, None))

    async def become_job(self, create: Callable[[], responses.Job]) -> responses.Job:
        """Run `create`, and discard the recording if that refuses it or finds an earlier job."""
        # After any other error the audio stays: the commit may still have happened.
        async with self.discard_on(FarmError):
            job = await run_in_threadpool(create)
        if job.id != self.job_id:
            await run_in_threadpool(self.discard)
        return job

    def discard(self) -> None:
        """Delete what was stored. If this fails or never runs, the orphan sweep does it."""
        with suppress(Exception):
            self.upload.discard()
        # Drop the buffer, which an exception's traceback would otherwise keep alive.
        self.upload = ObjectWriter(self._farm.storage, self.upload.key)

    @asynccontextmanager
    async def discard_on(self, kind: type[Exception]) -> AsyncIterator[None]:
        try:
            yield
        except kind:
            await run_in_threadpool(self.discard)
            raise


class UploadLimiter:
    """The per-tenant limits on concurrent uploads, and on their threads, in this process."""

    def __init__(self) -> None:
        self.slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self.threads: WeakValueDictionary[str, CapacityLimiter] = WeakValueDictionary()


class ThreadRunner(Protocol):
    def __call__(self, function: Callable[[], T], /) -> Awaitable[T]: ...


@asynccontextmanager
async def upload_slot(http: Request, caller: Account) -> AsyncIterator[ThreadRunner]:
    """Hold one of the tenant's upload slots, and yield a runner for its blocking calls.

    It waits a while for a slot with the body unread, since some SDKs never retry.
    """
    uploads: UploadLimiter = http.app.state.uploads
    tenant, limit = caller.tenant, caller.limits.uploads
    slots = uploads.slots.setdefault(tenant, asyncio.Semaphore(limit or sys.maxsize))
    threads = uploads.threads.setdefault(tenant, CapacityLimiter(UPLOAD_THREADS))
    if slots.locked():
        get_permit(http).release()
    try:
        async with asyncio.timeout(UPLOAD_WAIT_SECONDS):
            await slots.acquire()
    except TimeoutError:
        message = (
            f"This tenant may have {limit} uploads under way (STENOFARM_TENANT_UPLOADS). Try again "
            "when one has ended."
        )
        raise LimitError("too_many_uploads", message, UPLOAD_RETRY_SECONDS) from None
    try:
        yield partial(to_thread.run_sync, limiter=threads)
    finally:
        slots.release()
