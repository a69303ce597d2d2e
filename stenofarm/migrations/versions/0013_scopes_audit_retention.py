"""Keys' scopes, labels and expiry, the audit log, and each tenant's retention."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    # First, so that requests can still authenticate while these are built.
    op.create_index(
        "jobs_transcript_retention_idx",
        "jobs",
        ["tenant", "ended_at"],
        postgresql_where=sa.text("deleted_at IS NULL"),
    )
    op.create_index(
        "jobs_audio_retention_idx",
        "jobs",
        ["tenant", "ended_at"],
        postgresql_where=sa.text("deleted_at IS NULL AND audio_erased_at IS NULL"),
    )

    for name in ("audio_days", "transcript_days", "max_audio_days", "max_transcript_days"):
        op.add_column("tenants", sa.Column(name, sa.Double))

    op.add_column("api_keys", sa.Column("scope", sa.Text, nullable=False, server_default="all"))
    op.add_column("api_keys", sa.Column("label", sa.Text))
    op.add_column("api_keys", sa.Column("expires_at", sa.DateTime(timezone=True)))
    op.add_column("api_keys", sa.Column("restricted_sha256", sa.Text))
    op.create_unique_constraint("api_keys_restricted_sha256_key", "api_keys", ["restricted_sha256"])
    op.alter_column("api_keys", "sha256", nullable=True)

    op.create_table(
        "audit_log",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column(
            "at",
            sa.DateTime(timezone=True),
            nullable=False,
            server_default=sa.func.clock_timestamp(),
        ),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text),
        sa.Column("job_id", sa.Text),
        sa.Column("target_id", sa.Text),
        sa.Column("detail", sa.Text),
        sa.PrimaryKeyConstraint("id", name="audit_log_pkey"),
    )
    op.create_index("audit_log_at_idx", "audit_log", ["at"])
    for name in ("tenant", "job_id", "key_id"):
        op.create_index(f"audit_log_{name}_at_idx", "audit_log", [name, "at"])
