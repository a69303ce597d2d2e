"""The declared schema. A change here needs a migration."""

from datetime import datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import (
    BigInteger,
    DateTime,
    ForeignKey,
    Identity,
    Index,
    MetaData,
    Text,
    UniqueConstraint,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from stenofarm.catalog import UNPINNED
from stenofarm.choice import FamilyName
from stenofarm.schemas import JobStatus, WorkerState

TaskKind = Literal["prepare", "identify", "transcribe", "reduce", "deliver", "cleanup"]
MODEL_KINDS: tuple[TaskKind, ...] = ("identify", "transcribe")
TaskState = Literal["ready", "sent", "running", "done", "failed", "cancelled"]
OPEN: tuple[TaskState, ...] = ("ready", "sent", "running")
Json = dict[str, Any]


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
        FamilyName: Text,
        JobStatus: Text,
        TaskKind: Text,
        TaskState: Text,
        WorkerState: Text,
    }


class FarmSetting(Base):
    """What every part of one farm must agree on."""

    __tablename__ = "farm_settings"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class Tenant(Base):
    __tablename__ = "tenants"

    name: Mapped[str] = mapped_column(primary_key=True)
    webhook_secret: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(server_default=func.now())


class ApiKey(Base):
    __tablename__ = "api_keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str] = mapped_column(ForeignKey("tenants.name"))
    sha256: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(server_default=func.now())
    revoked_at: Mapped[datetime | None]


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("tenant", "idempotency_key"),
        Index(None, "tenant", "id"),
        Index(None, "tenant", "status", "id"),
    )

    # Ids sort by the time of submission.
    id: Mapped[str] = mapped_column(Text(collation="C"), primary_key=True)
    tenant: Mapped[str] = mapped_column(ForeignKey("tenants.name"))
    status: Mapped[JobStatus] = mapped_column(default="queued")
    progress: Mapped[float] = mapped_column(default=0.0)
    error_code: Mapped[str | None]
    error_message: Mapped[str | None]

    model: Mapped[str]
    options: Mapped[Json]
    user_metadata: Mapped[Json | None]
    webhook_url: Mapped[str | None]
    idempotency_key: Mapped[str | None]
    request_sha256: Mapped[str | None]

    audio_url: Mapped[str | None]
    filename: Mapped[str | None]
    audio_key: Mapped[str | None]
    audio_bytes: Mapped[int | None]
    audio_sha256: Mapped[str | None]

    # In samples. `length` is set when the last chunk has been cut.
    length: Mapped[int | None]
    damaged: Mapped[list[list[int]]] = mapped_column(JSONB, default=list)
    cut_share: Mapped[float] = mapped_column(default=0.0)
    samples_cut: Mapped[int] = mapped_column(default=0)
    samples_transcribed: Mapped[int] = mapped_column(default=0)
    samples_by_accelerator: Mapped[dict[str, int]] = mapped_column(JSONB, default=dict)

    transcript_key: Mapped[str | None]
    language: Mapped[str | None]
    language_probability: Mapped[float | None]

    created_at: Mapped[datetime] = mapped_column(server_default=func.now())
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]
    deleted_at: Mapped[datetime | None]

    @property
    def pin(self) -> str:
        return self.options.get("accelerator") or UNPINNED


class Task(Base):
    """One unit of work: ready, sent under a token, running under a lease, then settled."""

    __tablename__ = "tasks"
    __table_args__ = (
        UniqueConstraint("job_id", "kind", "ordinal"),
        Index(
            "tasks_ready_idx",
            "kind",
            "model",
            "pin",
            "id",
            postgresql_where=text("state = 'ready'"),
        ),
        Index("tasks_sent_idx", "queue", "sent_at", postgresql_where=text("state = 'sent'")),
        Index("tasks_running_idx", "worker", postgresql_where=text("state = 'running'")),
    )

    id: Mapped[int] = mapped_column(Identity(), primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    kind: Mapped[TaskKind]
    # For `transcribe`, the number of the task's first chunk.
    ordinal: Mapped[int]
    # Empty if the task needs no model, or while its job's is not chosen.
    model: Mapped[str] = mapped_column(default="")
    pin: Mapped[str] = mapped_column(default=UNPINNED)
    payload: Mapped[Json] = mapped_column(default=dict)

    state: Mapped[TaskState] = mapped_column(default="ready")
    failures: Mapped[int] = mapped_column(default=0)
    # Taken from a slow worker that was running it. That happens only once, so that it does end.
    overtaken: Mapped[bool] = mapped_column(default=False)
    last_error: Mapped[str | None]
    not_before: Mapped[datetime] = mapped_column(server_default=func.now())
    token: Mapped[str | None]
    queue: Mapped[str | None]
    sent_at: Mapped[datetime | None]
    worker: Mapped[str | None]
    started_at: Mapped[datetime | None]
    lease_until: Mapped[datetime | None]
    result_key: Mapped[str | None]


class Event(Base):
    """The webhook outbox: a row is written in the transaction that ends its job."""

    __tablename__ = "events"

    id: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    body: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(server_default=func.now())
    delivered_at: Mapped[datetime | None]


class Worker(Base):
    """A model worker. It is alive until `expires_at`, which its heartbeat moves on."""

    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str]
    accelerator: Mapped[str]
    device: Mapped[str | None]
    slots: Mapped[int]
    # Audio seconds for each second that a recent task took.
    speed: Mapped[float | None]
    # Known once the model is loaded.
    family: Mapped[FamilyName | None]
    languages: Mapped[list[str]] = mapped_column(JSONB, default=list)
    state: Mapped[WorkerState]
    detail: Mapped[str | None]
    error_code: Mapped[str | None]
    started_at: Mapped[datetime] = mapped_column(server_default=func.now())
    seen_at: Mapped[datetime]
    expires_at: Mapped[datetime]
