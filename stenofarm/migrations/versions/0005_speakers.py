"""Where a job's speakers' turns are stored, or why it has none."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("speakers_key", sa.Text))
    op.add_column("jobs", sa.Column("speakers_error", sa.Text))
