"""A job's copy of its transcript's warnings, and what a worker found its checkpoint to be."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column(
        "jobs", sa.Column("warnings", postgresql.JSONB, nullable=False, server_default="[]")
    )
    op.add_column("workers", sa.Column("published_as", sa.Text))
    op.add_column(
        "workers", sa.Column("translates", sa.Boolean, nullable=False, server_default=sa.false())
    )
    # Workers that run through the upgrade never write these. Only a short name has no slash.
    op.execute("UPDATE workers SET published_as = model WHERE position('/' IN model) = 0")
    op.execute(
        "UPDATE workers SET translates = true "
        "WHERE family = 'whisper' AND position('turbo' IN model) = 0"
    )
