"""Gives every error a status and a stable `code`."""

import logging
import re
from collections.abc import Mapping
from difflib import get_close_matches
from http import HTTPStatus
from typing import get_origin

from fastapi import FastAPI, Request
from fastapi.dependencies.models import Dependant
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection

from stenofarm.api.limits import BodyError
from stenofarm.errors import FarmError, LimitError, describe_validation_errors, error_kind
from stenofarm.models import tables
from stenofarm.services.outages import OUTAGE_TYPES, unavailable_service
from stenofarm.services.s3 import is_missing

# MERGED FROM dialects:
# The form of an error: ours, or the one that another service's clients expect of its routes.

MAX_DETAIL_LENGTH = 4000
_ASSEMBLYAI_ROUTES = "/v2/"
_OPENAI_ROUTES = ("/v1/audio/", "/v1/models")
_WORTH_RETRYING = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.SERVICE_UNAVAILABLE,
)


def problem(
    request: Request, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    # A message may quote a request that was long, or not valid Unicode.
    if len(detail) > MAX_DETAIL_LENGTH:
        detail = f"{detail[: MAX_DETAIL_LENGTH // 2]}…{detail[-MAX_DETAIL_LENGTH // 2 :]}"
    detail, path = detail.encode(errors="replace").decode(), request.scope["path"]
    # Both services refuse with 400, and that is what their users' programs catch.
    theirs = HTTPStatus.BAD_REQUEST if status == HTTPStatus.UNPROCESSABLE_ENTITY else status
    if path.startswith(_ASSEMBLYAI_ROUTES):
        return JSONResponse({"error": detail, "code": code}, theirs, headers)
    if path.startswith(_OPENAI_ROUTES):
        # Their SDK would send the whole recording again after a 409 or a 500.
        advice = {"x-should-retry": "true" if status in _WORTH_RETRYING else "false"}
        return JSONResponse(
            openai_error(status, code, detail), theirs, {**(headers or {}), **advice}
        )
    body = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": int(status),
        "code": code,
        "detail": detail,
    }
    return JSONResponse(body, status, headers, "application/problem+json")


def openai_error(status: int, code: str, message: str) -> dict[str, object]:
    kind = "invalid_request_error" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


# MERGED FROM problems:

logger = logging.getLogger(__name__)

RETRY_AFTER_SECONDS = 3
_HEADERS = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "unavailable": {"Retry-After": str(RETRY_AFTER_SECONDS)},
}


def as_refusal(error: Exception, job_id: str = "") -> FarmError:
    """Give what the client is told of any failure, and log what it is not told."""
    if isinstance(error, FarmError):
        return error
    subject = {"job_id": job_id} if re.fullmatch(tables.ID_PATTERN, job_id) else {}
    if missing := unavailable_service(error):
        logger.warning("A request could not reach %s", missing, extra=subject)
        return FarmError("unavailable", f"The farm cannot reach {missing}. Try again shortly.")
    if subject and is_missing(error):
        logger.warning("An object is gone", extra=subject)
        return data_gone()
    logger.error("A request failed", exc_info=error, extra=subject)
    return FarmError("internal_error", "The farm failed. Its log has the details.")


def data_gone() -> FarmError:
    return FarmError("not_found", "The job's data is gone. It may just have been erased.")


def install(app: FastAPI) -> None:
    def failed(request: Request, cause: Exception) -> JSONResponse:
        error = as_refusal(cause, request.path_params.get("job_id", ""))
        status = error_kind(error.code).status or HTTPStatus.UNPROCESSABLE_ENTITY
        return problem(request, status, error.code, error.message, _HEADERS.get(error.code))

    # Starlette drops the connection after the handler for `Exception`, so others have their own.
    for kind in (FarmError, *OUTAGE_TYPES, Exception):
        app.add_exception_handler(kind, failed)

    @app.exception_handler(LimitError)
    def limited(request: Request, error: LimitError) -> JSONResponse:
        return problem(
            request, 429, error.code, error.message, {"Retry-After": str(error.retry_after)}
        )

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        return problem(
            request, 422, "invalid_parameter", describe_validation_errors(error.errors(), skip=1)
        )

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


# MERGED FROM queries:
# Refuses the query parameters that a route would ignore.
# A filter that is ignored lists every job, and a script may go on to delete them.


async def refuse_ignored_parameters(request: HTTPConnection) -> None:
    route, query = request.scope["route"], request.query_params
    # A WebSocket checks its own once it is open: a browser cannot read a refused handshake.
    if not query or not isinstance(route, APIRoute):
        return
    declared = _declared(route.dependant)
    for name in query:
        if name not in declared:
            raise _unknown(name, list(declared), request, route)
        if len(set(query.getlist(name))) > 1 and get_origin(declared[name]) not in (list, tuple):
            raise FarmError("invalid_parameter", f"{name}: it takes one value. Give it once.")


def _declared(dependant: Dependant) -> dict[str, object]:
    """Give the type of each query parameter of a route and its dependencies, by name."""
    declared: dict[str, object] = {}
    for field in dependant.query_params:
        kind = field.field_info.annotation
        if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            declared |= {name: each.annotation for name, each in kind.model_fields.items()}
        else:
            declared[field.alias] = kind
    for dependency in dependant.dependencies:
        declared |= _declared(dependency)
    return declared


def _unknown(name: str, known: list[str], request: HTTPConnection, route: APIRoute) -> FarmError:
    if name == "ticket" and "authorization" not in request.headers:
        message = "A ticket opens only a recording or /v1/live. Send a key to this route."
        return FarmError("unauthorized", message)
    if route.body_field or "requestBody" in (route.openapi_extra or {}):
        return FarmError("unknown_option", f"Give {name[:100]!r} in the body, not in the URL.")
    if close := get_close_matches(name[:100], known, n=1):
        hint = f"Did you mean {close[0]}?"
    else:
        hint = f"It takes {', '.join(known) or 'none'}."
    message = f"This route has no query parameter {name[:100]!r}. {hint}"
    return FarmError("invalid_parameter", message)
