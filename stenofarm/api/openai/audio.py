"""POST /v1/audio/transcriptions and /v1/audio/translations."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response

from stenofarm.api.auth import Account, Caller, TheFarm
from stenofarm.api.jobs.receive import FILE_FIELD, media_type_of, submit_form
from stenofarm.api.jobs.submit import Admission
from stenofarm.api.openai.answering import Answer
from stenofarm.api.openai.attaching import Attaching
from stenofarm.api.openai.options import LISTS, Asked, read_asked, translate
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.options import Task
from stenofarm.schemas.request import JobRequest

router = APIRouter(prefix="/v1/audio", tags=["OpenAI"])

_HOW_TO_SEND = "Send a multipart form with the field `file` (curl -F file=@PATH)."
_IdempotencyKey = Annotated[str | None, Header(max_length=255)]


def _documented_body() -> dict[str, Any]:
    properties = {
        FILE_FIELD: {"type": "string", "format": "binary"},
        **{name: {"type": "string"} for name in ("model", "language", "prompt")},
        **Asked.model_json_schema()["properties"],
    }
    schema = {"type": "object", "properties": properties, "required": [FILE_FIELD]}
    return {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    }


@router.post("/transcriptions", openapi_extra=_documented_body())
async def create_transcription(
    request: Request, farm: TheFarm, caller: Caller, idempotency_key: _IdempotencyKey = None
) -> Response:
    return await _run("transcribe", request, farm, caller, idempotency_key)


@router.post("/translations", openapi_extra=_documented_body())
async def create_translation(
    request: Request, farm: TheFarm, caller: Caller, idempotency_key: _IdempotencyKey = None
) -> Response:
    return await _run("translate", request, farm, caller, idempotency_key)


async def _run(
    task: Task, request: Request, farm: Farm, caller: Account, key: str | None
) -> Response:
    if media_type_of(request) != b"multipart/form-data":
        raise FarmError("unsupported_media_type", _HOW_TO_SEND)
    admission = Admission(farm, caller, key) if key else Attaching(farm, caller, request)
    job, fields = await submit_form(admission, request, partial(translate, task), LISTS)
    if isinstance(job, JobRequest):
        raise FarmError("no_recording", f"The request has no recording. {_HOW_TO_SEND}")
    return await Answer(request, farm, caller.tenant, job.id, read_asked(fields)).respond()
