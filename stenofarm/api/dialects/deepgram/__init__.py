"""Deepgram's API at /v1/listen: its `Dialect`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from uuid import uuid4

from stenofarm.models.dialects import Dialect, ErrorResponse, KeyHeader

if TYPE_CHECKING:
    from fastapi import APIRouter


class Deepgram(Dialect):
    name = "deepgram"
    path_prefixes = ("/v1/listen", "/v1/auth/")
    large_body_paths = ("/v1/listen",)
    key_header = KeyHeader("Authorization", "Token KEY", "TokenKey")

    def routers(self) -> Sequence["APIRouter"]:
        return []

    def format_error(self, status: int, code: str, message: str) -> ErrorResponse:
        body = {"err_code": code, "err_msg": message, "request_id": str(uuid4())}
        # Their users' programs expect 400 for invalid input.
        return ErrorResponse(400 if status == 422 else status, body)


DIALECT = Deepgram()
