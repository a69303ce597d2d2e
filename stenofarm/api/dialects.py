"""The form of an error: ours, or the one that another service's clients expect of its routes."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import Request
from fastapi.responses import JSONResponse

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
