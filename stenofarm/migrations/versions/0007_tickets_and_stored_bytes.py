"""Tickets that are stored and not signed, and a tenant's limit on stored bytes."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("tenants", sa.Column("stored_bytes", sa.BigInteger))
    op.add_column("jobs", sa.Column("source_credentials_key", sa.Text))
    op.add_column("jobs", sa.Column("webhook_credentials_key", sa.Text))
    op.create_table(
        "tickets",
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("sha256", name="tickets_pkey"),
        sa.ForeignKeyConstraint(["key_id"], ["api_keys.id"], name="tickets_key_id_fkey"),
    )
    op.create_index("tickets_expires_at_idx", "tickets", ["expires_at"])
