"""The search index, and revisions of transcripts. The dispatcher indexes the existing jobs."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("revision", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("indexed_key", sa.Text))
    op.add_column("jobs", sa.Column("speaker_labels", JSONB))
    op.create_index(
        "jobs_unindexed_idx",
        "jobs",
        ["id"],
        postgresql_where=sa.text(
            "transcript_key IS NOT NULL AND indexed_key IS DISTINCT FROM transcript_key "
            "AND deleted_at IS NULL"
        ),
    )

    op.create_table(
        "passages",
        *_of_job("passages"),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("tenant", sa.Text(collation="C"), nullable=False),
        sa.Column("terms", ARRAY(sa.Integer), nullable=False),
        sa.Column("words", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "number", name="passages_pkey"),
    )
    op.create_index("passages_order_idx", "passages", ["tenant", "job_id", sa.text("(- number)")])
    op.create_index("passages_terms_idx", "passages", ["terms"], postgresql_using="gin")

    op.create_table(
        "revisions",
        *_of_job("revisions"),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("request", JSONB, nullable=False),
        sa.Column("lineage", JSONB, nullable=False),
        sa.Column("labels", JSONB, nullable=False),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()
        ),
        sa.PrimaryKeyConstraint("job_id", "number", name="revisions_pkey"),
    )
    op.create_table(
        "word_changes",
        *_of_job("word_changes"),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("ordinal", sa.BigInteger, nullable=False),
        sa.Column("first_passage", sa.Integer, nullable=False),
        sa.Column("last_passage", sa.Integer, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "revision", "ordinal", name="word_changes_pkey"),
    )


def _of_job(table: str) -> tuple[sa.Column[str], sa.ForeignKeyConstraint]:
    name = f"{table}_job_id_fkey"
    return (
        sa.Column("job_id", sa.Text(collation="C"), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=name, ondelete="CASCADE"),
    )
