"""A worker's capabilities as one document, and the name of a job's dialect."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("workers", sa.Column("capabilities", postgresql.JSONB))
    # Workers that run through the upgrade never write it.
    op.execute(
        "UPDATE workers SET capabilities = jsonb_build_object('family', family, "
        "'languages', languages, 'published_as', published_as, 'translates', translates) "
        "WHERE family IS NOT NULL"
    )
    op.drop_column("workers", "published_as")
    op.drop_column("workers", "translates")
    # The default also covers the jobs that an API from before this migration goes on taking.
    op.add_column(
        "jobs", sa.Column("dialect", sa.Text, nullable=False, server_default="assemblyai")
    )
