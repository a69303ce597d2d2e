"""Turns exceptions into responses, with a stable `code` and that code's status."""

import logging
import re
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from stenofarm.api.request_limits import BodyError
from stenofarm.errors import (
    FarmError,
    LimitError,
    data_gone,
    describe_validation_errors,
    error_kind,
    is_farm_fault,
)
from stenofarm.models import tables
from stenofarm.models.dialects import dialect_for_path
from stenofarm.services.outages import OUTAGE_TYPES, unavailable_service
from stenofarm.services.s3 import is_missing

logger = logging.getLogger(__name__)

MAX_DETAIL_LENGTH = 4000
RETRY_AFTER_SECONDS = 3
_HEADERS = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "unavailable": {"Retry-After": str(RETRY_AFTER_SECONDS)},
}


def install(app: FastAPI) -> None:
    def on_error(request: Request, cause: Exception) -> JSONResponse:
        error = to_farm_error(cause, request.path_params.get("job_id", ""))
        if isinstance(error, LimitError):
            return error_response(request, error, {"Retry-After": str(error.retry_after)})
        return error_response(request, error, _HEADERS.get(error.code))

    # Starlette drops the connection after the handler for `Exception`, so others have their own.
    for kind in (FarmError, *OUTAGE_TYPES, Exception):
        app.add_exception_handler(kind, on_error)

    @app.exception_handler(RequestValidationError)
    def on_invalid_parameter(request: Request, error: RequestValidationError) -> JSONResponse:
        message = describe_validation_errors(error.errors(), skip=1)
        return error_response(request, FarmError("invalid_parameter", message))

    @app.exception_handler(HTTPException)
    def on_routing_error(request: Request, error: HTTPException) -> JSONResponse:
        code = HTTPStatus(error.status_code).name.lower()
        message = f"{error.detail}. GET /openapi.json lists the routes."
        return error_response(request, FarmError(code, message), error.headers, error.status_code)

    @app.exception_handler(BodyError)
    def on_body_error(request: Request, error: BodyError) -> JSONResponse:
        return error_response(request, error, error.headers)

    @app.exception_handler(ClientDisconnect)
    def on_disconnect(request: Request, _: ClientDisconnect) -> JSONResponse:
        message = "The request ended before its body did."
        return error_response(request, FarmError("malformed_request", message))


def error_response(
    request: Request,
    error: FarmError | BodyError,
    headers: Mapping[str, str] | None = None,
    status: int | None = None,
) -> JSONResponse:
    """Render an error in the dialect of the request's path. The status defaults to its code's."""
    # A message may quote a request that was long, or not valid Unicode.
    if len(message := error.message) > MAX_DETAIL_LENGTH:
        message = f"{message[: MAX_DETAIL_LENGTH // 2]}…{message[-MAX_DETAIL_LENGTH // 2 :]}"
    is_ours = is_farm_fault(error.code)
    usual = HTTPStatus.SERVICE_UNAVAILABLE if is_ours else HTTPStatus.UNPROCESSABLE_ENTITY
    status = status or error_kind(error.code).status or usual
    dialect = dialect_for_path(request.scope["path"])
    form = dialect.format_error(status, error.code, message.encode(errors="replace").decode())
    headers = {**(headers or {}), **form.headers}
    return JSONResponse(form.body, form.status, headers, form.media_type)


def to_farm_error(error: Exception, job_id: str = "") -> FarmError:
    """Convert any exception to the error that the client sees, and log what it hides."""
    if isinstance(error, FarmError):
        return error
    subject = {"job_id": job_id} if re.fullmatch(tables.ID_PATTERN, job_id) else {}
    if service := unavailable_service(error):
        logger.warning("A request could not reach %s", service, extra=subject)
        return FarmError("unavailable", f"The farm cannot reach {service}. Try again shortly.")
    if subject and is_missing(error):
        logger.warning("An object is gone", extra=subject)
        return data_gone()
    logger.error("A request failed", exc_info=error, extra=subject)
    return FarmError("internal_error", "The farm failed. Its log has the details.")
