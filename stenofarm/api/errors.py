"""Turns exceptions into responses, with a stable `code` and that code's status."""

import logging
import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Receive, Scope, Send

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
_HOW_TO_CONNECT = (
    "Open it with a WebSocket client, by ws:// or wss://. If you did, have the proxy in between "
    "pass on the headers Upgrade and Connection."
)
_HEADERS = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "unavailable": {"Retry-After": str(RETRY_AFTER_SECONDS)},
}


def install(app: FastAPI, websocket_paths: Sequence[str]) -> None:
    """Give every error a body, also that of a request which matches no route."""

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
        if request.scope["path"] in websocket_paths:
            message += f" This path also has a WebSocket. {_HOW_TO_CONNECT}"
        return error_response(request, FarmError(code, message), error.headers, error.status_code)

    async def on_no_route(scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette would refuse a WebSocket with a bare 403, which clients report as a wrong key.
        if scope["type"] == "websocket":
            known = ", ".join(websocket_paths)
            message = f"There is no WebSocket at {scope['path'][:100]!r}. The paths are {known}."
            response = error_response(HTTPConnection(scope), FarmError("not_found", message))
        elif scope["path"] in websocket_paths:
            error = FarmError("upgrade_required", f"This path is a WebSocket. {_HOW_TO_CONNECT}")
            headers = {"Upgrade": "websocket", "Connection": "Upgrade"}
            response = error_response(HTTPConnection(scope), error, headers)
        else:
            raise HTTPException(HTTPStatus.NOT_FOUND)
        await response(scope, receive, send)

    app.router.default = on_no_route

    @app.exception_handler(BodyError)
    def on_body_error(request: Request, error: BodyError) -> JSONResponse:
        return error_response(request, error, error.headers)

    @app.exception_handler(ClientDisconnect)
    def on_disconnect(request: Request, _: ClientDisconnect) -> JSONResponse:
        message = "The request ended before its body did."
        return error_response(request, FarmError("malformed_request", message))


def error_response(
    request: HTTPConnection,
    error: FarmError | BodyError,
    headers: Mapping[str, str] | None = None,
    status: int | None = None,
    body_fields: Mapping[str, str] | None = None,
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
    return JSONResponse({**form.body, **(body_fields or {})}, form.status, headers, form.media_type)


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
