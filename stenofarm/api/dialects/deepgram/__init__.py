"""Deepgram's API at /v1/listen: its `Dialect`, with its errors and callbacks."""

import json
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote
from uuid import uuid4

from stenofarm.api.dialects.deepgram.results import write_result
from stenofarm.errors import FarmError
from stenofarm.models.database import Database
from stenofarm.models.dialects import (
    Dialect,
    ErrorResponse,
    KeyHeader,
    TranscriptOpener,
    WebhookRequest,
)
from stenofarm.models.tables import Job, Json
from stenofarm.models.views import job_error

if TYPE_CHECKING:
    from fastapi import APIRouter

_HEADER_TEXT, _MAX_HEADER_LENGTH = f"{string.punctuation} ", 1000


class Deepgram(Dialect):
    name = "deepgram"
    path_prefixes = ("/v1/listen", "/v1/auth/")
    large_body_paths = ("/v1/listen",)
    key_header = KeyHeader("Authorization", "Token KEY", "TokenKey")

    def routers(self) -> Sequence["APIRouter"]:
        from stenofarm.api.dialects.deepgram import routes, stream

        return [routes.router, stream.router]

    def format_error(self, status: int, code: str, message: str) -> ErrorResponse:
        message = _with_their_options(message)
        body = {"err_code": code, "err_msg": message, "request_id": str(uuid4())}
        # Some WebSocket clients show only the headers of a refused handshake.
        headers = {"dg-error": quote(message, _HEADER_TEXT)[:_MAX_HEADER_LENGTH].strip()}
        # Their users' programs expect 400 for invalid input. After a 409 their SDK would upload
        # the whole recording again.
        return ErrorResponse(400 if status in (409, 422) else status, body, headers)

    def webhook_bodies(self, job: Job) -> list[Json]:
        """A result is not stored in its event: `webhook_request` writes it for each attempt."""
        request_id = {"request_id": job.id}
        if job.status == "completed":
            return [request_id]
        error = job_error(job) or FarmError("cancelled", "The job was cancelled.")
        message = _with_their_options(error.message)
        return [{"err_code": error.code, "err_msg": message, **request_id}]

    def webhook_request(
        self, database: Database, job: Job, stored: str, open_transcript: TranscriptOpener
    ) -> WebhookRequest:
        callback = (job.dialect_data or {})["callback"]
        method, headers = callback["method"], {"dg-token": callback["key_id"]}
        if "err_code" in json.loads(stored):
            return WebhookRequest(stored.encode(), method, headers)
        body = b"".join(write_result(job, open_transcript(callback["key_id"]).segment_fields))
        return WebhookRequest(body, method, headers)

    def event_type(self, webhook_body: Json) -> str:
        code = webhook_body.get("err_code")
        return {None: "job.completed", "cancelled": "job.cancelled"}.get(code, "job.failed")


def _with_their_options(message: str) -> str:
    """Reword the advice for an unreadable file, which names options that their clients lack."""
    cause, advice, _ = message.partition("For raw audio without a header")
    if not advice:
        return message
    return (
        f"{cause}{advice}, give both encoding (linear16, linear32, mulaw or alaw) and sample_rate "
        "in the query, and channels if it has several."
    )


DIALECT = Deepgram()
