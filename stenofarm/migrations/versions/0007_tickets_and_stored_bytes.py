"""Stored tickets, a tenant's limit on stored bytes, and credentials kept out of a job's row."""

import sqlalchemy as sa
from alembic import op

from stenofarm.urls import masked

revision = "0007"
down_revision = "0006"

# Jobs that can be retried kept theirs for ever. A retry now decodes it again.
_EXPIRE_DECODED_AUDIO = """
INSERT INTO tasks (
    job_id, kind, ordinal, model, pin, payload, party, state, failures, overtaken, parked,
    not_before
)
SELECT id, 'cleanup',
    (SELECT coalesce(max(ordinal), -1) + 1 FROM tasks WHERE job_id = jobs.id AND kind = 'cleanup'),
    '', '', '{"erase": false}', tenant, 'ready', 0, false, true, now() + interval '1 day'
FROM jobs
WHERE deleted_at IS NULL AND ended_at IS NOT NULL
    AND (status != 'completed' OR speakers_error IS NOT NULL)
"""


def upgrade() -> None:
    op.add_column("tenants", sa.Column("stored_bytes", sa.BigInteger))
    op.add_column("jobs", sa.Column("source_credentials_key", sa.Text))
    op.add_column("jobs", sa.Column("webhook_credentials_key", sa.Text))
    op.create_index(
        "jobs_tenant_audio_bytes_idx",
        "jobs",
        ["tenant", "audio_bytes"],
        postgresql_where=sa.text("deleted_at IS NULL"),
    )
    op.execute(_EXPIRE_DECODED_AUDIO)
    _mask_fetched_urls()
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


def _mask_fetched_urls() -> None:
    """Their recordings are stored, so their credentials are not needed again."""
    connection = op.get_bind()
    fetched = "SELECT id, audio_url FROM jobs WHERE audio_key IS NOT NULL AND audio_url ~ '[@?#]'"
    rows = connection.execute(sa.text(fetched))
    mask = (
        "UPDATE jobs SET audio_url = :url, "
        "assemblyai = assemblyai || jsonb_build_object('audio_url', CAST(:url AS text)) "
        "WHERE id = :id"
    )
    if changes := [{"id": id, "url": masked(url)} for id, url in rows if masked(url) != url]:
        connection.execute(sa.text(mask), changes)
