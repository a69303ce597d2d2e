"""OpenAI's routes: transcriptions, translations and the list of models."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import BaseModel

from stenofarm.api.auth import Account, FarmDep, MayUseModel, authenticator, requires_scope
from stenofarm.api.dialects.openai import DIALECT
from stenofarm.api.dialects.openai.blocking import BlockingResponse
from stenofarm.api.dialects.openai.options import (
    DEFAULT_ALIAS,
    LIST_FIELDS,
    REFERENCES_FIELD,
    ResponseOptions,
    parse_response_options,
    read_references,
    translate,
)
from stenofarm.api.jobs.blocking import AwaitedJob
from stenofarm.api.jobs.form import FILE_FIELD
from stenofarm.api.jobs.receive import (
    ReferenceFields,
    openapi_body,
    openapi_form,
    request_media_type,
    submit_form,
)
from stenofarm.api.jobs.retries import MarkedRetrySubmitter
from stenofarm.api.jobs.submit import JobSubmitter
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import fleet
from stenofarm.options import SpeechTask
from stenofarm.schemas.request import JobRequest

router = APIRouter(prefix="/v1", tags=["OpenAI"])

Caller = Annotated[Account, Depends(authenticator(DIALECT))]
_HOW_TO_SEND = "Send a multipart form with the field `file` (curl -F file=@PATH)."
_IdempotencyKey = Annotated[str | None, Header(max_length=255)]


def _documented_body() -> dict[str, Any]:
    fields: dict[str, Any] = {name: {"type": "string"} for name in ("model", "language", "prompt")}
    fields |= ResponseOptions.model_json_schema()["properties"]
    fields[REFERENCES_FIELD] = {"type": "array", "items": {"type": "string"}, "default": []}
    schema = {"type": "object", "properties": fields, "required": [FILE_FIELD]}
    return openapi_body(openapi_form(schema))


@router.post("/audio/transcriptions", openapi_extra=_documented_body())
@requires_scope("submit")
async def create_transcription(
    request: Request, farm: FarmDep, caller: Caller, idempotency_key: _IdempotencyKey = None
) -> Response:
    return await _submit_and_wait("transcribe", request, farm, caller, idempotency_key)


@router.post("/audio/translations", openapi_extra=_documented_body())
@requires_scope("submit")
async def create_translation(
    request: Request, farm: FarmDep, caller: Caller, idempotency_key: _IdempotencyKey = None
) -> Response:
    return await _submit_and_wait("translate", request, farm, caller, idempotency_key)


async def _submit_and_wait(
    task: SpeechTask, request: Request, farm: Farm, caller: Account, key: str | None
) -> Response:
    if request_media_type(request) != b"multipart/form-data":
        raise FarmError("unsupported_media_type", _HOW_TO_SEND)
    # Their SDKs retry by themselves, with no idempotency key.
    is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
    submitter = (
        JobSubmitter(farm, caller, key, DIALECT)
        if key
        else MarkedRetrySubmitter(farm, caller, DIALECT, is_retry)
    )
    references = ReferenceFields(REFERENCES_FIELD, read_references)
    job, fields = await submit_form(
        submitter, request, partial(translate, task), LIST_FIELDS, references
    )
    if isinstance(job, JobRequest):
        raise FarmError("no_recording", f"The request has no recording. {_HOW_TO_SEND}")
    options = parse_response_options(fields)
    return await BlockingResponse(AwaitedJob(request, job.id), options).respond()


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    # Their schema requires a date, and a checkpoint has none.
    created: int = 0
    owned_by: str = "stenofarm"


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("/models")
def list_models(farm: FarmDep, may_use: MayUseModel) -> ModelList:
    """The default model, under both its names, and those being served that the caller may name."""
    with farm.database.transaction() as session:
        names = [
            DEFAULT_ALIAS,
            fleet.default_model(session),
            *filter(may_use, fleet.served_names(fleet.model_workers(session))),
        ]
    return ModelList(data=[Model(id=name) for name in dict.fromkeys(names)])


@router.get("/models/{model:path}")
def get_model(farm: FarmDep, may_use: MayUseModel, model: str) -> Model:
    for served in list_models(farm, may_use).data:
        if served.id == model:
            return served
    message = f"No worker serves {model[:100]!r}. GET /v1/models lists the models."
    raise FarmError("not_found", message)
