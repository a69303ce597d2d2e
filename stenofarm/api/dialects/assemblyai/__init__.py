"""AssemblyAI's API under /v2: its `Dialect`, and a job's status in its terms."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from sqlalchemy import ColumnElement, func

from stenofarm.models.dialects import Dialect, ErrorResponse, KeyHeader
from stenofarm.models.tables import Job, Json
from stenofarm.models.views import job_error
from stenofarm.services.urls import masked

if TYPE_CHECKING:
    from fastapi import APIRouter

Status = Literal["queued", "processing", "completed", "error"]


class AssemblyAI(Dialect):
    name = "assemblyai"
    path_prefixes = ("/v2/",)
    large_body_paths = ("/v2/upload",)
    key_header = KeyHeader("Authorization", "KEY", "BareKey")

    def routers(self) -> Sequence["APIRouter"]:
        from stenofarm.api.dialects.assemblyai.routes import router

        return [router]

    def format_error(self, status: int, code: str, message: str) -> ErrorResponse:
        # Their users' programs expect 400 for invalid input.
        return ErrorResponse(400 if status == 422 else status, {"error": message, "code": code})

    def webhook_body(self, job: Job) -> Json:
        return {"transcript_id": job.id, "status": transcript_status(job)}

    def event_type(self, webhook_body: Json) -> str:
        return f"transcript.{webhook_body['status']}"

    def webhook_headers(self, data: Json) -> dict[str, str]:
        name = data.get("webhook_auth_header_name")
        return {name: data["webhook_auth_header_value"]} if name else {}

    def without_secrets(self, data: Json) -> Json:
        return {
            name: masked(value) if name in ("audio_url", "webhook_url") else value
            for name, value in data.items()
            if name != "webhook_auth_header_value"
        }


DIALECT = AssemblyAI()


def request_data(job: Job) -> Json:
    """Return the options that a job was submitted with, if it came through this dialect."""
    return (job.dialect_data or {}) if job.dialect == DIALECT.name else {}


def transcript_status(job: Job) -> Status:
    if job.status == "failed" or job.status == "cancelled" or transcript_error(job):
        return "error"
    return job.status


def status_condition(status: Status) -> ColumnElement[bool]:
    """Return `transcript_status(job) == status` as an SQL condition."""
    threshold = Job.dialect_data["language_confidence_threshold"].as_float()
    is_below = (Job.dialect == DIALECT.name) & (Job.language_probability < threshold)
    is_low_confidence = func.coalesce(is_below, False)
    if status == "error":
        return Job.status.in_(("failed", "cancelled")) | is_low_confidence
    return (Job.status == status) & ~is_low_confidence


def transcript_error(job: Job) -> str | None:
    if job.status == "cancelled":
        return "The job was cancelled."
    threshold = request_data(job).get("language_confidence_threshold") or 0
    if job.language_probability is not None and job.language_probability < threshold:
        return (
            f"The detected language {job.language!r} has a confidence of "
            f"{job.language_probability}, below the language_confidence_threshold of {threshold}."
        )
    return error.message if (error := job_error(job)) else None
