"""/v1/voices: enrol, list and erase a tenant's known voices."""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from stenofarm.api.aio import run_query
from stenofarm.api.auth import Account, Caller, FarmDep, TenantName, require_job
from stenofarm.api.jobs.enrol import embed_voice
from stenofarm.api.jobs.read import no_transcript_error
from stenofarm.api.jobs.receive import (
    IncomingUpload,
    ThreadRunner,
    form_reader,
    openapi_body,
    openapi_form,
    read_json,
    request_media_type,
    require_file,
    upload_slot,
)
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import jobs, tables, voices
from stenofarm.models.database import Session
from stenofarm.models.voices import MAX_CLIP_BYTES, Enrolment
from stenofarm.options import Name, SpeakerName
from stenofarm.schemas import responses
from stenofarm.schemas.request import validate_options
from stenofarm.services.objects import VoiceEmbedding
from stenofarm.timebase import to_seconds

router = APIRouter(prefix="/v1/voices")

MIN_SPEECH_SECONDS = 3
_HOW_TO_SEND = (
    "Send a multipart form with `name` and `file` (curl -F name=Host -F file=@PATH), or a "
    "multipart form or JSON with `name`, `job_id` and `speaker`."
)
# Room for a form's boundaries and other fields.
_FORM_OVERHEAD_BYTES = 64 * 2**10


class VoiceRequest(BaseModel, extra="forbid"):
    name: SpeakerName = Field(description="What later transcripts call this speaker.")
    job_id: Name | None = Field(None, description="A completed job, in place of a file.")
    speaker: SpeakerName | None = Field(None, description="A label in that job's transcript.")


def _documented_bodies() -> dict[str, Any]:
    schema = VoiceRequest.model_json_schema()
    return openapi_body({**openapi_form(schema), "application/json": {"schema": schema}})


@router.post("", status_code=201, openapi_extra=_documented_bodies())
async def enrol_voice(request: Request, farm: FarmDep, caller: Caller) -> responses.Voice:
    """Enrol a name from a clip, or from a speaker of a job. It answers once that is done."""
    await run_query(farm, voices.check_limit, caller.tenant)
    media_type = request_media_type(request)
    if media_type == b"multipart/form-data":
        async with upload_slot(request, caller) as in_thread:
            embedded, job_id = await _embed_from_form(request, farm, caller, in_thread)
    elif media_type == b"application/json":
        wanted = await read_json(request, caller, _parse_request, _HOW_TO_SEND)
        async with upload_slot(request, caller):
            embedded, job_id = await _embed_from_job(request, farm, caller, wanted), wanted.job_id
    else:
        raise FarmError("unsupported_media_type", _HOW_TO_SEND)
    return _view(await run_query(farm, _add, caller, embedded, job_id))


def _add(
    session: Session, caller: Account, embedded: VoiceEmbedding, job_id: str | None
) -> tables.Voice:
    voice = voices.add(session, caller.tenant, embedded)
    caller.audit(session, "voice.enrolled", job_id, voice.id)
    return voice


@router.get("")
def list_voices(farm: FarmDep, tenant: TenantName) -> responses.VoiceList:
    with farm.database.transaction() as session:
        return responses.VoiceList(voices=list(map(_view, voices.list_voices(session, tenant))))


@router.delete("/{voice_id}", status_code=204)
def delete_voice(farm: FarmDep, caller: Caller, voice_id: str) -> None:
    with farm.database.transaction() as session:
        is_id = re.fullmatch(tables.ID_PATTERN, voice_id)
        if not (is_id and voices.erase(session, caller.tenant, voice_id)):
            message = f"There is no voice {voice_id[:100]!r}. GET /v1/voices lists yours."
            raise FarmError("not_found", message)
        caller.audit(session, "voice.deleted", target_id=voice_id)


def _view(voice: tables.Voice) -> responses.Voice:
    return responses.Voice(
        id=voice.id,
        name=voice.name,
        seconds=to_seconds(voice.samples),
        network=voice.network,
        created_at=voice.created_at,
    )


def _parse_request(fields: Mapping[str, Any]) -> VoiceRequest:
    if unknown := fields.keys() - VoiceRequest.model_fields.keys():
        message = f"There is no field {min(unknown)[:100]!r}. {_HOW_TO_SEND}"
        raise FarmError("unknown_option", message)
    # Forms and generated clients send the fields that were left blank.
    return validate_options(VoiceRequest, {k: v for k, v in fields.items() if v not in (None, "")})


async def _embed_from_job(
    request: Request, farm: Farm, caller: Account, wanted: VoiceRequest
) -> VoiceEmbedding:
    if not (wanted.job_id and wanted.speaker):
        raise FarmError("no_recording", f"The request has no voice to enrol. {_HOW_TO_SEND}")
    await run_query(farm, _require_transcript, caller.tenant, wanted.job_id)
    enrolment = Enrolment(wanted.name, MIN_SPEECH_SECONDS, wanted.job_id, wanted.speaker)
    return await embed_voice(request, caller, enrolment, tables.new_id("job"))


def _require_transcript(session: Session, tenant: str, job_id: str) -> None:
    job = require_job(session, tenant, job_id)
    if job.status != "completed":
        raise no_transcript_error(job, "Enrol its speaker once it has completed.")
    if job.audio_state != "original":
        raise jobs.audio_erased_error(job, "Enrol from a clip instead.")


async def _embed_from_form(
    request: Request, farm: Farm, caller: Account, in_thread: ThreadRunner
) -> tuple[VoiceEmbedding, str | None]:
    """Return the embedding, and the job that it is from, if any."""
    min_size = max(int(request.headers.get("content-length", 0)) - _FORM_OVERHEAD_BYTES, 0)
    _check_clip_size(min_size)
    incoming = IncomingUpload(farm, caller)

    def write(data: bytes) -> None:
        _check_clip_size(incoming.upload.size + len(data))
        incoming.write(data)

    def begin_file() -> Callable[[bytes], None]:
        incoming.begin(min_size)
        return write

    async with incoming.discard_on(Exception):
        with closing(form_reader(request, begin_file)) as form:
            async for block in request.stream():
                await in_thread(partial(form.feed, block))
            form.finish()
            wanted = await run_in_threadpool(_parse_request, form.fields)
        # A form for a job's speaker may send its file field blank.
        is_blank = incoming.upload.size == 0 and not form.filename
        if has_clip := form.has_file and not (is_blank and wanted.job_id):
            if wanted.job_id or wanted.speaker:
                message = "Give a file, or a job_id with a speaker, and not both."
                raise FarmError("invalid_option", message)
            require_file(form, incoming.upload)
            clip = await in_thread(partial(incoming.finish, form.filename))
    if not has_clip:
        return await _embed_from_job(request, farm, caller, wanted), wanted.job_id
    enrolment = Enrolment(wanted.name, MIN_SPEECH_SECONDS)
    return await embed_voice(request, caller, enrolment, clip.job_id, clip.size), None


def _check_clip_size(size: int) -> None:
    if size > MAX_CLIP_BYTES:
        message = f"The clip is over {MAX_CLIP_BYTES} bytes. Send some 20 s of the one voice."
        raise FarmError("too_large", message)
