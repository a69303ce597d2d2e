"""A job's script, and what was learnt of its recording."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("script", sa.Text))
    op.add_column("jobs", sa.Column("media", postgresql.JSONB))
    op.add_column("jobs", sa.Column("voted_languages", postgresql.JSONB))
    op.add_column("workers", sa.Column("filters", postgresql.JSONB))
