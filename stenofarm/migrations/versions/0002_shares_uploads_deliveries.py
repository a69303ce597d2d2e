"""Fair shares, limits and usage; resumable uploads; the delivery log; counters."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0002"
down_revision = "0001"

_TIME = sa.DateTime(timezone=True)
_JOB_ID = sa.Text(collation="C")


def _required(name: str, kind: Any, *arguments: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *arguments, nullable=False, **options)


def upgrade() -> None:
    _extend_tenants()
    _extend_work()
    _add_uploads()
    op.create_table(
        "deliveries",
        _required("id", sa.BigInteger, sa.Identity(), primary_key=True),
        _required("event_id", sa.Text, sa.ForeignKey("events.id", ondelete="CASCADE")),
        _required("at", _TIME),
        _required("seconds", sa.Double),
        sa.Column("status_code", sa.BigInteger),
        sa.Column("error", sa.Text),
    )
    op.create_index("deliveries_event_id_idx", "deliveries", ["event_id"])
    op.create_table(
        "counters",
        _required("name", sa.Text, primary_key=True),
        _required("labels", sa.Text, primary_key=True),
        _required("value", sa.Double),
    )


def _extend_tenants() -> None:
    for column in (
        sa.Column("previous_secret", sa.Text),
        sa.Column("previous_secret_until", _TIME),
        _required("retired_secrets", postgresql.JSONB, server_default="[]"),
        sa.Column("requests_per_minute", sa.BigInteger),
        sa.Column("queued_jobs", sa.BigInteger),
        sa.Column("rate_clock", _TIME),
    ):
        op.add_column("tenants", column)
    op.create_table(
        "daily_usage",
        _required("tenant", sa.Text, sa.ForeignKey("tenants.name"), primary_key=True),
        _required("day", sa.Date, primary_key=True),
        _required("samples", sa.BigInteger),
        _required("jobs", sa.BigInteger),
    )


def _extend_work() -> None:
    op.add_column("jobs", _required("samples_counted", sa.BigInteger, server_default="0"))
    op.create_index(
        "jobs_ended_at_idx", "jobs", ["ended_at"], postgresql_where=sa.text("deleted_at IS NULL")
    )
    op.execute("""
        UPDATE jobs SET samples_counted =
            CASE status WHEN 'completed' THEN length ELSE samples_transcribed END
        WHERE ended_at IS NOT NULL
    """)
    op.execute("""
        INSERT INTO daily_usage
        SELECT tenant, (ended_at AT TIME ZONE 'UTC')::date, sum(samples_counted),
            count(*) FILTER (WHERE status = 'completed')
        FROM jobs WHERE ended_at IS NOT NULL GROUP BY 1, 2
    """)

    op.add_column("tasks", _required("party", sa.Text, server_default=""))
    op.add_column("tasks", _required("priority", sa.BigInteger, server_default="0"))
    op.add_column("tasks", _required("samples", sa.BigInteger, server_default="0"))
    for flag in ("parked", "is_suspect"):
        op.add_column("tasks", _required(flag, sa.Boolean, server_default=sa.false()))
    op.execute("""
        UPDATE tasks SET party = jobs.tenant, samples = (
            SELECT coalesce(sum((span ->> 1)::bigint - (span ->> 0)::bigint), 0)
            FROM jsonb_array_elements(payload -> 'spans') AS span
        )
        FROM jobs WHERE jobs.id = tasks.job_id AND tasks.state != 'done'
    """)
    op.drop_index("tasks_ready_idx")
    op.create_index(
        "tasks_ready_idx",
        "tasks",
        ["kind", "model", "pin", "party", sa.text("priority DESC"), "job_id", "ordinal"],
        postgresql_where=sa.text("state = 'ready' AND NOT parked"),
    )
    op.create_index(
        "tasks_parked_idx",
        "tasks",
        ["not_before"],
        postgresql_where=sa.text("state = 'ready' AND parked"),
    )
    # By default, dead rows may grow to a fifth of a table that is nearly all settled tasks.
    op.execute("ALTER TABLE tasks SET (autovacuum_vacuum_scale_factor = 0.01)")
    op.create_table(
        "stage_workers",
        _required("id", sa.Text, primary_key=True),
        _required("stage", sa.Text),
        _required("slots", sa.BigInteger),
        _required("expires_at", _TIME),
    )


def _add_uploads() -> None:
    op.create_table(
        "uploads",
        _required("id", sa.Text, primary_key=True),
        _required("tenant", sa.Text, sa.ForeignKey("tenants.name")),
        _required("job_id", _JOB_ID, unique=True),
        sa.Column("filename", sa.Text),
        _required("size", sa.BigInteger),
        sa.Column("sha256", sa.Text),
        _required("part_bytes", sa.BigInteger),
        sa.Column("multipart_id", sa.Text),
    )
    op.create_index("uploads_tenant_sha256_idx", "uploads", ["tenant", "sha256"])
    op.create_table(
        "leftovers",
        _required("job_id", _JOB_ID, primary_key=True),
        _required("erase_at", _TIME),
    )
    op.create_index("leftovers_erase_at_idx", "leftovers", ["erase_at"])
