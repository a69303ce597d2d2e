"""The declared schema. A change here needs a migration.

An attribute whose column has another name gives that name first in `mapped_column`.
"""

import secrets
import time
from datetime import date, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    DateTime,
    ForeignKey,
    Identity,
    Index,
    Integer,
    MetaData,
    Text,
    UniqueConstraint,
    false,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from stenofarm.hardware.devices import UNPINNED, Accelerator
from stenofarm.models.stages import TaskKind
from stenofarm.options import JobOptions
from stenofarm.schemas.batches import STARTABLE, ItemStatus
from stenofarm.schemas.controls import Scope
from stenofarm.schemas.responses import AudioState, JobStatus, WorkerState
from stenofarm.transcript.types import LACKS_SPEAKERS, TranscriptFormat

TaskState = Literal["ready", "sent", "running", "done", "failed", "cancelled"]
OPEN_STATES: tuple[TaskState, ...] = ("ready", "sent", "running")
StreamState = Literal["new", "waiting", "running"]
Json = dict[str, Any]
ID_PATTERN = r"^[a-z]+_[0-9a-f]{30}$"
BATCH_PREFIX = "batch_"
# The jobs whose transcripts are missing from the search index.
UNINDEXED = (
    "transcript_key IS NOT NULL AND indexed_key IS DISTINCT FROM transcript_key "
    "AND deleted_at IS NULL"
)


def new_id(prefix: str) -> str:
    """Return an id that sorts by its time of creation, and cannot be guessed."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(8)}"


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "fk": "%(table_name)s_%(column_0_name)s_fkey",
            "uq": "%(table_name)s_%(column_0_N_name)s_key",
            "ix": "%(table_name)s_%(column_0_N_name)s_idx",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        int: BigInteger,
        datetime: DateTime(timezone=True),
        Json: JSONB(none_as_null=True),
        Accelerator: Text,
        ItemStatus: Text,
        JobStatus: Text,
        Scope: Text,
        StreamState: Text,
        TaskKind: Text,
        TaskState: Text,
        WorkerState: Text,
    }


class FarmSetting(Base):
    """A value that every part of one farm must agree on."""

    __tablename__ = "farm_settings"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class Tenant(Base):
    __tablename__ = "tenants"

    name: Mapped[str] = mapped_column(primary_key=True)
    webhook_secret: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(server_default=func.now())

    # After a rotation, the secret before it also signs for a while.
    previous_secret: Mapped[str | None]
    previous_secret_until: Mapped[datetime | None]
    # The digests of secrets that were rotated away, so that an old setting cannot bring one back.
    retired_secrets: Mapped[list[str]] = mapped_column(JSONB, server_default="[]")

    # Null means the farm's setting, and 0 no limit.
    requests_per_minute: Mapped[int | None]
    queued_jobs: Mapped[int | None]
    stored_bytes: Mapped[int | None]
    # The rate limit's state: GCRA's theoretical arrival time.
    rate_clock: Mapped[datetime | None]
    # The models that it may use beside the default, as of its last request. Workers choose among
    # them for `auto`, and may lack the API's settings.
    shared_models: Mapped[list[str] | None] = mapped_column(JSONB(none_as_null=True))

    # The retention that the tenant chose. Null means the operator's limit.
    audio_days: Mapped[float | None]
    transcript_days: Mapped[float | None]
    # That limit. Null means the farm's setting, and infinity none.
    max_audio_days: Mapped[float | None]
    max_transcript_days: Mapped[float | None]


class DailyUsage(Base):
    """What a tenant had transcribed in one day of UTC. It outlives the jobs."""

    __tablename__ = "daily_usage"

    tenant: Mapped[str] = mapped_column(ForeignKey("tenants.name"), primary_key=True)
    day: Mapped[date] = mapped_column(primary_key=True)
    samples: Mapped[int]
    jobs: Mapped[int]


class Counter(Base):
    """A monotonic metric. It is kept here, so that any API can report the whole farm's."""

    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    # The values of its labels, separated by spaces.
    labels: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float]


class ApiKey(Base):
    __tablename__ = "api_keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str] = mapped_column(ForeignKey("tenants.name"))
    # A key has one of these: the second if it has a lesser scope or an expiry. An API from before
    # migration 0013 would enforce neither, so it must not find such a key during an upgrade.
    sha256: Mapped[str | None] = mapped_column(unique=True)
    restricted_sha256: Mapped[str | None] = mapped_column(unique=True)
    scope: Mapped[Scope] = mapped_column(server_default="all")
    label: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(server_default=func.now())
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]


class Ticket(Base):
    """A short-lived stand-in for a key. As with keys, only its digest is stored."""

    __tablename__ = "tickets"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    key_id: Mapped[str] = mapped_column(ForeignKey("api_keys.id"))
    subject: Mapped[str]
    expires_at: Mapped[datetime] = mapped_column(index=True)


class AuditEntry(Base):
    """An `AuditEvent`. It has no foreign keys, since it outlives what it names."""

    __tablename__ = "audit_log"
    __table_args__ = (
        Index(None, "tenant", "at"),
        Index(None, "job_id", "at"),
        Index(None, "key_id", "at"),
    )

    id: Mapped[str] = mapped_column(Text(collation="C"), primary_key=True)
    # Not the transaction's start, which may come before that of a change whose lock it awaited.
    at: Mapped[datetime] = mapped_column(server_default=func.clock_timestamp(), index=True)
    tenant: Mapped[str]
    action: Mapped[str]
    actor: Mapped[str]
    key_id: Mapped[str | None]
    job_id: Mapped[str | None]
    target_id: Mapped[str | None]
    detail: Mapped[str | None]


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("tenant", "idempotency_key"),
        Index(None, "tenant", "id"),
        Index(None, "tenant", "status", "id"),
        Index(None, "tenant", "audio_bytes", postgresql_where=text("deleted_at IS NULL")),
        Index(None, "ended_at", postgresql_where=text("deleted_at IS NULL")),
        Index(
            "jobs_transcript_retention_idx",
            "tenant",
            "ended_at",
            postgresql_where=text("deleted_at IS NULL"),
        ),
        Index(
            "jobs_audio_retention_idx",
            "tenant",
            "ended_at",
            postgresql_where=text("deleted_at IS NULL AND audio_erased_at IS NULL"),
        ),
        Index(None, "batch_id", "id", postgresql_where=text("batch_id IS NOT NULL")),
        Index("jobs_unindexed_idx", "id", postgresql_where=text(UNINDEXED)),
        # During an upgrade, an older worker would ignore `redact`, and complete the job.
        CheckConstraint(
            "transcript_key IS NULL OR redacted_at IS NOT NULL "
            "OR (options -> 'redact' -> 0) IS NULL",
            name="jobs_redacted_check",
        ),
        # Likewise with `keep_audio`, and nothing would erase the recording later.
        CheckConstraint(
            "transcript_key IS NULL OR audio_erased_at IS NOT NULL "
            "OR (options ->> 'keep_audio') IS DISTINCT FROM 'false'",
            name="jobs_audio_erased_check",
        ),
        # Likewise with these three options.
        CheckConstraint(
            "options_applied OR (transcript_key IS NULL AND redacted_at IS NULL) "
            "OR NOT options ?| ARRAY['start', 'end', 'replacements']",
            name="jobs_options_applied_check",
        ),
        # An older prepare worker would chunk all of the recording.
        CheckConstraint(
            "length IS NULL OR deleted_at IS NOT NULL OR NOT options ?| ARRAY['start', 'end'] "
            "OR media -> 'is_cropped' IS NOT NULL",
            name="jobs_time_range_check",
        ),
    )

    # Ids sort by the time of submission.
    id: Mapped[str] = mapped_column(Text(collation="C"), primary_key=True)
    tenant: Mapped[str] = mapped_column(ForeignKey("tenants.name"))
    status: Mapped[JobStatus] = mapped_column(default="queued")
    progress: Mapped[float] = mapped_column(default=0.0)
    error_code: Mapped[str | None]
    error_message: Mapped[str | None]

    # It only carries the tasks of a batch or of a voice's enrolment, and no tenant sees it as a
    # job. See `batches` and `voices`.
    is_internal: Mapped[bool] = mapped_column("is_enrolment", server_default=false())
    # The batch that created it, which may have been deleted since.
    batch_id: Mapped[str | None] = mapped_column(Text(collation="C"))

    # What its tasks are routed by. That model's fallback may do any part of the work.
    model: Mapped[str]
    # Those that wrote the transcript, most speech first. Null before migration 0010 too.
    models: Mapped[list[str] | None] = mapped_column(JSONB(none_as_null=True))
    # Read it through `options`.
    stored_options: Mapped[Json] = mapped_column("options")
    # It may be megabytes, and only stitching reads it.
    script: Mapped[str | None] = mapped_column(deferred=True)
    # What a dialect keeps of the request, if the job came through one, and that dialect's name. The
    # column's name and the default are those of format 1, whose APIs run through an upgrade.
    # A job without data is native, whatever its name says.
    dialect_data: Mapped[Json | None] = mapped_column("assemblyai")
    dialect: Mapped[str] = mapped_column(server_default="assemblyai")
    user_metadata: Mapped[Json | None]
    webhook_url: Mapped[str | None]
    idempotency_key: Mapped[str | None]
    request_sha256: Mapped[str | None]

    audio_url: Mapped[str | None]
    filename: Mapped[str | None]
    # Null until it is fetched, and from `audio_erased_at`. From `redacted_at`, the masked copy.
    audio_key: Mapped[str | None]
    audio_bytes: Mapped[int | None]
    # Always of the recording as it was sent.
    audio_sha256: Mapped[str | None]

    # The objects with the credentials for `audio_url` and `webhook_url`, which are masked here.
    source_credentials_key: Mapped[str | None]
    webhook_credentials_key: Mapped[str | None]

    # In samples. `length` is set when prepare finishes.
    length: Mapped[int | None]
    damaged: Mapped[list[list[int]]] = mapped_column(JSONB, default=list)
    # A `Media`, set along with `length`.
    media: Mapped[Json | None]
    # How much of the recording prepare has read, and the audio in the chunks that it has enqueued.
    chunked_fraction: Mapped[float] = mapped_column("cut_share", default=0.0)
    samples_chunked: Mapped[int] = mapped_column("samples_cut", default=0)
    samples_transcribed: Mapped[int] = mapped_column(default=0)
    samples_by_accelerator: Mapped[dict[str, int]] = mapped_column(JSONB, default=dict)
    # Already added to its tenant's usage, when it ended before a retry.
    samples_counted: Mapped[int] = mapped_column(server_default="0")

    # Set when chunks are requeued to be decoded in only these, which happens at most once.
    voted_languages: Mapped[list[str] | None] = mapped_column(JSONB(none_as_null=True))

    # With `diarize`, one of these is set before the job is reduced, unless it has no speech.
    speakers_key: Mapped[str | None]
    speakers_error: Mapped[str | None]
    # The embeddings of the reference clips that came with it. For an enrolment, its result.
    references_key: Mapped[str | None]
    # Why some known voices were not compared with its speakers.
    voices_warning: Mapped[str | None]

    # The worker that made its transcript knows `start`, `end` and `replacements`.
    options_applied: Mapped[bool] = mapped_column(server_default=false())
    # A completed job whose diarization is retried keeps it meanwhile.
    transcript_key: Mapped[str | None]
    # That transcript's `Notice`s, except those that follow from other columns. They may quote text.
    warnings: Mapped[list[Json]] = mapped_column(JSONB, server_default="[]")
    language: Mapped[str | None]
    language_probability: Mapped[float | None]
    # The newest of its transcript's revisions. 0 is the machine's.
    revision: Mapped[int] = mapped_column(server_default="0")
    # The transcript that its passages were cut from, and that one's speakers.
    indexed_key: Mapped[str | None]
    speaker_labels: Mapped[list[str] | None] = mapped_column(JSONB(none_as_null=True))

    created_at: Mapped[datetime] = mapped_column(server_default=func.now())
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]
    redacted_at: Mapped[datetime | None]
    audio_erased_at: Mapped[datetime | None]
    deleted_at: Mapped[datetime | None]

    @property
    def options(self) -> JobOptions:
        return JobOptions.from_stored(self.stored_options)

    @property
    def is_batch(self) -> bool:
        return self.id.startswith(BATCH_PREFIX)

    @property
    def main_model(self) -> str:
        """The model that wrote most of the transcript or, until there is one, the job's own."""
        return self.models[0] if self.models else self.model

    @property
    def audio_state(self) -> AudioState:
        if self.audio_erased_at:
            return "erased"
        if self.stored_options.get("redact"):
            return "masked" if self.transcript_key else "pending"
        return "original" if self.audio_key else "pending"

    @property
    def pin(self) -> str:
        # Not through `options`, which a listing would build for each of its jobs.
        return self.stored_options.get("accelerator") or UNPINNED


class Task(Base):
    """One unit of a stage's work. `tasks` describes its states."""

    __tablename__ = "tasks"
    __table_args__ = (
        UniqueConstraint("job_id", "kind", "ordinal"),
        Index(
            "tasks_ready_idx",
            "kind",
            "model",
            "pin",
            "party",
            text("priority DESC"),
            "job_id",
            "ordinal",
            postgresql_where=text("state = 'ready' AND NOT parked"),
        ),
        Index(
            "tasks_parked_idx", "not_before", postgresql_where=text("state = 'ready' AND parked")
        ),
        Index("tasks_sent_idx", "queue", "sent_at", postgresql_where=text("state = 'sent'")),
        Index("tasks_running_idx", "worker", postgresql_where=text("state = 'running'")),
    )

    id: Mapped[int] = mapped_column(Identity(), primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    kind: Mapped[TaskKind]
    # For `transcribe`, the number of the task's first chunk.
    ordinal: Mapped[int]
    # Empty if the task needs no model, or while its job's is not chosen. `prepare` has its job's.
    model: Mapped[str] = mapped_column(default="")
    pin: Mapped[str] = mapped_column(default=UNPINNED)
    payload: Mapped[Json] = mapped_column(default=dict)
    # Whose fair share of slots it counts against: the tenant, and for `deliver` also the receiver.
    share_key: Mapped[str] = mapped_column("party", server_default="")
    priority: Mapped[int] = mapped_column(server_default="0")
    # The audio that a model has to decode for it.
    samples: Mapped[int] = mapped_column(server_default="0")

    state: Mapped[TaskState] = mapped_column(default="ready")
    failures: Mapped[int] = mapped_column(default=0)
    # Workers keep dying while it runs. It now runs alone in its worker, so that a death is surely
    # its own.
    run_isolated: Mapped[bool] = mapped_column("is_suspect", server_default=false())
    # It was taken from a slow worker while running. That happens only once, so that it does end.
    stolen: Mapped[bool] = mapped_column("overtaken", default=False)
    last_error: Mapped[str | None]
    not_before: Mapped[datetime] = mapped_column(server_default=func.now())
    # Set until `not_before`. It keeps a delayed task out of the index that the dispatcher scans.
    parked: Mapped[bool] = mapped_column(server_default=false())
    # The fencing token, which changes each time that it is sent.
    token: Mapped[str | None]
    queue: Mapped[str | None]
    sent_at: Mapped[datetime | None]
    worker: Mapped[str | None]
    # Null while a claimed task waits to run in isolation.
    started_at: Mapped[datetime | None]
    lease_until: Mapped[datetime | None]
    result_key: Mapped[str | None]


def _job_key() -> Mapped[str]:
    """The first column of a primary key, for rows that go with their job."""
    job = ForeignKey("jobs.id", ondelete="CASCADE")
    return mapped_column(Text(collation="C"), job, primary_key=True)


class PassageRow(Base):
    """Half a minute of a transcript in the search index. See `transcript.passages`."""

    __tablename__ = "passages"
    __table_args__ = (
        Index("passages_order_idx", "tenant", "job_id", text("(- number)")),
        Index("passages_terms_idx", "terms", postgresql_using="gin"),
    )

    job_id: Mapped[str] = _job_key()
    number: Mapped[int] = mapped_column(Integer, primary_key=True)
    tenant: Mapped[str] = mapped_column(Text(collation="C"))
    # Of the newest revision.
    terms: Mapped[list[int]] = mapped_column(ARRAY(Integer))
    # The machine's, from `encode_words`.
    words: Mapped[bytes]


class RevisionRow(Base):
    __tablename__ = "revisions"

    job_id: Mapped[str] = _job_key()
    number: Mapped[int] = mapped_column(primary_key=True)
    # The other fields of a `Revision`. They are only shown: `word_changes` has what it did.
    request: Mapped[Json]
    # These two are described in `revisions` and in `Corrections`.
    lineage: Mapped[list[list[int]]] = mapped_column(JSONB)
    labels: Mapped[Json]
    key_id: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(server_default=func.now())


class WordChange(Base):
    """One `Change` of a revision, as MessagePack, and the passages that it reaches."""

    __tablename__ = "word_changes"

    job_id: Mapped[str] = _job_key()
    revision: Mapped[int] = mapped_column(primary_key=True)
    ordinal: Mapped[int] = mapped_column(primary_key=True)
    first_passage: Mapped[int] = mapped_column(Integer)
    last_passage: Mapped[int] = mapped_column(Integer)
    body: Mapped[bytes]


class Batch(Base):
    """What a batch was asked to do, and how far it is. The rest is in its internal job."""

    __tablename__ = "batches"
    __table_args__ = (UniqueConstraint("tenant", "idempotency_key"), Index(None, "tenant", "id"))

    id: Mapped[str] = _job_key()
    tenant: Mapped[str]
    # The audit log attributes what it does to this key.
    key_id: Mapped[str]
    idempotency_key: Mapped[str | None]
    # `s3://` URLs. Each ends in a slash, but for a source that is one object.
    source: Mapped[str]
    output: Mapped[str]
    formats: Mapped[list[TranscriptFormat]] = mapped_column(JSONB)
    # The `CueLimits` that differ from the defaults.
    cues: Mapped[Json]
    # Each job's, as it stores them.
    options: Mapped[Json]
    # Of those that may change a transcript, with the model as it was asked for and as it was
    # resolved. Two batches have the same options if they share a digest.
    options_digests: Mapped[list[str]] = mapped_column(JSONB)
    redo: Mapped[bool]

    # The last key that has been listed. Null once all have been.
    listed_through: Mapped[str | None] = mapped_column(default="")
    # The number of the last item that has been started. A retry resets it.
    started_through: Mapped[int] = mapped_column(default=0)
    # Its items by status.
    counts: Mapped[dict[str, int]] = mapped_column(JSONB, default=dict)
    # Its items by the codes of their warnings.
    warning_counts: Mapped[dict[str, int]] = mapped_column(JSONB, default=dict)
    manifest: Mapped[str | None]

    @property
    def source_folder(self) -> str:
        return self.source[: self.source.rindex("/") + 1]

    def has_work_left(self, job: Job) -> bool:
        """Return whether a retry has anything to do. `job` is the batch's internal job."""
        is_unfinished = job.status != "completed" or any(map(self.counts.get, STARTABLE))
        return is_unfinished or LACKS_SPEAKERS in self.warning_counts

    def add_to_count(self, status: ItemStatus, change: int) -> None:
        self.counts = {**self.counts, status: self.counts.get(status, 0) + change}


class BatchItem(Base):
    """One object of a batch's source. It holds nothing that was read from the object."""

    __tablename__ = "batch_items"
    __table_args__ = (
        Index(None, "batch_id", "status", "number"),
        Index(None, "stem", "batch_id"),
        Index(None, "job_id", postgresql_where=text("status = 'processing'")),
    )

    batch_id: Mapped[str] = _job_key()
    # From 1, in the order of the keys.
    number: Mapped[int] = mapped_column(primary_key=True)
    # Below the source's folder.
    key: Mapped[str]
    # That without its suffix, if the suffix is a recording's.
    stem: Mapped[str | None] = mapped_column(Text(collation="C"))
    size: Mapped[int]
    etag: Mapped[str]

    status: Mapped[ItemStatus]
    # Of its outputs, below the output's folder and without a format's suffix.
    name: Mapped[str | None]
    job_id: Mapped[str | None] = mapped_column(Text(collation="C"))
    error_code: Mapped[str | None]
    # Null if its job failed. That message may quote the recording, so it must go with the job.
    error_message: Mapped[str | None]
    # The codes of its job's warnings, and of its own.
    warnings: Mapped[list[str]] = mapped_column(JSONB, server_default="[]")


class LedgerEntry(Base):
    """What batches have written for one object. It outlives them and the job: see `ledger`."""

    __tablename__ = "batch_ledger"

    id: Mapped[bytes] = mapped_column(primary_key=True)
    name_sha256: Mapped[bytes] = mapped_column(unique=True)
    # What its job was given: the object with the options, and the options alone.
    input_digests: Mapped[list[str]] = mapped_column(JSONB, default=list)
    options_digests: Mapped[list[str]] = mapped_column(JSONB, default=list)
    # The newest batch that has asked for those.
    batch_id: Mapped[str] = mapped_column(Text(collation="C"), default="")
    # An argument of `ledger.output_name`.
    name_choice: Mapped[int]
    job_id: Mapped[str | None] = mapped_column(Text(collation="C"))
    # An `OutputStamp` for each format.
    written: Mapped[Json]


class Voice(Base):
    """One enrolment of a known speaker. Several may share a name."""

    __tablename__ = "voices"

    # Ids sort by the time of enrolment.
    id: Mapped[str] = mapped_column(Text(collation="C"), primary_key=True)
    tenant: Mapped[str] = mapped_column(ForeignKey("tenants.name"), index=True)
    # These four are the fields of a `VoiceEmbedding`.
    name: Mapped[str]
    network: Mapped[str]
    samples: Mapped[int]
    embedding: Mapped[bytes] = mapped_column(deferred=True)
    created_at: Mapped[datetime] = mapped_column(server_default=func.now())


class Event(Base):
    """The transactional outbox for webhooks: a row is written as its job ends."""

    __tablename__ = "events"

    id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    body: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(server_default=func.now())
    delivered_at: Mapped[datetime | None]


class DeliveryAttempt(Base):
    """One attempt to post an event."""

    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(Identity(), primary_key=True)
    event_id: Mapped[str] = mapped_column(ForeignKey("events.id", ondelete="CASCADE"), index=True)
    at: Mapped[datetime]
    seconds: Mapped[float]
    status_code: Mapped[int | None]
    error: Mapped[str | None]


class MultipartUpload(Base):
    """A recording that a client sends straight to the store. It will become the job `job_id`."""

    __tablename__ = "uploads"
    __table_args__ = (Index(None, "tenant", "sha256"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str] = mapped_column(ForeignKey("tenants.name"))
    job_id: Mapped[str] = mapped_column(Text(collation="C"), unique=True)
    filename: Mapped[str | None]
    size: Mapped[int]
    # As the client declares it.
    sha256: Mapped[str | None]
    part_bytes: Mapped[int]
    # S3's UploadId, once the store has been asked for one.
    multipart_id: Mapped[str | None]


class OrphanPrefix(Base):
    """A job id whose prefix in the store may hold objects, though it has no job: yet, or any more.

    Its objects are erased at `erase_at`. Objects that no row names are never swept, so a wrong or
    restored database does not empty the bucket.
    """

    __tablename__ = "leftovers"

    job_id: Mapped[str] = mapped_column(Text(collation="C"), primary_key=True)
    erase_at: Mapped[datetime] = mapped_column(index=True)


class StageWorker(Base):
    """A worker that needs no model. It is alive until `expires_at`."""

    __tablename__ = "stage_workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    stage: Mapped[TaskKind]
    slots: Mapped[int]
    expires_at: Mapped[datetime]


class Pool(Base):
    """A supervisor that starts workers on demand, for any model but its resident `model`."""

    __tablename__ = "pools"

    id: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str]
    accelerator: Mapped[Accelerator]
    # It does so for a fallback model too, which is far quicker on its GPU than on a worker's CPU.
    starts_fallback: Mapped[bool] = mapped_column(server_default=false())
    expires_at: Mapped[datetime]


class Stream(Base):
    """A live stream. It is connected until `expires_at`, which its API extends."""

    __tablename__ = "streams"

    id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    model: Mapped[str]
    state: Mapped[StreamState]
    # When it entered that state.
    since: Mapped[datetime]
    # The waiting stream that is to get its slot.
    preempted_by: Mapped[str | None]
    expires_at: Mapped[datetime]


class Worker(Base):
    """A model worker. It is alive until `expires_at`, which its heartbeat extends."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str]
    # It also answers for this model, on its CPU, while no worker has that as its own.
    fallback_model: Mapped[str | None]
    accelerator: Mapped[str]
    device: Mapped[str | None]
    slots: Mapped[int]
    # Seconds of audio for each second of a task's time: a moving average.
    speed: Mapped[float | None]
    # A `Capabilities`, once the model is loaded.
    capabilities: Mapped[Json | None]
    # Format 1's parts have these two instead, and they run through an upgrade.
    family: Mapped[str | None]
    languages: Mapped[list[str]] = mapped_column(JSONB, default=list)
    # The logits filters that are installed there.
    filters: Mapped[list[str] | None] = mapped_column(JSONB)
    state: Mapped[WorkerState]
    detail: Mapped[str | None]
    error_code: Mapped[str | None]
    started_at: Mapped[datetime] = mapped_column(server_default=func.now())
    seen_at: Mapped[datetime]
    expires_at: Mapped[datetime]
