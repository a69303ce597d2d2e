"""How a job has ended, and what its webhook says, in AssemblyAI's terms."""

from typing import Literal

from sqlalchemy import ColumnElement, func

from stenofarm.models.tables import Job, Json
from stenofarm.models.views import job_error
from stenofarm.services.urls import masked

Status = Literal["queued", "processing", "completed", "error"]


def error_of(job: Job) -> str | None:
    if job.status == "cancelled":
        return "The job was cancelled."
    threshold = (job.dialect_data or {}).get("language_confidence_threshold") or 0
    if job.language_probability is not None and job.language_probability < threshold:
        return (
            f"The detected language {job.language!r} has a confidence of "
            f"{job.language_probability}, below the language_confidence_threshold of {threshold}."
        )
    return error.message if (error := job_error(job)) else None


def status_of(job: Job) -> Status:
    if job.status == "failed" or job.status == "cancelled" or error_of(job):
        return "error"
    return job.status


def has_status(status: Status) -> ColumnElement[bool]:
    """`status_of`, for a query."""
    threshold = Job.dialect_data["language_confidence_threshold"].as_float()
    is_doubtful = func.coalesce(Job.language_probability < threshold, False)
    if status == "error":
        return Job.status.in_(("failed", "cancelled")) | is_doubtful
    return (Job.status == status) & ~is_doubtful


def webhook_body(job: Job) -> Json:
    return {"transcript_id": job.id, "status": status_of(job)}


def webhook_headers(asked: Json | None) -> dict[str, str]:
    name = (asked or {}).get("webhook_auth_header_name")
    return {name: asked["webhook_auth_header_value"]} if asked and name else {}


def without_credentials(asked: Json | None) -> Json | None:
    """Give their options as a job's row may hold them."""
    return asked and {
        name: masked(value) if name in ("audio_url", "webhook_url") else value
        for name, value in asked.items()
        if name != "webhook_auth_header_value"
    }
