"""Deepgram's API at /v1/listen: its `Dialect`, with its errors and callbacks."""

import json
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote
from uuid import uuid4

from stenofarm.api.dialects.deepgram.results import write_result
from stenofarm.errors import FarmError
from stenofarm.models import audit
from stenofarm.models.database import Database
from stenofarm.models.dialects import Dialect, ErrorResponse, KeyHeader, WebhookRequest
from stenofarm.models.tables import Job, Json
from stenofarm.models.transcripts import TranscriptSource
from stenofarm.models.views import job_error
from stenofarm.services.s3 import Storage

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
        return [{"err_code": error.code, "err_msg": error.message, **request_id}]

    def webhook_request(
        self, database: Database, storage: Storage, job: Job, stored: str
    ) -> WebhookRequest:
        callback = (job.dialect_data or {})["callback"]
        method, headers = callback["method"], {"dg-token": callback["key_id"]}
        if "err_code" in json.loads(stored):
            return WebhookRequest(stored.encode(), method, headers)
        if job.transcript_key is None:
            raise FarmError("not_ready", "The transcript is being built again.")
        body = b"".join(write_result(job, TranscriptSource(database, storage, job).segment_fields))
        with database.transaction() as session:
            actor = audit.Actor("key", callback["key_id"])
            audit.record(session, job.tenant, actor, "transcript.read", job.id, detail="webhook")
        return WebhookRequest(body, method, headers)

    def event_type(self, webhook_body: Json) -> str:
        code = webhook_body.get("err_code")
        return {None: "job.completed", "cancelled": "job.cancelled"}.get(code, "job.failed")


DIALECT = Deepgram()
