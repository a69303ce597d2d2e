"""The schema's revision"""

from pathlib import Path

from sqlalchemy import func, select, text

from stenofarm.errors import FarmError
from stenofarm.models.database import Database

# The newest file in migrations/versions. Revisions are numbered, so they can be compared.
REVISION = "0009"
_MIGRATIONS = Path(__file__).parents[1] / "migrations"
_MIGRATION_LOCK = 0x5354454E4F


def upgrade(database: Database, revision: str = "head") -> None:
    # Only `migrate` and `up` need Alembic, and it is slow to import.
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    with database.migration() as connection:
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        config.attributes["connection"] = connection
        command.upgrade(config, revision)


def current_revision(database: Database) -> str:
    with database.transaction() as session:
        if session.scalar(select(func.to_regclass("alembic_version"))) is None:
            return ""
        return str(session.scalar(text("SELECT version_num FROM alembic_version")) or "")


def require_current(database: Database) -> None:
    """Raise if the schema is older. A newer one passes, so old parts run through an upgrade."""
    if current_revision(database) < REVISION:
        raise FarmError(
            "schema_outdated", "The database is not set up for this release. Run: stenofarm migrate"
        )
