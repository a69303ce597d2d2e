"""A worker's capabilities as one document, and the name of a job's dialect."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("workers", sa.Column("capabilities", postgresql.JSONB))
    op.drop_column("workers", "published_as")
    op.drop_column("workers", "translates")
    # The default also covers the jobs that an API from before this migration goes on taking.
    op.add_column(
        "jobs", sa.Column("dialect", sa.Text, nullable=False, server_default="assemblyai")
    )
