"""Known voices, the rows that carry their enrolments, and what a job keeps of them."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column(
        "jobs", sa.Column("is_enrolment", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.add_column("jobs", sa.Column("references_key", sa.Text))
    op.add_column("jobs", sa.Column("voices_warning", sa.Text))
    op.create_table(
        "voices",
        sa.Column("id", sa.Text(collation="C"), nullable=False),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("network", sa.Text, nullable=False),
        sa.Column("samples", sa.BigInteger, nullable=False),
        sa.Column("embedding", sa.LargeBinary, nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()
        ),
        sa.PrimaryKeyConstraint("id", name="voices_pkey"),
        sa.ForeignKeyConstraint(["tenant"], ["tenants.name"], name="voices_tenant_fkey"),
    )
    op.create_index("voices_tenant_idx", "voices", ["tenant"])
