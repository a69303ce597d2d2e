from pathlib import Path

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from stenofarm import migrations
from stenofarm.models import schema
from stenofarm.models.tables import Base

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
    assert schema.current_revision(farm.inside.database) == schema.REVISION == newest
