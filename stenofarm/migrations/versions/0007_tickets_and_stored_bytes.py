"""Stored tickets, a tenant's limit on stored bytes, and credentials kept out of a job's row."""

import json

import sqlalchemy as sa
from alembic import op

from stenofarm.services.urls import masked

revision = "0007"
down_revision = "0006"

# A cleanup task removes a job's decoded audio, and takes the credentials out of its rows. Jobs
# that can be retried keep both for a day.
_ADD_CLEANUPS = """
INSERT INTO tasks (
    job_id, kind, ordinal, model, pin, payload, party, state, failures, overtaken, parked,
    not_before
)
SELECT id, 'cleanup',
    (SELECT coalesce(max(ordinal), -1) + 1 FROM tasks WHERE job_id = jobs.id AND kind = 'cleanup'),
    '', '', '{"erase": false}', tenant, 'ready', 0, false, true,
    now() + CAST(may_be_retried AS integer) * interval '1 day'
FROM jobs, LATERAL (SELECT status != 'completed' OR speakers_error IS NOT NULL AS may_be_retried) j
WHERE deleted_at IS NULL AND ended_at IS NOT NULL AND (
    may_be_retried OR id = ANY(:secret_urls)
    OR assemblyai ->> 'webhook_auth_header_value' IS NOT NULL
)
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
    _add_cleanups()
    _mask_fetched_urls()
    _mask_events()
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


def _add_cleanups() -> None:
    connection = op.get_bind()
    hooks = sa.text("SELECT id, webhook_url FROM jobs WHERE webhook_url ~ '[@?#]'")
    secret_urls = [id for id, url in connection.execute(hooks) if masked(url) != url]
    connection.execute(sa.text(_ADD_CLEANUPS), {"secret_urls": secret_urls})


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


def _mask_events() -> None:
    """Their bodies quote the job's URLs, and may yet be delivered."""
    connection, changes = op.get_bind(), []
    quoting = sa.text("""SELECT id, body FROM events WHERE body ~ '_url": "[^"]*[@?#]'""")
    for id, body in connection.execute(quoting):
        event = json.loads(body)
        for name in ("audio_url", "webhook_url"):
            event["data"][name] = masked(event["data"][name])
        if (text := json.dumps(event)) != body:
            changes.append({"id": id, "body": text})
    if changes:
        connection.execute(sa.text("UPDATE events SET body = :body WHERE id = :id"), changes)
