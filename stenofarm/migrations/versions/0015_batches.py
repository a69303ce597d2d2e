"""Batches, their items, and the ledger of what they have written.

Also the checks that keep an older worker from ignoring `start`, `end` and `replacements`.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("batch_id", sa.Text(collation="C")))
    op.create_index(
        "jobs_batch_id_id_idx",
        "jobs",
        ["batch_id", "id"],
        postgresql_where=sa.text("batch_id IS NOT NULL"),
    )
    op.add_column(
        "jobs", sa.Column("options_applied", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.create_check_constraint(
        "jobs_options_applied_check",
        "jobs",
        "options_applied OR (transcript_key IS NULL AND redacted_at IS NULL) "
        "OR NOT options ?| ARRAY['start', 'end', 'replacements']",
    )
    op.create_check_constraint(
        "jobs_time_range_check",
        "jobs",
        "length IS NULL OR deleted_at IS NOT NULL OR NOT options ?| ARRAY['start', 'end'] "
        "OR media -> 'is_cropped' IS NOT NULL",
    )

    op.create_table(
        "batches",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("output", sa.Text, nullable=False),
        sa.Column("formats", JSONB, nullable=False),
        sa.Column("cues", JSONB, nullable=False),
        sa.Column("options", JSONB, nullable=False),
        sa.Column("options_digests", JSONB, nullable=False),
        sa.Column("redo", sa.Boolean, nullable=False),
        sa.Column("listed_through", sa.Text),
        sa.Column("started_through", sa.BigInteger, nullable=False),
        sa.Column("counts", JSONB, nullable=False),
        sa.Column("warning_counts", JSONB, nullable=False),
        sa.Column("manifest", sa.Text),
        sa.PrimaryKeyConstraint("id", name="batches_pkey"),
        sa.ForeignKeyConstraint(["id"], ["jobs.id"], name="batches_id_fkey", ondelete="CASCADE"),
        sa.UniqueConstraint("tenant", "idempotency_key", name="batches_tenant_idempotency_key_key"),
    )
    op.create_index("batches_tenant_id_idx", "batches", ["tenant", "id"])

    op.create_table(
        "batch_items",
        sa.Column("batch_id", sa.Text(collation="C"), nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("stem", sa.Text(collation="C")),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("etag", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("job_id", sa.Text(collation="C")),
        sa.Column("error_code", sa.Text),
        sa.Column("error_message", sa.Text),
        sa.Column("warnings", JSONB, nullable=False, server_default="[]"),
        sa.PrimaryKeyConstraint("batch_id", "number", name="batch_items_pkey"),
        sa.ForeignKeyConstraint(
            ["batch_id"], ["jobs.id"], name="batch_items_batch_id_fkey", ondelete="CASCADE"
        ),
    )
    op.create_index(
        "batch_items_batch_id_status_number_idx", "batch_items", ["batch_id", "status", "number"]
    )
    op.create_index("batch_items_stem_batch_id_idx", "batch_items", ["stem", "batch_id"])
    op.create_index(
        "batch_items_job_id_idx",
        "batch_items",
        ["job_id"],
        postgresql_where=sa.text("status = 'processing'"),
    )

    op.create_table(
        "batch_ledger",
        sa.Column("id", sa.LargeBinary, nullable=False),
        sa.Column("name_sha256", sa.LargeBinary, nullable=False),
        sa.Column("input_digests", JSONB, nullable=False),
        sa.Column("options_digests", JSONB, nullable=False),
        sa.Column("batch_id", sa.Text(collation="C"), nullable=False),
        sa.Column("name_choice", sa.BigInteger, nullable=False),
        sa.Column("job_id", sa.Text(collation="C")),
        sa.Column("written", JSONB, nullable=False),
        sa.PrimaryKeyConstraint("id", name="batch_ledger_pkey"),
        sa.UniqueConstraint("name_sha256", name="batch_ledger_name_sha256_key"),
    )
