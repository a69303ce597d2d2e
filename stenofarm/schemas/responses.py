"""The native API's response bodies, which the client parses too."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from stenofarm.transcript.types import Notice

JobStatus = Literal["queued", "processing", "completed", "failed", "cancelled"]
AudioState = Literal["pending", "original", "masked", "erased"]
WorkerState = Literal["loading", "ready", "refused"]

ACTIVE: tuple[JobStatus, ...] = ("queued", "processing")


class Job(BaseModel):
    id: str
    status: JobStatus
    progress: float = Field(description="From 0 to 1. It never falls.")
    message: str | None = Field(description="What the job is waiting for, if anything.")
    error: Notice | None
    warnings: list[Notice] = Field([], description="What failed without failing the job.")
    model: str = Field(
        description="`auto` until the farm has chosen one. At the end, the first of `models`."
    )
    models: list[str] = Field([], description="Those that wrote the transcript, most speech first.")
    accelerators: dict[str, float] = Field(
        {}, description="The seconds of audio that each kind of worker has transcribed."
    )
    options: dict[str, Any]
    metadata: dict[str, Any] | None
    webhook_url: str | None
    audio_url: str | None
    filename: str | None
    audio_state: AudioState = Field(
        "original",
        description="What the audio route gives. `pending` until it is fetched, or masked.",
    )
    audio_bytes: int | None = Field(description="Of the audio that is stored.")
    audio_sha256: str | None = Field(description="Of the recording as it was sent.")
    duration: float | None = Field(description="Seconds, once the whole recording is decoded.")
    language: str | None
    language_probability: float | None
    revision: int = Field(0, description="Of its transcript. 0 is the machine's.")
    batch_id: str | None = Field(None, description="The batch that created it.")
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    @property
    def ended(self) -> bool:
        return self.status not in ACTIVE


class JobPage(BaseModel):
    jobs: list[Job]
    next_cursor: str | None


class UploadPart(BaseModel):
    number: int
    offset: int
    size: int
    url: str = Field(description="PUT exactly these bytes here, with no key, within an hour.")


class Upload(BaseModel):
    id: str
    size: int
    expires_at: datetime = Field(description="Each look at the upload moves this on.")
    missing: list[UploadPart]


class WebhookAttempt(BaseModel):
    at: datetime
    seconds: float
    status_code: int | None
    error: str | None = Field(description="Null if the receiver accepted the event.")


class WebhookEvent(BaseModel):
    id: str = Field(description="The `webhook-id` of each attempt.")
    type: str
    created_at: datetime
    delivered_at: datetime | None
    next_attempt_at: datetime | None
    attempts: list[WebhookAttempt]


class WebhookLog(BaseModel):
    events: list[WebhookEvent]


class WebhookSecret(BaseModel):
    secret: str
    previous_expires_at: datetime = Field(description="Until then, both secrets sign.")


class Limits(BaseModel):
    """Null is no limit."""

    requests_per_minute: int | None
    queued_jobs: int | None
    stored_bytes: int | None = Field(None, description="Of its recordings, in all.")
    uploads: int | None = Field(None, description="Request bodies under way at one API at once.")


class UsageDay(BaseModel):
    day: date = Field(description="In UTC.")
    audio_seconds: float
    jobs: int = Field(description="Those that completed.")


class Usage(BaseModel):
    tenant: str
    audio_seconds: float
    jobs: int
    days: list[UsageDay]
    limits: Limits


class Worker(BaseModel):
    id: str
    model: str
    fallback_model: str | None = Field(
        None, description="Loaded when first needed, for what its own model cannot do."
    )
    accelerator: str
    device: str | None = None
    slots: int = Field(0, description="The tasks that it runs at once.")
    speed: float | None = Field(None, description="Of its recent tasks, each in times real time.")
    state: WorkerState
    detail: str | None
    started_at: datetime
    seen_at: datetime


class Fleet(BaseModel):
    default_model: str
    workers: list[Worker]


class Backlog(BaseModel):
    model: str
    accelerator: str = Field(description="`any`, unless the jobs are pinned.")
    audio_seconds: float


class Load(BaseModel):
    """Of the models that the caller may name."""

    backlog: list[Backlog]
    running: dict[str, int] = Field(description="The tasks that each worker has in hand.")
    throughput: float = Field(description="Audio seconds a second, at the workers' recent speeds.")


class Ticket(BaseModel):
    ticket: str
    expires_at: datetime


class Voice(BaseModel):
    id: str
    name: str
    seconds: float = Field(description="Of the speech that it was enrolled from.")
    network: str = Field(description="Only jobs diarized with this embedding network can name it.")
    created_at: datetime


class VoiceList(BaseModel):
    voices: list[Voice]
