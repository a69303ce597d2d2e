"""OpenAI's audio and realtime APIs: their `Dialect`. It stores no data, and has no webhooks."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING

from stenofarm.models.dialects import Dialect, ErrorResponse

if TYPE_CHECKING:
    from fastapi import APIRouter

_RETRYABLE_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.SERVICE_UNAVAILABLE,
)


class OpenAI(Dialect):
    name = "openai"
    path_prefixes = ("/v1/audio/", "/v1/models", "/v1/realtime")
    large_body_paths = ("/v1/audio/transcriptions", "/v1/audio/translations")

    def routers(self) -> Sequence["APIRouter"]:
        from stenofarm.api.dialects.openai import realtime, routes

        return [routes.router, realtime.router]

    def format_error(self, status: int, code: str, message: str) -> ErrorResponse:
        kind = "invalid_request_error" if status < 500 else "server_error"
        body = {"error": {"message": message, "type": kind, "param": None, "code": code}}
        # Their SDK would upload the whole recording again after a 409 or a 500.
        headers = {"x-should-retry": "true" if status in _RETRYABLE_STATUSES else "false"}
        # Their users' programs expect 400 for invalid input.
        return ErrorResponse(400 if status == 422 else status, body, headers)


DIALECT = OpenAI()
