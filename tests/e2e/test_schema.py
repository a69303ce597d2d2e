from pathlib import Path
from uuid import uuid4

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from stenofarm import migrations
from stenofarm.models import fleet, jobs, metrics, pipeline, quotas, task_queue
from stenofarm.models.database import SCHEMA_REVISION, Database, schema_revision, upgrade_schema
from stenofarm.models.tables import Base
from stenofarm.models.views import job_view

# Alembic's comparison does not see the conditions of partial indexes, or collations.
_DEFINITIONS = """
    SELECT replace(indexdef, schemaname || '.', '') FROM pg_indexes
    WHERE schemaname = :name AND tablename != 'alembic_version'
    UNION SELECT concat_ws(' ', table_name, column_name, collation_name, is_identity)
    FROM information_schema.columns WHERE table_schema = :name AND table_name != 'alembic_version'
"""


def test_the_migrations_give_the_declared_schema(farm):
    with farm.inside.database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, Base.metadata) == []

        connection.execute(text("CREATE SCHEMA declared; SET LOCAL search_path = declared"))
        Base.metadata.create_all(connection, checkfirst=False)
        migrated, declared = (
            set(connection.scalars(text(_DEFINITIONS), {"name": name}))
            for name in ("public", "declared")
        )
        assert migrated == declared != set()


def test_the_code_names_the_newest_migration(farm):
    newest = max(Path(migrations.__file__).parent.glob("versions/[0-9]*.py")).name[:4]
    assert schema_revision(farm.inside.database) == SCHEMA_REVISION == newest


_FIRST_RELEASES_ROWS = """
    INSERT INTO tenants (name, webhook_secret) VALUES ('news', 'whsec_c2VjcmV0');
    INSERT INTO jobs (id, tenant, status, progress, model, options, damaged, cut_share, samples_cut,
        samples_transcribed, samples_by_accelerator, length, ended_at)
    VALUES ('job_1', 'news', 'completed', 1, 'm', '{}', '[]', 1, 900, 900, '{}', 16000, now()),
        ('job_2', 'news', 'cancelled', 0.5, 'm', '{}', '[]', 1, 900, 400, '{}', 32000, now());
    INSERT INTO tasks (job_id, kind, ordinal, model, pin, payload, state, failures, overtaken)
    VALUES ('job_2', 'transcribe', 0, 'm', '', '{"key": "k", "offset": 0,
        "spans": [[0, 200], [700, 1000]]}', 'cancelled', 0, false)
"""


def upgraded(farm, revision, rows):
    name = f"from_{uuid4().hex}"
    with farm.inside.database.engine.connect() as admin:
        admin.execution_options(isolation_level="AUTOCOMMIT").execute(
            text(f"CREATE DATABASE {name}")
        )
    database = Database(f"{farm.settings.database_url.rpartition('/')[0]}/{name}")
    upgrade_schema(database, revision)
    with database.engine.begin() as connection:
        connection.exec_driver_sql(rows)
    upgrade_schema(database)
    return database


def test_the_first_releases_rows_are_carried_over(farm):
    database = upgraded(farm, "0001", _FIRST_RELEASES_ROWS)
    with database.transaction() as session:
        assert [(day.samples, day.jobs) for day in quotas.daily_usage(session, "news")] == [
            (16400, 1)
        ]
        assert job_view(jobs.find(session, "job_1")).duration == 1
        pipeline.retry_job(session, jobs.find(session, "job_2"), {"k"})
        assert [
            task.share_key for task in task_queue.partition_heads(session, ["transcribe"], 8)
        ] == ["news"]
        assert [group.samples for group in metrics.open_tasks(session)] == [500]
    database.engine.dispose()


_ROWS_OF_0005 = """
    INSERT INTO tenants (name, webhook_secret) VALUES ('news', 'whsec_c2VjcmV0');
    INSERT INTO jobs (id, tenant, status, progress, model, options, damaged, cut_share, samples_cut,
        samples_transcribed, samples_by_accelerator, length, transcript_key, speakers_error)
    VALUES ('job_1', 'news', 'completed', 1, 'm', '{}', '[]', 1, 9, 9, '{}', 16000, 'k1', NULL),
        ('job_2', 'news', 'completed', 1, 'm', '{}', '[]', 1, 9, 9, '{}', 16000, 'k2', 'Failed.');
    INSERT INTO workers (id, model, accelerator, slots, family, languages, state, seen_at,
        expires_at)
    SELECT 'host:' || model, model, 'cpu', 2, family, '["de", "en"]', 'ready', now(), '2999-01-01'
    FROM (VALUES ('whisper-small', 'whisper'), ('whisper-large-v3-turbo', 'whisper'),
        ('/srv/asr', 'whisper'), ('qwen3-asr-1.7b', 'qwen3')) AS served (model, family)
"""


def test_jobs_and_running_workers_from_before_stored_warnings_are_carried_over(farm):
    database = upgraded(farm, "0005", _ROWS_OF_0005)
    with database.transaction() as session:
        views = [job_view(jobs.find(session, id)) for id in ("job_1", "job_2")]
        assert [[w.code for w in view.warnings] for view in views] == [[], ["diarization_failed"]]
        served = fleet.served_models(session, "")
        assert {model: (can.published_as, can.translates) for model, can in served.items()} == {
            "whisper-small": ("whisper-small", True),
            "whisper-large-v3-turbo": ("whisper-large-v3-turbo", False),
            "/srv/asr": (None, True),
            "qwen3-asr-1.7b": ("qwen3-asr-1.7b", False),
        }
        assert "en" in served["/srv/asr"].verbatim_languages
        assert not served["qwen3-asr-1.7b"].verbatim_languages
    database.engine.dispose()


_ROWS_WITH_CREDENTIALS = """
    INSERT INTO tenants (name, webhook_secret) VALUES ('news', 'whsec_c2VjcmV0');
    INSERT INTO jobs (id, tenant, status, audio_key, ended_at, assemblyai, audio_url, progress,
        model, options, damaged, cut_share, samples_cut, samples_transcribed,
        samples_by_accelerator)
    SELECT *, 'https://me:pw@host/a', 0, 'm', '{}', '[]', 0, 0, 0, '{}' FROM (VALUES
        ('job_1', 'news', 'completed', 'k', now(), '{"audio_url": "https://me:pw@host/a"}'::jsonb),
        ('job_2', 'news', 'failed', 'k', now(), NULL),
        ('job_3', 'news', 'queued', NULL, NULL, NULL)) AS rows;
    UPDATE jobs SET webhook_url = 'https://host/hook?token=t' WHERE id = 'job_1';
    INSERT INTO events (id, job_id, attempts, body) VALUES ('evt_1', 'job_1', 0,
        '{"data": {"audio_url": null, "webhook_url": "https://host/hook?token=t"}}')
"""


def test_an_upgrade_keeps_only_the_credentials_and_decoded_audio_that_are_needed(farm):
    database = upgraded(farm, "0005", _ROWS_WITH_CREDENTIALS)
    with database.transaction() as session:
        stored = session.execute(text("SELECT audio_url, assemblyai FROM jobs ORDER BY id")).all()
        assert stored == [
            ("https://me:***@host/a", {"audio_url": "https://me:***@host/a"}),
            ("https://me:***@host/a", None),
            ("https://me:pw@host/a", None),
        ]
        due = "SELECT job_id, kind, not_before > now() + interval '23 hours' FROM tasks ORDER BY 1"
        cleanups = [("job_1", "cleanup", False), ("job_2", "cleanup", True)]
        assert session.execute(text(due)).all() == cleanups
        assert "hook?token=***" in session.scalar(text("SELECT body FROM events"))
    database.engine.dispose()
