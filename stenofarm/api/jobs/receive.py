"""Reads a request's body: JSON, or a form that becomes a job."""

import asyncio
import json
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, closing, nullcontext, suppress
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, from_thread, to_thread
from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool

from stenofarm.api.auth import Account
from stenofarm.api.jobs.submit import Admission, Audio
from stenofarm.api.limits import turn_of
from stenofarm.api.process_pool import pool_of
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
from stenofarm.text.user_input import parse_json, require_term_list

# MERGED FROM form:
# Reads a multipart form as it arrives, and passes its file straight on.

FILE_FIELD = "file"
_TEXT_FILE_FIELDS = ("metadata", "prompt", "hotwords", "script", "logits_filters", "audio_headers")
# Room for the longest script.
MAX_FIELDS_BYTES = 8 * 2**20
MAX_FILENAME_LENGTH = 255
# Room for a part for each hotword.
MAX_PARTS = 2500
MAX_PART_HEADERS_BYTES = 4 * 2**10
MAX_HEADERS_BYTES = 256 * 2**10
_BRACKETS = re.compile(r"\[[0-9]*\]$")


def kept_filename(name: str) -> str:
    return name.encode(errors="replace").decode().replace("\0", "")[-MAX_FILENAME_LENGTH:]


class FormReader:
    """`on_file` gets the fields seen before the file, and gives the function to write it with.

    A field in `lists` may come many times, also as `name[]` or `name[0]`, and gives a list.
    """

    def __init__(
        self,
        boundary: bytes,
        on_file: Callable[[dict[str, Any]], Callable[[bytes], None]],
        lists: Collection[str] = (),
    ) -> None:
        self.fields: dict[str, Any] = {}
        self._lists = lists
        self.filename: str | None = None
        self.has_file = self.sent_as_file = False
        self._on_file = on_file
        self.fields_bytes = self._headers_bytes = self._parts = 0
        self._complete = False
        self._header_name, self._header_value = b"", b""
        self._value = bytearray()
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_part_begin": self._begin_part,
                    "on_header_field": self._add_to_header_name,
                    "on_header_value": self._add_to_header_value,
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_content,
                    "on_part_data": self._add_content,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise _malformed(str(error)) from error

    def feed(self, data: bytes) -> None:
        try:
            self._parser.write(data)
        except FormParserError as error:
            raise _malformed(str(error)) from error

    def finish(self) -> None:
        if not self._complete:
            raise _malformed("it ends before its closing boundary")

    def close(self) -> None:
        """Free what is held. The parser refers back to us, which would put that off."""
        self.fields, self._value = {}, bytearray()
        del self._parser, self._on_file

    def _begin_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise FarmError("too_large", f"The form has over {MAX_PARTS} parts. Send fewer.")
        self._part_headers_bytes = 0
        self._disposition: dict[bytes, bytes] = {}
        self._value = bytearray()
        self._write_file: Callable[[bytes], None] | None = None

    def _add_to_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += self._hold_header(data[start:end])

    def _add_to_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += self._hold_header(data[start:end])

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            _, self._disposition = parse_options_header(self._header_value)
        self._header_name, self._header_value = b"", b""

    def _begin_content(self) -> None:
        self._name = self._disposition.get(b"name", b"").decode(errors="replace")
        filename = self._disposition.get(b"filename")
        if (plain_name := _BRACKETS.sub("", self._name)) in self._lists:
            self._name = plain_name
        elif self._name in self.fields or (self._name == FILE_FIELD and self.has_file):
            raise FarmError("invalid_option", f"{self._name}: give it once for each job.")
        if self._name == FILE_FIELD:
            self.has_file, self.sent_as_file = True, filename is not None
            if filename:
                self.filename = kept_filename(filename.decode(errors="replace"))
            self._write_file = self._on_file(self.fields)
        elif filename and self._name not in _TEXT_FILE_FIELDS:
            message = f"Send the recording in the field {FILE_FIELD!r}, not in {self._name!r}."
            raise FarmError("unknown_option", message)

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        if self._write_file:
            self._write_file(data[start:end])
        else:
            self._value += self._hold(data[start:end])

    def _end_part(self) -> None:
        if self._write_file is None:
            self.fields_bytes += len(self._name) + 1
            try:
                value = self._value.decode("utf-8-sig")
            except UnicodeDecodeError:
                message = f"{self._name}: it is not plain text in UTF-8. Save it as that."
                raise FarmError("invalid_option", message) from None
            if self._name not in self._lists:
                self.fields[self._name] = value
            elif value:
                self.fields.setdefault(self._name, []).append(value)
            if self._disposition.get(b"filename"):
                _check_text_file(self._name, value)

    def _end(self) -> None:
        self._complete = True

    def _hold_header(self, data: bytes) -> bytes:
        self._part_headers_bytes += len(data)
        self._headers_bytes += len(data)
        is_long = self._part_headers_bytes > MAX_PART_HEADERS_BYTES
        if is_long or self._headers_bytes > MAX_HEADERS_BYTES:
            raise _malformed("the headers of its parts are too long")
        return data

    def _hold(self, data: bytes) -> bytes:
        self.fields_bytes += len(data)
        if self.fields_bytes > MAX_FIELDS_BYTES:
            message = f"The options are over {MAX_FIELDS_BYTES} bytes. Only `file` may be large."
            raise FarmError("too_large", message)
        return data


def _check_text_file(name: str, text: str) -> None:
    # A blank field asks for nothing, but an empty file is an export that failed.
    if name == "script" and not text:
        raise FarmError("invalid_option", "script: the file is empty.")
    if name == "hotwords":
        try:
            require_term_list(text)
        except ValueError as error:
            raise FarmError("invalid_option", f"hotwords: {error}.") from None


def _malformed(cause: str) -> FarmError:
    return FarmError(
        "malformed_request",
        f"The multipart form cannot be read: {cause.rstrip('.')}. Let your HTTP client write the "
        "form and its Content-Type, as `curl -F file=@PATH` does.",
    )


# MERGED FROM arrival:
# Streams a recording from a request into the store.


class Arrival:
    """A recording on its way into the store, for the job `job_id` that it may become."""

    def __init__(self, farm: Farm, caller: Account) -> None:
        self.job_id = new_id("job")
        self.upload = ObjectWriter(farm.storage, objects.audio_key(self.job_id))
        self._farm, self._caller = farm, caller
        self._room = 0.0

    def begin(self, declared_size: int, idempotency_key: str | None = None) -> None:
        """Refuse a recording that cannot fit, before any of it is stored."""
        require_free_space(self._farm.settings, declared_size)
        tenant, most = self._caller.tenant, self._caller.limits.stored_bytes
        with self._farm.database.transaction() as session:
            if jobs.find_by_idempotency_key(session, tenant, idempotency_key):
                # The recording of a repeated request is only compared, and then discarded.
                most = None
            self._room = quotas.check_storage(session, tenant, most, declared_size)
            uploads.register_orphan(session, self.job_id, self._farm.settings.upload_expiry_seconds)

    def write(self, data: bytes) -> None:
        settings, size = self._farm.settings, self.upload.size
        check_size(settings, size + len(data))
        require_free_space(settings, size % PART_BYTES + len(data))
        if size + len(data) > self._room:
            raise quotas.storage_limit_error(self._caller.limits.stored_bytes)
        self.upload.write(data)

    def finish(self, filename: str | None) -> Audio:
        upload = self.upload
        if upload.size == 0:
            message = f"{filename or 'The file'} is empty (0 bytes). Check it, and send it again."
            raise FarmError("empty_file", message)
        upload.finish()
        return Audio(self.job_id, filename, upload.size, upload.sha256, upload.sha256)

    def discard(self) -> None:
        """If this fails, or we die first, the dispatcher sweeps the audio away in time."""
        with suppress(Exception):
            self.upload.discard()
        # An error's traceback holds on to us, and so would to the buffer.
        self.upload = ObjectWriter(self._farm.storage, self.upload.key)

    @asynccontextmanager
    async def discarded_on(self, kind: type[Exception]) -> AsyncIterator[None]:
        try:
            yield
        except kind:
            await run_in_threadpool(self.discard)
            raise


# MERGED FROM receiving:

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
                    raise FarmError("too_large", message)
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
        raise FarmError("malformed_request", message) from None
    if not isinstance(fields, dict):
        raise FarmError("malformed_request", f"The JSON is not an object. {advice}")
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
) -> tuple[responses.Job | JobRequest, dict[str, Any]]:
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
    async with arrival.discarded_on(FarmError):
        job = await run_in_threadpool(admission.record, request, resolved, audio)
    if job.id != arrival.job_id:
        await run_in_threadpool(arrival.discard)
    return job, fields


def _require_one_recording(request: JobRequest, form: FormReader, upload: ObjectWriter) -> None:
    if request.audio_url or request.upload_id:
        raise FarmError("invalid_option", ONE_RECORDING)
    if not form.sent_as_file and 0 < upload.size <= _MAX_PATH_BYTES:
        message = "`file` holds a short text, not a file. With curl, write -F file=@PATH."
        raise FarmError("no_recording", message)
