"""Gives every error a status and a stable `code`."""

import logging
import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stenofarm.api.bodies import BodyError
from stenofarm.api.dialects import problem
from stenofarm.errors import LimitError, PermanentError
from stenofarm.models import ids
from stenofarm.outages import OUTAGE_TYPES, outage
from stenofarm.storage import is_missing

logger = logging.getLogger(__name__)

RETRY_AFTER_SECONDS = 3
MAX_FAULTS = 5
# Any other code is a request that was understood and refused: 422.
_STATUSES = {
    "malformed_request": HTTPStatus.BAD_REQUEST,
    "unauthorized": HTTPStatus.UNAUTHORIZED,
    "not_found": HTTPStatus.NOT_FOUND,
    "idempotency_conflict": HTTPStatus.CONFLICT,
    "job_ended": HTTPStatus.CONFLICT,
    "no_transcript": HTTPStatus.CONFLICT,
    "not_ready": HTTPStatus.CONFLICT,
    "upload_incomplete": HTTPStatus.CONFLICT,
    "upload_used": HTTPStatus.CONFLICT,
    "credentials_erased": HTTPStatus.CONFLICT,
    "recording_lost": HTTPStatus.GONE,
    "transcript_lost": HTTPStatus.GONE,
    "disk_full": HTTPStatus.INSUFFICIENT_STORAGE,
    "storage_limit": HTTPStatus.FORBIDDEN,
    "model_refused": HTTPStatus.FORBIDDEN,
    "too_large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "unsupported_media_type": HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    "bad_setting": HTTPStatus.INTERNAL_SERVER_ERROR,
    "internal_error": HTTPStatus.INTERNAL_SERVER_ERROR,
    "schema_outdated": HTTPStatus.INTERNAL_SERVER_ERROR,
    "unavailable": HTTPStatus.SERVICE_UNAVAILABLE,
}
_HEADERS = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "unavailable": {"Retry-After": str(RETRY_AFTER_SECONDS)},
}
# A job that fails with any other code has failed through no fault of its client's.
_FAULTS_OF_THE_REQUEST = frozenset(
    {"empty_file", "not_media", "no_audio", "no_such_track", "too_many_channels"}
    | {"storage_limit", "credentials_erased"}
    | {"too_long", "too_large", "upload_corrupt", "fetch_failed"}
    | {"address_refused", "bucket_refused", "unknown_language", "unknown_filter", "invalid_option"}
)


def is_fault_of_the_farm(job_error_code: str) -> bool:
    """Other services' clients take a 400 to mean that the recording or the options are bad."""
    return job_error_code not in _FAULTS_OF_THE_REQUEST


def describe(faults: Sequence[Mapping[str, Any]], skip: int = 0) -> str:
    """The first few of Pydantic's errors as sentences, each beginning with its field's name."""
    sentences = [
        f"{'.'.join(map(str, fault['loc'][skip:] or fault['loc']))[:100]}: "
        f"{fault['msg'].removeprefix('Value error, ').rstrip('.')[:500]}."
        for fault in faults[:MAX_FAULTS]
    ]
    if len(faults) > MAX_FAULTS:
        sentences.append(f"There are {len(faults) - MAX_FAULTS} more faults.")
    return " ".join(sentences)


def as_refusal(error: Exception, job_id: str = "") -> PermanentError:
    """Give what the client is told of any failure, and log what it is not told."""
    if isinstance(error, PermanentError):
        return error
    subject = {"job_id": job_id} if re.fullmatch(ids.PATTERN, job_id) else {}
    if missing := outage(error):
        logger.warning("A request could not reach %s", missing, extra=subject)
        return PermanentError("unavailable", f"The farm cannot reach {missing}. Try again shortly.")
    if subject and is_missing(error):
        logger.warning("An object is gone", extra=subject)
        return data_gone()
    logger.error("A request failed", exc_info=error, extra=subject)
    return PermanentError("internal_error", "The farm failed. Its log has the details.")


def data_gone() -> PermanentError:
    return PermanentError("not_found", "The job's data is gone. It may just have been erased.")


def install(app: FastAPI) -> None:
    def failed(request: Request, cause: Exception) -> JSONResponse:
        error = as_refusal(cause, request.path_params.get("job_id", ""))
        status = _STATUSES.get(error.code, HTTPStatus.UNPROCESSABLE_ENTITY)
        return problem(request, status, error.code, error.message, _HEADERS.get(error.code))

    # Starlette drops the connection after the handler for `Exception`, so others have their own.
    for kind in (PermanentError, *OUTAGE_TYPES, Exception):
        app.add_exception_handler(kind, failed)

    @app.exception_handler(LimitError)
    def limited(request: Request, error: LimitError) -> JSONResponse:
        return problem(
            request, 429, error.code, error.message, {"Retry-After": str(error.retry_after)}
        )

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        return problem(request, 422, "invalid_parameter", describe(error.errors(), skip=1))

    @app.exception_handler(HTTPException)
    def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        code = HTTPStatus(error.status_code).name.lower()
        detail = f"{error.detail}. GET /openapi.json lists the routes."
        return problem(request, error.status_code, code, detail, error.headers)

    @app.exception_handler(BodyError)
    def bad_body(request: Request, error: BodyError) -> JSONResponse:
        return problem(request, error.status_code, error.code, error.detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    def abandoned(request: Request, _: ClientDisconnect) -> JSONResponse:
        return problem(request, 400, "malformed_request", "The request ended before its body did.")
