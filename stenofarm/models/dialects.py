"""`Dialect`: all that the farm needs to know of another service's API, and the registry of them.

To add one, make a folder in `stenofarm/api/dialects/` whose `__init__.py` defines `DIALECT`, and
list it in `DIALECT_NAMES`. Any worker may end a job and so write its webhook, and workers do not
load FastAPI. So `__init__.py` must not either: it imports its routes only inside `routers`.
"""

from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from stenofarm.models.database import Database
from stenofarm.models.tables import Job, Json
from stenofarm.models.views import job_view

if TYPE_CHECKING:
    from fastapi import APIRouter

    from stenofarm.models.transcripts import TranscriptSource

# Folder names. They are stored in `Job.dialect`.
DIALECT_NAMES = ("assemblyai", "deepgram", "openai")

# Given the id of a key, it audits a read by that key and returns the job's transcript.
TranscriptOpener = Callable[[str], "TranscriptSource"]


class KeyHeader(NamedTuple):
    """A request header whose last word is the API key."""

    name: str
    # The header's value, as an error message shows it.
    template: str
    openapi_scheme: str


class ErrorResponse(NamedTuple):
    status: int
    body: Json
    headers: Mapping[str, str] = {}
    media_type: str = "application/json"


class WebhookRequest(NamedTuple):
    body: bytes
    method: str = "POST"
    # Not for secrets: those belong in `Dialect.webhook_headers`.
    headers: Mapping[str, str] = {}


class Dialect:
    """An API onto the farm's jobs. A subclass overrides what differs from the native API."""

    name = "native"
    # Errors under these paths take the form of `format_error`.
    path_prefixes: tuple[str, ...] = ()
    # Routes that stream their bodies under limits of their own. Others take only a little JSON.
    # `*` stands for an id.
    large_body_paths: tuple[str, ...] = (
        "/v1/jobs",
        "/v1/voices",
        "/v1/batches",
        "/v1/jobs/*/revisions",
    )
    # None is a bearer token.
    key_header: KeyHeader | None = None

    def routers(self) -> Sequence["APIRouter"]:
        """Return the HTTP and WebSocket routes. The native ones are listed in `api/app.py`."""
        return ()

    def format_error(self, status: int, code: str, message: str) -> ErrorResponse:
        """Natively, an error is a problem document (RFC 9457)."""
        problem = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": int(status)}
        body = {**problem, "code": code, "detail": message}
        return ErrorResponse(status, body, media_type="application/problem+json")

    def webhook_bodies(self, job: Job) -> list[Json]:
        """Return the events of a job that is ending. Each is stored, and delivered on its own."""
        data = job_view(job).model_dump(mode="json")
        return [{"type": f"job.{job.status}", "timestamp": data["ended_at"], "data": data}]

    def webhook_request(
        self, database: Database, job: Job, stored: str, open_transcript: TranscriptOpener
    ) -> WebhookRequest:
        """Return what one attempt sends for an event. A dialect adds here what no row may hold.

        No transaction is open. A `FarmError` fails the attempt, with its message in the log.
        """
        return WebhookRequest(stored.encode())

    def event_type(self, webhook_body: Json) -> str:
        """Return an event's type for the delivery log."""
        return str(webhook_body.get("type", "job.ended"))

    def webhook_headers(self, data: Json) -> dict[str, str]:
        """Return the headers that the client asked for. They are stored as credentials."""
        return {}

    def without_secrets(self, data: Json) -> Json:
        """Return the part of a request's dialect data that `Job.dialect_data` may hold."""
        return data


NATIVE = Dialect()


def all_dialects() -> list[Dialect]:
    return [*map(_load, DIALECT_NAMES), NATIVE]


def dialect_for_path(path: str) -> Dialect:
    return next((each for each in all_dialects() if path.startswith(each.path_prefixes)), NATIVE)


def dialect_for_job(job: Job) -> Dialect:
    """Return the dialect of a job's data. One that only a newer API knows counts as native."""
    return _load(job.dialect) if job.dialect_data and job.dialect in DIALECT_NAMES else NATIVE


def _load(name: str) -> Dialect:
    dialect: Dialect = import_module(f"stenofarm.api.dialects.{name}").DIALECT
    return dialect
