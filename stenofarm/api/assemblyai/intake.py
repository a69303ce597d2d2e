"""POST /v2/upload and POST /v2/transcript."""

from dataclasses import replace
from functools import partial
from typing import Any

from botocore.exceptions import ClientError
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from stenofarm.api.assemblyai.access import Caller
from stenofarm.api.assemblyai.options import TranscriptRequest, translate
from stenofarm.api.assemblyai.transcripts import get_transcript
from stenofarm.api.auth import TheFarm
from stenofarm.api.jobs.receive import Arrival, read_json, under_way
from stenofarm.api.jobs.submit import Admission, Audio, Resolved, upload_expired
from stenofarm.api.routes.uploads import add_upload, check_unfinished, own_upload
from stenofarm.errors import FarmError
from stenofarm.schemas import responses
from stenofarm.schemas.request import JobRequest
from stenofarm.services import objects
from stenofarm.services.s3 import is_missing
from stenofarm.services.sources import check_size

router = APIRouter(prefix="/v2", tags=["AssemblyAI"])

_HOW_TO_SEND = 'Send {"audio_url": URL}. POST /v2/upload gives the URL for a file.'


def _documented(media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


@router.post(
    "/upload",
    openapi_extra=_documented("application/octet-stream", {"type": "string", "format": "binary"}),
)
async def upload(http: Request, farm: TheFarm, caller: Caller) -> dict[str, str]:
    declared_size = int(http.headers.get("content-length", 0))
    check_size(farm.settings, declared_size)
    arrival = Arrival(farm, caller)

    def begin() -> None:
        with farm.database.transaction() as session:
            check_unfinished(session, caller.tenant)
        arrival.begin(declared_size)

    def finish() -> str:
        audio = arrival.finish(None)
        with farm.database.transaction() as session:
            return add_upload(farm, session, caller.tenant, audio.job_id, size=audio.size).id

    async with under_way(http, caller) as in_thread:
        await run_in_threadpool(begin)
        async with arrival.discarded_on(Exception):
            async for block in http.stream():
                await in_thread(partial(arrival.write, block))
            return {"upload_url": f"{http.base_url}v2/upload/{await in_thread(finish)}"}


def _request_schema() -> dict[str, Any]:
    """Written out, since a reference would be looked up in the whole document."""
    schema = TranscriptRequest.model_json_schema()
    parts = schema.pop("$defs")
    schema["properties"]["language_detection_options"] = parts["Detection"]
    schema["properties"]["speaker_options"] = parts["SpeakerOptions"]
    return schema


@router.post("/transcript", openapi_extra=_documented("application/json", _request_schema()))
async def submit(http: Request, farm: TheFarm, caller: Caller) -> Response:
    request, theirs = await read_json(http, caller, translate, _HOW_TO_SEND)
    job = await run_in_threadpool(_record, Admission(farm, caller, None), request, theirs)
    return await get_transcript(http, farm, caller, job.id)


def _record(admission: Admission, request: JobRequest, theirs: dict[str, Any]) -> responses.Job:
    if not (request.upload_id or request.audio_url):
        raise FarmError("no_recording", f"The request has no recording. {_HOW_TO_SEND}")
    resolved = replace(admission.resolve(request), assemblyai=theirs)
    if request.upload_id is None:
        return admission.record(request, resolved)
    uploaded = own_upload(admission.farm, admission.tenant, request.upload_id)
    if admission.farm.storage.size(objects.audio_key(uploaded.job_id)) is None:
        raise upload_expired()
    audio = Audio(uploaded.job_id, uploaded.filename, uploaded.size, uploaded.id)
    try:
        return admission.record(request, resolved, audio)
    except FarmError as error:
        if error.code != "upload_used":
            raise
    return _record_copy(admission, request, resolved, audio)


def _record_copy(
    admission: Admission, request: JobRequest, resolved: Resolved, audio: Audio
) -> responses.Job:
    """Their upload serves any number of transcripts. Each of our jobs owns its recording."""
    admission.check_room()
    arrival = Arrival(admission.farm, admission.caller)
    arrival.begin(audio.size)
    try:
        admission.farm.storage.copy(objects.audio_key(audio.job_id), arrival.upload.key)
    except ClientError as error:
        # The transcript that owned it has just been deleted.
        if is_missing(error):
            raise upload_expired() from None
        raise
    return admission.record(request, resolved, replace(audio, job_id=arrival.job_id))
