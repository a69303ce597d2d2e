"""The bodies of /v1/batches, which the client parses too."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from stenofarm.schemas.responses import JobStatus
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.types import Notice, TranscriptFormat

ItemStatus = Literal[
    "queued", "processing", "completed", "unchanged", "skipped", "failed", "cancelled"
]
# What is started in a batch's first run, and in a retry.
STARTABLE: tuple[ItemStatus, ...] = ("queued", "failed", "cancelled")
# Among an item's warnings.
STALE_OUTPUTS = "stale_outputs"
_EXAMPLE = {"source": "s3://shows/audio/", "output": "s3://shows/transcripts/", "formats": ["srt"]}


class BatchRequest(BaseModel, extra="forbid", json_schema_extra={"examples": [_EXAMPLE]}):
    source: str = Field(description="`s3://bucket/prefix`: a folder, or else one recording.")
    output: str = Field(description="`s3://bucket/prefix`: the folder that mirrors the source.")
    formats: list[TranscriptFormat] = Field(["json"], min_length=1, max_length=100)
    cues: CueLimits = Field(DEFAULT_LIMITS, description="For the formats that have cues.")
    options: dict[str, Any] = Field({}, description="Those of a job, for each recording.")
    redo: bool = Field(False, description="Transcribe everything, and replace any output.")
    webhook_url: str | None = Field(None, description="Gets one POST, when the batch ends.")
    metadata: dict[str, Any] | None = Field(None, description="Given to each job too.")


class BatchCounts(BaseModel):
    """The batch's items by status."""

    total: int = Field(0, description="It grows while the source is being listed.")
    queued: int = 0
    processing: int = 0
    completed: int = Field(0, description="This batch wrote their outputs, or some of them.")
    unchanged: int = Field(0, description="Their outputs were up to date.")
    skipped: int = Field(0, description="They hold no audio, or another batch took them over.")
    failed: int = 0
    cancelled: int = 0


class Batch(BaseModel):
    id: str
    status: JobStatus = Field(description="A `completed` batch may have failed items.")
    progress: float = Field(description="From 0 to 1. It never falls.")
    message: str | None = Field(description="What the batch is waiting for, if anything.")
    error: Notice | None = Field(description="Why the batch as a whole could not go on.")
    counts: BatchCounts
    warning_counts: dict[str, int] = Field(description="Its items by their warnings' codes.")
    source: str
    output: str
    formats: list[str]
    cues: dict[str, Any]
    model: str
    options: dict[str, Any]
    metadata: dict[str, Any] | None
    webhook_url: str | None
    manifest: str | None = Field(description="Its `s3://` URL, once it is written.")
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None = Field(description="After a cancel, null until it has stopped.")

    @property
    def ended(self) -> bool:
        return self.ended_at is not None


class BatchPage(BaseModel):
    batches: list[Batch]
    next_cursor: str | None


class BatchItem(BaseModel):
    """One object of the source. Each line of the manifest is one of these."""

    key: str = Field(description="Below the source's prefix.")
    source: str = Field(description="Its `s3://` URL.")
    size: int
    etag: str
    status: ItemStatus
    job_id: str | None = Field(description="It may be an earlier batch's, or have been deleted.")
    outputs: dict[str, str] = Field(description="The `s3://` URL of each format, once written.")
    error: Notice | None = Field(description="Why it failed or was skipped.")
    warnings: list[str] = Field(description="Its job's warnings' codes, and `stale_outputs`.")


class BatchItemPage(BaseModel):
    items: list[BatchItem]
    next_cursor: str | None
