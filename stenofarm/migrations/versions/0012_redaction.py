"""When a job was redacted, and when its recording was erased."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("redacted_at", sa.DateTime(timezone=True)))
    op.add_column("jobs", sa.Column("audio_erased_at", sa.DateTime(timezone=True)))
    op.create_check_constraint(
        "jobs_redacted_check",
        "jobs",
        "transcript_key IS NULL OR redacted_at IS NOT NULL OR (options -> 'redact' -> 0) IS NULL",
    )
    op.create_check_constraint(
        "jobs_audio_erased_check",
        "jobs",
        "transcript_key IS NULL OR audio_erased_at IS NOT NULL "
        "OR (options ->> 'keep_audio') IS DISTINCT FROM 'false'",
    )
